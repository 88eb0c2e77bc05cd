// Finding tools by plain words: BM25 over names, descriptions and parameters.

package main

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"unicode"
)

const (
	searchResults  = 10
	maxSearchTerms = 48
)

// A serverTool is a tool and where it lives.
type serverTool struct {
	server string
	*exposedTool
}

// searchTools returns the best matches, best first. The steps of a task, set
// apart by commas, take turns, so that no step crowds out another.
func searchTools(query string, tools []serverTool) (hits []serverTool) {
	steps := strings.SplitN(query, ",", searchResults)
	rankings := make([][]serverTool, len(steps))
	for i, step := range steps {
		rankings[i] = rankTools(step, tools)
	}
	for place := range searchResults {
		for _, ranking := range rankings {
			if place < len(ranking) && len(hits) < searchResults && !slices.Contains(hits, ranking[place]) {
				hits = append(hits, ranking[place])
			}
		}
	}
	return hits
}

func rankTools(query string, tools []serverTool) []serverTool {
	matcher := newTermMatcher(query)
	strengths := make([][]float64, len(tools)) // by tool, then term
	weights := make([]float64, len(matcher.terms))
	for i, t := range tools {
		strengths[i] = matcher.strengths(t)
		for term, strength := range strengths[i] {
			weights[term] += min(1, 2*strength)
		}
	}
	for term, holders := range weights { // A rare word says more.
		weights[term] = math.Log(1 + (float64(len(tools))+1)/(holders+0.5))
	}

	asked := foldName(strings.TrimSpace(query))
	named := make([]bool, len(tools))
	for i, t := range tools {
		named[i] = asked == foldName(t.name) || asked == foldName(t.server+t.name)
	}
	var hits []serverTool
	for len(hits) < searchResults {
		best, bestScore := -1, 0.0
		for i := range tools {
			score := 0.0
			for term, strength := range strengths[i] {
				score += weights[term] * strength
			}
			if named[i] {
				score = math.Inf(1)
			}
			if score > bestScore {
				best, bestScore = i, score
			}
		}
		if best < 0 {
			break
		}
		// Words already served count for less, so that each part of a task gets its tool.
		for term, strength := range strengths[best] {
			weights[term] *= 1 - strength/4
		}
		hits = append(hits, tools[best])
		strengths[best], named[best] = nil, false
	}
	return hits
}

// A termMatcher compares words with the terms of one query.
type termMatcher struct {
	terms    []string
	synonyms [][]string           // by term
	known    map[string][]float64 // how well a word fits each term
}

func newTermMatcher(query string) *termMatcher {
	m := &termMatcher{known: map[string][]float64{}}
	for _, word := range searchWords(query) {
		term := stemOf(word)
		if len(m.terms) < maxSearchTerms && !slices.Contains(m.terms, term) && !strings.Contains(fillerWords, " "+word+" ") {
			m.terms, m.synonyms = append(m.terms, term), append(m.synonyms, synonymsOf(term))
		}
	}
	return m
}

// strengths says how much a tool is about each term, from 0 to 1.
func (m *termMatcher) strengths(t serverTool) []float64 {
	counts := make([]float64, len(m.terms))
	count := func(text string, weight, usualLength float64) {
		words := searchWords(text)
		weight /= 0.5 + 0.5*float64(len(words))/usualLength
		for _, word := range words {
			for term, fit := range m.fit(word) {
				counts[term] += weight * fit
			}
		}
	}
	count(t.name, 3, 2)
	count(t.server, 1, 1)
	count(titleOf(t.upstream), 0.5, 3)
	count(t.upstream.description, 1, 20)
	count(parameterText(t.upstream.inputSchema), 0.4, 30)
	worth := 1.0
	if about := t.upstream.description; strings.Contains(about, "DEPRECATED") || strings.Contains(about, "Deprecated") {
		worth = 0.7 // Its successor should come first.
	}
	for term, n := range counts {
		counts[term] = worth * n / (n + 1.2)
	}
	return counts
}

