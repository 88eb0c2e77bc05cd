// Presets: which tools of which servers an agent may see, and under what names.

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/dop251/goja"
)

const defaultPreset = "default"

// A preset is the servers that it lets in, in the file's order.
type preset struct {
	name   string
	grants []grant
}

// A grant is one server's place in a preset.
type grant struct {
	server string // serverConfig.name
	all    bool
	only   []selector // the tools allowed, unless all
}

// A selector matches tool names.
type selector struct {
	source   string // as written, for messages
	line     int
	isRegex  bool // it may say which names it does not want
	matches  func(name string) bool
	readOnly *bool // if set, it goes by the server's hint instead
}

func matchesAny(selectors []selector, names ...string) bool {
	return slices.ContainsFunc(selectors, func(s selector) bool { return slices.ContainsFunc(names, s.matches) })
}

// globMatcher matches whole names: "*" is any text and "?" any one character.
func globMatcher(glob string) (func(name string) bool, error) {
	pattern := strings.NewReplacer(`\\`, `\\`, `\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(glob))
	compiled, err := regexp.Compile(`(?s)^` + pattern + `$`)
	if err != nil {
		return nil, err
	}
	start := glob[:strings.IndexAny(glob+"*", "*?")] // Most names fail here, which is far quicker.
	return func(name string) bool { return strings.HasPrefix(name, start) && compiled.MatchString(name) }, nil
}

// naming is how a server's tools are renamed and blocked, whatever the preset.
type naming struct {
	prefix      string
	inferPrefix bool
	normalize   bool
	blocked     []selector
	filters     []func(own string) bool // another host's lists, all of which a tool must pass
}

// An exposedTool is an upstream's tool as scripts know it.
type exposedTool struct {
	name     string
	alias    string // "" if it has none
	upstream *tool
	names    toolName
}

// A catalog is what one preset sees of one server.
type catalog struct {
	tools  []*exposedTool          // sorted by name
	byName map[string]*exposedTool // names only, no aliases
}

// inferPrefix returns what two or more names share, up to a separator, or "".
func inferPrefix(tools []*tool) string {
	if len(tools) < 2 {
		return ""
	}
	shared := tools[0].name
	for _, t := range tools[1:] {
		length := 0
		for length < min(len(shared), len(t.name)) && shared[length] == t.name[length] {
			length++
		}
		shared = shared[:length]
	}
	prefix := shared[:strings.LastIndexAny(shared, "-_.:")+1]
	if slices.ContainsFunc(tools, func(t *tool) bool { return t.name == prefix }) {
		return ""
	}
	return prefix
}

// renamed is a tool's name after stripping and normalizing.
func (n naming) renamed(name, inferred string) string {
	prefix := n.prefix
	if n.inferPrefix {
		prefix = inferred
	}
	name = cmp.Or(strings.TrimPrefix(name, prefix), name)
	if n.normalize {
		name = cmp.Or(snakeCase(name), name)
	}
	return name
}

// snakeCase turns getHTTPUrl and get-http.url into get_http_url.
func snakeCase(name string) string {
	var spaced []rune
	runes := []rune(name)
	for i, r := range runes {
		if unicode.IsUpper(r) && i > 0 {
			endsAcronym := i+1 < len(runes) && unicode.IsLower(runes[i+1])
			if !unicode.IsUpper(runes[i-1]) || endsAcronym {
				spaced = append(spaced, ' ')
			}
		}
		spaced = append(spaced, unicode.ToLower(r))
	}
	isSeparator := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	return strings.Join(strings.FieldsFunc(string(spaced), isSeparator), "_")
}

// identifierFor turns each character that an identifier cannot hold into "_".
func identifierFor(name string) string {
	name = strings.Map(func(r rune) rune {
		if r == '$' || r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) {
			return r
		}
		return '_'
	}, name)
	if name != "" && '0' <= name[0] && name[0] <= '9' {
		return "_" + name
	}
	return name
}

// A toolName is all that selectors may know one tool by.
type toolName struct {
	own      string // the upstream's
	renamed  string // after stripping and normalizing
	exposed  string // renamed, unless that would reach another tool
	alias    string // "" if it has none
	readOnly bool   // the server's own claim
}

// names names a whole list. Tools whose new names would collide keep their own,
// so that each stays callable and no name reaches the wrong one. Hidden tools
// count too, so a name means the same in every preset.
func (n naming) names(inferred string, tools []*tool) []toolName {
	names, claims := make([]toolName, len(tools)), map[string][]*toolName{}
	for i, t := range tools {
		renamed := t.name
		if t.method == "" {
			renamed = n.renamed(t.name, inferred)
		}
		names[i] = toolName{own: t.name, renamed: renamed, exposed: renamed, readOnly: asObject(t.annotations).isTrue("readOnlyHint")}
		claims[renamed] = append(claims[renamed], &names[i])
	}
	var colliding []*toolName
	for _, rivals := range claims {
		if len(rivals) > 1 {
			colliding = append(colliding, rivals...)
		}
	}
	for i := 0; i < len(colliding); i++ {
		// Going back to its own name may take that name from a further tool.
		name := colliding[i]
		name.exposed = name.own
		colliding = append(colliding, claims[name.own]...)
		delete(claims, name.own)
	}

	identifiers := map[string]int{}
	for _, name := range names {
		identifiers[identifierFor(name.exposed)]++
	}
	for i, name := range names {
		if alias := identifierFor(name.exposed); alias != name.exposed && identifiers[alias] == 1 {
			names[i].alias = alias
		}
	}
	return names
}

// allows applies a preset's selector. A regex such as ^(?!delete) was written
// with the new name in mind, so a tool that kept its own must pass under both.
func (s selector) allows(name toolName) bool {
	if s.readOnly != nil {
		return *s.readOnly == name.readOnly
	}
	return s.matches(name.exposed) && (!s.isRegex || name.renamed == name.exposed || s.matches(name.renamed))
}

// blocks applies a selector of blocked_tools. A regex does not see the alias,
// as ^(?!get-) would then block get-user for being get_user.
func (s selector) blocks(name toolName) bool {
	if s.readOnly != nil {
		return *s.readOnly == name.readOnly
	}
	return s.matches(name.own) || name.renamed != name.own && s.matches(name.renamed) || name.alias != "" && !s.isRegex && s.matches(name.alias)
}

// exposeTools is the one function that decides what a preset sees of a server.
func exposeTools(n naming, g grant, inferred string, tools []*tool) *catalog {
	seen := &catalog{byName: map[string]*exposedTool{}}
	for i, name := range n.names(inferred, tools) {
		allowed := g.all || slices.ContainsFunc(g.only, func(s selector) bool { return s.allows(name) })
		for _, passes := range n.filters {
			allowed = allowed && passes(name.own)
		}
		if allowed && !slices.ContainsFunc(n.blocked, func(s selector) bool { return s.blocks(name) }) {
			exposed := &exposedTool{name: name.exposed, alias: name.alias, upstream: tools[i], names: name}
			seen.tools, seen.byName[exposed.name] = append(seen.tools, exposed), exposed
		}
	}
	slices.SortFunc(seen.tools, func(a, b *exposedTool) int { return strings.Compare(a.name, b.name) })
	return seen
}

// unmatchedSelectors returns those of a preset's selectors that match no tool.
func unmatchedSelectors(n naming, selectors []selector, inferred string, tools []*tool) []selector {
	return matchingNone(selectors, selector.allows, n.names(inferred, tools))
}

// unmatchedBlocks returns the blocked_tools selectors that match no tool.
func unmatchedBlocks(n naming, inferred string, tools []*tool) []selector {
	return matchingNone(n.blocked, selector.blocks, n.names(inferred, tools))
}

func matchingNone(selectors []selector, applies func(selector, toolName) bool, names []toolName) []selector {
	return slices.DeleteFunc(slices.Clone(selectors), func(s selector) bool {
		return slices.ContainsFunc(names, func(name toolName) bool { return applies(s, name) })
	})
}

const (
	maxPatternLength = 16 << 10
	// A selector gets regexAllowance for each name, and may fall regexPatience behind.
	regexAllowance = time.Millisecond
	regexPatience  = time.Second
)

// regexCommand is the hidden first argument that makes this binary test names against a regex.
// That takes a process, as nothing else can stop a match that backtracks.
const regexCommand = "__regex"

// The engine reports a match that it gave up on as no match, so the opposite
// question is asked too: if both say no, the answer is unknown.
const regexTester = `(pattern => {
	const found = new RegExp(pattern), absent = new RegExp("^(?![^]*?(?:" + pattern + "))");
	return name => found.test(name) || (absent.test(name) ? false : null);
})`

// compileTester returns a function that gives true, false, or nil if the answer is unknown.
func compileTester(pattern string) (func(name string) any, error) {
	vm := goja.New()
	tester, _ := vm.RunString(regexTester)
	compile, _ := goja.AssertFunction(tester)
	compiled, err := compile(nil, vm.ToValue(pattern))
	if err != nil {
		_, reason, _ := strings.Cut(err.Error(), "error parsing regexp: ")
		reason, _, _ = strings.Cut(reason, " in `")
		return nil, errors.New(reason + `; correct it, or use {"glob": "…"} for wildcards`)
	}
	test, _ := goja.AssertFunction(compiled)
	return func(name string) any {
		if answer, err := test(nil, vm.ToValue(name)); err == nil {
			return answer.Export()
		}
		return nil
	}, nil
}

