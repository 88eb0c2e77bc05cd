// Text for people and models: shortening it, keeping it inert, guessing which
// name was meant, masking secrets, and the log on stderr.

package main

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"
)

const megabyte = 1 << 20

// shorten cuts s to at most limit bytes, between characters, and marks the cut.
func shorten(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	const mark = "…"
	end := max(0, limit-len(mark))
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + mark
}

// oneLine folds every run of white space into one space.
func oneLine(s string) string { return strings.Join(strings.Fields(s), " ") }

// inert escapes control characters, so that text from elsewhere can neither
// forge a log line nor steer a terminal.
func inert(s string) string {
	var out strings.Builder
	for _, r := range s {
		if r != '\t' && (unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// inertLines is inert for text whose line breaks are meant.
func inertLines(s string) string {
	lines := strings.Split(strings.ReplaceAll(s, "\r\n", "\n"), "\n")
	for i, line := range lines {
		lines[i] = inert(line)
	}
	return strings.Join(lines, "\n")
}

// plural counts a regular noun: "1 call", "2 calls".
func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// foldName drops what people vary in a name: case, "_", "-" and ".".
func foldName(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == '.' {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// nearest returns up to three candidates that name may be a slip for, best first.
func nearest(name string, candidates []string) []string {
	const longestName = 128
	typed := foldName(shorten(name, longestName))
	distance := map[string]int{}
	var near []string
	for _, candidate := range candidates {
		known := foldName(shorten(candidate, longestName))
		d := editDistance(typed, known)
		contained := min(len(typed), len(known)) >= 3 && (strings.Contains(known, typed) || strings.Contains(typed, known))
		if contained || d <= max(1, max(len(typed), len(known))/3) {
			distance[candidate] = d
			near = append(near, candidate)
		}
	}
	slices.SortStableFunc(near, func(a, b string) int { return cmp.Compare(distance[a], distance[b]) })
	return near[:min(len(near), 3)]
}

// didYouMean is a sentence to append to an error, or "" if no candidate is near.
func didYouMean(name string, candidates []string) string {
	near := nearest(name, candidates)
	if len(near) == 0 {
		return ""
	}
	return " Did you mean " + strings.Join(near, " or ") + "?"
}

// editDistance counts insertions, deletions, changes and swaps of neighbours.
func editDistance(a, b string) int {
	before, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		before, above, row = above, row, before
		row[0] = i + 1
		for j := range len(b) {
			change := above[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, above[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], before[j-1]+1)
			}
		}
	}
	return row[len(b)]
}

// minSecretLength keeps values such as "true" or a port from being masked everywhere.
const minSecretLength = 8

// A masker hides the secrets it has been told of. The zero value is ready.
type masker struct {
	mu       sync.Mutex
	forms    []string // each secret as written, and as JSON and URLs spell it; oldest first
	replacer *strings.Replacer
}

// add registers secrets. Tokens rotate for weeks, so past a bound some in the
// middle are forgotten: the first are the configured ones, the last are current.
func (m *masker) add(secrets ...string) {
	const maxForms = 1024
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, secret := range secrets {
		// Logs are masked a line at a time, so each line of a key counts by itself.
		for line := range strings.Lines(secret) {
			if line = strings.TrimSpace(line); len(line) < minSecretLength {
				continue
			}
			quoted := quote(line)
			for _, form := range []string{line, string(quoted[1 : len(quoted)-1]), url.QueryEscape(line), url.PathEscape(line)} {
				if !slices.Contains(m.forms, form) {
					m.forms, m.replacer = append(m.forms, form), nil
				}
			}
		}
	}
	if extra := len(m.forms) - maxForms; extra > 0 {
		m.forms = slices.Delete(m.forms, maxForms/2, maxForms/2+extra)
	}
}

func (m *masker) mask(text string) string {
	m.mu.Lock()
	if m.replacer == nil {
		// Longest first, so that a secret that starts with another is hidden whole.
		var pairs []string
		for _, form := range slices.SortedFunc(slices.Values(m.forms), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
			pairs = append(pairs, form, "***")
		}
		m.replacer = strings.NewReplacer(pairs...)
	}
	replacer := m.replacer
	m.mu.Unlock()
	return replacer.Replace(text)
}

// maxLogBacklog bounds what waits for a reader. Many hosts never read our
// stderr, and that must not stop any work, so past this lines are dropped.
const maxLogBacklog = megabyte

var stderrLog struct {
	mu      sync.Mutex
	backlog []byte
	dropped int
	muted   bool
	idle    chan struct{} // set while a goroutine writes; closed when it is done
}

// logf writes one line. Callers mask secrets first.
func logf(format string, args ...any) {
	line := inert(fmt.Sprintf(format, args...))
	l := &stderrLog
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.muted {
		return
	}
	if len(l.backlog) > maxLogBacklog {
		l.dropped++
		return
	}
	l.backlog = append(append(l.backlog, line...), '\n')
	if l.idle == nil {
		l.idle = make(chan struct{})
		go drainLog()
	}
}

func muteLog() {
	stderrLog.mu.Lock()
	defer stderrLog.mu.Unlock()
	stderrLog.muted = true
}

func drainLog() {
	l := &stderrLog
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.backlog) > 0 {
		text := l.backlog
		if l.dropped > 0 {
			text = fmt.Appendf(text, "dropped %s: stderr was not being read\n", plural(l.dropped, "log line"))
		}
		l.backlog, l.dropped = nil, 0
		l.mu.Unlock()
		os.Stderr.Write(text)
		l.mu.Lock()
	}
	close(l.idle)
	l.idle = nil
}

// flushLog waits briefly for the backlog. Call it before writing to stderr directly.
func flushLog() {
	stderrLog.mu.Lock()
	idle := stderrLog.idle
	stderrLog.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(500 * time.Millisecond):
		}
	}
}