func (m *termMatcher) fit(word string) []float64 {
	fits, seen := m.known[word]
	if seen {
		return fits
	}
	stem := stemOf(word)
	fits = make([]float64, len(m.terms))
	for i, term := range m.terms {
		switch {
		case stem == term:
			fits[i] = 1
		case slices.Contains(m.synonyms[i], stem),
			min(len(stem), len(term)) >= 4 && (strings.HasPrefix(stem, term) || strings.HasPrefix(term, stem)):
			fits[i] = 0.3
		}
	}
	m.known[word] = fits
	return fits
}

// parameterText is the names, descriptions and choices in a schema, at any depth.
func parameterText(schema json.RawMessage) string {
	var text strings.Builder
	s := scanner{text: schema}
	var walk func(parent string)
	walk = func(parent string) {
		switch s.peek() {
		case '{':
			for more := s.open('{', '}'); more; more = s.next('}') {
				key := s.key()
				if parent == "properties" {
					text.WriteString(key + " ")
					key = ""
				}
				walk(key)
			}
		case '[':
			for more := s.open('[', ']'); more; more = s.next(']') {
				walk(parent)
			}
		default:
			if value := s.value(); parent == "description" || parent == "enum" || parent == "const" {
				words, _ := asString(value)
				text.WriteString(words + " ")
			}
		}
	}
	walk("")
	return text.String()
}

const fillerWords = " a about am an and any are as at be by can did do does for from has have how i if in into is it its " +
	"me my of on or our please s some that the their them then there these this to us want was we what when which who with you your "

// synonymGroups holds a group on each line.
const synonymGroups = `create make add new open
get read show fetch retrieve view see print display
list show enumerate
search find look lookup query locate
update edit change modify replace set
delete remove erase forget clear
write save store
move rename
run execute evaluate
send post
close quit stop
select choose pick
directory folder dir
image picture photo screenshot
navigate go visit browse
url link address
relation link connect
issue bug ticket
info information details metadata
multiple several many batch
pr pull
db database sql`

func synonymsOf(stem string) (synonyms []string) {
	for line := range strings.Lines(synonymGroups) {
		group := strings.Fields(line)
		for i, word := range group {
			group[i] = stemOf(word)
		}
		if slices.Contains(group, stem) {
			synonyms = append(synonyms, group...)
		}
	}
	return synonyms
}

// searchWords splits text into lower-case words. A camelCase word counts both
// whole and in parts, so that "GitHub" meets "github" and "getHTTPUrl" meets "url".
func searchWords(text string) (words []string) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		words = append(words, strings.ToLower(word))
		letters, start := []rune(word), 0
		for i := 1; i < len(letters); i++ {
			if startsWord(letters, i) {
				words = append(words, strings.ToLower(string(letters[start:i])))
				start = i
			}
		}
		if start > 0 {
			words = append(words, strings.ToLower(string(letters[start:])))
		}
	}
	return words
}

func startsWord(letters []rune, i int) bool {
	if !unicode.IsUpper(letters[i]) {
		// Chinese and Japanese have no spaces, so each character is a word.
		return letters[i] > unicode.MaxLatin1 && unicode.Is(unicode.Han, letters[i]) ||
			letters[i-1] > unicode.MaxLatin1 && unicode.Is(unicode.Han, letters[i-1])
	}
	// The last capital of a run starts a word ("HTTPUrl"), unless it ends a plural ("URLs").
	rest := letters[i+1:]
	return !unicode.IsUpper(letters[i-1]) || len(rest) > 1 && unicode.IsLower(rest[0]) && unicode.IsLower(rest[1])
}

// stemOf drops common endings: create, creates, created, creating and creation all give "creat".
func stemOf(word string) string {
	cut := func(ending string, keep int) bool {
		stem, found := strings.CutSuffix(word, ending)
		if found = found && len(stem) >= keep; found {
			word = stem
		}
		return found
	}
	if !strings.HasSuffix(word, "ss") && !strings.HasSuffix(word, "us") {
		cut("s", 2)
	}
	_ = cut("ing", 3) || cut("ed", 3) || cut("ion", 5) || cut("ly", 5) || cut("e", 3)
	if cut("y", 2) {
		word += "i"
	}
	if n := len(word); n > 3 && word[n-1] == word[n-2] {
		word = word[:n-1]
	}
	return word
}