// regexMain reads a pattern and then names, as JSON strings, and answers each name. It exits once it falls behind.
func regexMain() {
	var text string
	in := json.NewDecoder(os.Stdin)
	in.Decode(&text)
	test, err := compileTester(text)
	for behind := time.Duration(0); err == nil && behind < regexPatience && in.Decode(&text) == nil; {
		start, giveUp := time.Now(), time.AfterFunc(regexPatience, func() { os.Exit(1) })
		answer := test(text)
		giveUp.Stop()
		behind = max(0, behind+time.Since(start)-regexAllowance)
		fmt.Printf("%s\n", encode(answer))
	}
}

// A regexProcess lasts for a burst of names.
type regexProcess struct {
	pattern, source string
	inDoubt         bool // the answer that allows less

	mu      sync.Mutex
	child   *child // nil between bursts
	answers *json.Decoder
	gaveUp  bool
}

func regexMatcher(pattern, source string, inDoubt bool) (func(name string) bool, error) {
	_, err := compileTester(pattern)
	return (&regexProcess{pattern: pattern, source: source, inDoubt: inDoubt}).matches, err
}

func (p *regexProcess) matches(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.gaveUp {
		return p.inDoubt
	} else if err := p.start(); err != nil {
		logf("the selector %s cannot be tested, so its tools stay hidden: %v", p.source, err)
		return p.inDoubt
	}
	var matched *bool
	p.child.stdin.Write(append(quote(name), '\n'))
	if p.gaveUp = p.answers.Decode(&matched) != nil; p.gaveUp {
		logf("the selector %s takes too long, so its tools stay hidden; simplify it", p.source)
	}
	return *cmp.Or(matched, &p.inDoubt)
}

func (p *regexProcess) start() error {
	if p.child != nil {
		return nil
	}
	var err error
	if p.child, err = startSelf(regexCommand, io.Discard); err != nil {
		return err
	}
	p.answers = json.NewDecoder(p.child.stdout)
	p.child.stdin.Write(quote(p.pattern))
	time.AfterFunc(3*regexPatience, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.child.stop(0)
		p.child = nil
	})
	return nil
}
