// list_tools: its arguments, the tools that they pick, and its answer. Some hosts show
// a model only the text and some only the structured content, so each is complete.

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	detailSchemas    = "schemas"
	detailSignatures = "signatures"
	detailIndex      = "index"
)

// A listQuery is one call of list_tools, with its defaults applied.
type listQuery struct {
	server string // "" for all
	words  string
	tools  []string
	detail string
}

func parseListQuery(args object) (listQuery, error) {
	var q listQuery
	texts := map[string]*string{"server": &q.server, "query": &q.words, "detail": &q.detail}
	for _, arg := range args {
		text, isText := asString(arg.value)
		switch into := texts[arg.key]; {
		case isAbsent(arg.value):
		case arg.key == "tools":
			var ok bool
			if q.tools, ok = parseToolNames(arg.value); !ok {
				return q, errors.New(`"tools" must be a list of names, such as ["server.tool"]`)
			}
		case into == nil:
			known := []string{"server", "query", "tools", "detail"}
			return q, fmt.Errorf("list_tools has no argument %q.%s It takes: %s",
				shorten(arg.key, 100), didYouMean(arg.key, known), strings.Join(known, ", "))
		case !isText:
			return q, fmt.Errorf("%q must be one string, or be left out", arg.key)
		default:
			*into = strings.TrimSpace(text)
		}
	}
	switch q.detail = strings.ToLower(q.detail); {
	case q.detail == detailSchemas || q.detail == detailSignatures || q.detail == detailIndex:
	case q.detail != "":
		return q, fmt.Errorf(`"detail" cannot be %q. Use "signatures", "index" or "schemas", or leave it out`, shorten(q.detail, 100))
	case q.isNarrow():
		q.detail = detailSignatures
	case q.server != "":
		q.detail = detailSchemas
	default:
		q.detail = detailIndex
	}
	return q, nil
}

// parseToolNames takes a list, or one string: a name, several with commas, or a list as JSON.
func parseToolNames(value json.RawMessage) (names []string, ok bool) {
	text, isText := asString(value)
	if isText {
		value = json.RawMessage(text)
	}
	if json.Unmarshal(value, &names) != nil {
		if !isText {
			return nil, false
		}
		names = strings.Split(text, ",")
	}
	for i, name := range names {
		names[i] = strings.TrimSpace(name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), true
}

// isNarrow reports whether the call asks for some tools rather than all.
func (q listQuery) isNarrow() bool { return q.words != "" || len(q.tools) > 0 }

// names reports whether the call asks for this server, or for one of its tools.
func (q listQuery) names(server string) bool {
	return q.server != "" || slices.ContainsFunc(q.tools, func(name string) bool { return strings.HasPrefix(name, server+".") })
}

// pick returns the tools named and then those found, and notes on what it missed.
func (l listing) pick(all []serverTool) (picked []serverTool, notes []string) {
	if !l.isNarrow() {
		return all, nil
	}
	picked, notes = pickByName(l.tools, all)
	if l.words != "" {
		var indexes []*wordIndex
		for _, server := range l.servers {
			indexes = append(indexes, server.index())
		}
		hits := searchTools(l.words, append(indexes, indexWords("", l.scripts))...)
		if hits == nil {
			wider := ""
			if l.server != "" {
				wider = ` leave out "server",`
			}
			notes = append(notes, fmt.Sprintf("No tool matches %q. Try other words,%s or call list_tools with no arguments for an index.",
				shorten(l.words, 100), wider))
		}
		picked = append(picked, hits...)
	}
	shown := map[serverTool]bool{}
	return slices.DeleteFunc(picked, func(t serverTool) bool {
		repeated := shown[t]
		shown[t] = true
		return repeated
	}), notes
}

func pickByName(names []string, all []serverTool) (picked []serverTool, notes []string) {
	if len(names) == 0 {
		return nil, nil
	}
	bySpelling := map[string][]serverTool{}
	for _, t := range all {
		for _, spelling := range []string{t.name, t.alias, t.server + "." + t.name, callPath(t.server, t.exposedTool)} {
			bySpelling[spelling] = append(bySpelling[spelling], t)
		}
	}
	const explained = 10 // Each costs a comparison with every tool.
	unknown := 0
	for _, name := range names {
		tools, known := bySpelling[name]
		picked, bySpelling[name] = append(picked, tools...), nil
		if known {
			continue
		}
		if unknown++; unknown <= explained {
			notes = append(notes, unknownToolNote(name, all))
		}
	}
	if unknown > explained {
		notes = append(notes, "Also unknown: "+plural(unknown-explained, "more name")+".")
	}
	return picked, notes
}

// unknownToolNote compares without the server's name, which would make all its tools look near.
func unknownToolNote(name string, all []serverTool) string {
	bare := name
	var candidates, near []string
	paths := map[string][]string{}
	for _, t := range all {
		if name == t.server {
			return fmt.Sprintf(`%q is a server. Pass it as "server" to list its tools.`, name)
		}
		if rest, found := strings.CutPrefix(name, t.server+"."); found {
			bare = rest
		}
		if paths[t.name] == nil {
			candidates = append(candidates, t.name)
		}
		paths[t.name] = append(paths[t.name], callPath(t.server, t.exposedTool))
	}
	for _, candidate := range nearest(bare, candidates) {
		near = append(near, paths[candidate]...)
	}
	advice := `Search for it with "query".`
	if near != nil {
		advice = "Did you mean " + strings.Join(near[:min(len(near), 5)], " or ") + "?"
	}
	return fmt.Sprintf("There is no tool %q. %s", shorten(name, 100), advice)
}

const (
	callingNote = "Await each call. If no result type is shown, it is not known yet: expect an object, or a string that may hold JSON."
	indexNote   = `For arguments and results, call list_tools({tools: ["server.tool", ...]}).`
)

// A listedServer is one server as a preset sees it now.
type listedServer struct {
	name, instructions string
	down               string // why it has no tools now, or ""
	starting           bool
	catalog            *catalog                  // never nil
	index              func() *wordIndex         // of the catalog
	caution            func(*exposedTool) string // what the rules may do to its calls, or ""
	learned            func(*tool) string        // the shape that a tool has returned so far, or ""
}

// A serverListing is one server's part of the structured content.
type serverListing struct {
	Server       string   `json:"server,omitempty"` // where it stands alone
	Name         string   `json:"name,omitempty"`   // where it is one of a list
	Instructions string   `json:"instructions,omitempty"`
	Error        string   `json:"error,omitempty"`
	Tools        []any    `json:"tools"` // strings or toolListings
	Notes        []string `json:"notes,omitempty"`
}

type toolListing struct {
	Name         string          `json:"name"`
	Alias        string          `json:"alias,omitempty"`
	Title        string          `json:"title,omitempty"`
	Description  string          `json:"description,omitempty"`
	InputSchema  json.RawMessage `json:"inputSchema"`
	OutputSchema json.RawMessage `json:"outputSchema,omitempty"`
	Annotations  json.RawMessage `json:"annotations,omitempty"`
	Returns      string          `json:"returns,omitempty"`
	Rules        string          `json:"rules,omitempty"`
}

// A listing is one answer in the making.
type listing struct {
	listQuery
	servers []listedServer // the one that the query names, or else all of the preset
	scripts []*exposedTool
	budget  int // of the text; 0 for none
	// introduced has the instructions that this session has seen, and gains those shown now. It may be nil.
	introduced map[string]string
}

// listedTools is the structured content, unless one server stands alone.
type listedTools struct {
	Servers []*serverListing `json:"servers"`
	Scripts []string         `json:"scripts,omitempty"`
	Notes   []string         `json:"notes,omitempty"`
}

func (l listing) answer() (text string, structured json.RawMessage, err error) {
	var all []serverTool
	for _, server := range l.servers {
		if l.server != "" && server.down != "" && len(server.catalog.tools) == 0 {
			return "", nil, errors.New(server.down)
		}
		for _, t := range server.catalog.tools {
			all = append(all, serverTool{server.name, t})
		}
	}
	for _, script := range l.scripts {
		all = append(all, serverTool{"", script})
	}
	picked, notes := l.pick(all)
	if len(l.servers) == 0 {
		notes = append(notes, "This preset has no servers. Add one to jsmcp's config.")
	}

	text, listed := l.show(picked, notes)
	if l.budget > 0 && len(text) > l.budget {
		text = l.indexWithinBudget(picked, notes)
	} else if l.introduced != nil {
		for _, server := range listed.Servers {
			l.introduced[server.Name] = server.Instructions
		}
	}
	if l.detail == detailSchemas && l.server != "" && len(listed.Servers) == 1 {
		only := listed.Servers[0]
		only.Server, only.Name, only.Notes = only.Name, "", notes
		return text, encode(only), nil
	}
	return text, encode(listed), nil
}

// show introduces a server just before its first tool, so that the order of a search holds.
func (l listing) show(picked []serverTool, notes []string) (text string, listed listedTools) {
	usage, gap := callingNote, "\n\n"
	if l.detail == detailIndex {
		usage, gap = indexNote, "\n"
	}
	var blocks []string
	if listed.Servers, listed.Notes = []*serverListing{}, notes; len(picked) > 0 {
		listed.Notes = append(slices.Clip(notes), usage)
	}
	if len(listed.Notes) > 0 {
		blocks = append(blocks, strings.Join(commentLines(strings.Join(listed.Notes, "\n")), "\n"))
	}
	byName, listings := map[string]listedServer{}, map[string]*serverListing{}
	for _, server := range l.servers {
		byName[server.name] = server
	}
	introduce := func(server listedServer) {
		listings[server.name] = &serverListing{Name: server.name, Instructions: server.instructions, Error: server.down, Tools: []any{}}
		listed.Servers, blocks = append(listed.Servers, listings[server.name]), append(blocks, l.introductionOf(server)...)
	}
	for _, t := range picked {
		if t.server == "" {
			line := schemaType{text: fmt.Sprintf("execute_code({script: %q, data})", t.name), note: commentText("saved script: " + t.upstream.description)}.String()
			blocks, listed.Scripts = append(blocks, line), append(listed.Scripts, line)
			continue
		} else if listings[t.server] == nil {
			introduce(byName[t.server])
		}
		block, entry := l.showTool(byName[t.server], t.exposedTool)
		blocks, listings[t.server].Tools = append(blocks, block), append(listings[t.server].Tools, entry)
	}
	for _, server := range l.servers {
		if listings[server.name] == nil && (server.down != "" || l.server != "" || !l.isNarrow()) {
			introduce(server)
		}
	}
	return strings.Join(blocks, gap), listed
}

// indexWithinBudget stands in for a text that is too long.
func (l listing) indexWithinBudget(picked []serverTool, notes []string) string {
	l.detail, l.servers = detailIndex, slices.Clone(l.servers)
	for i := range l.servers {
		l.servers[i].instructions = shorten(l.servers[i].instructions, l.budget/8/len(l.servers))
	}
	const advice = `Ask for less: list_tools({query: "words"}), or ({tools: ["server.tool"]}).`
	text, _ := l.show(picked, append([]string{"The whole answer is too long, so this is an index. " + advice}, notes...))
	if len(text) <= l.budget {
		return text
	}
	end := fmt.Sprintf("// The index is cut here; there are %s in all. %s", plural(len(picked), "tool"), advice)
	return text[:strings.LastIndexByte(text[:l.budget-len(end)], '\n')+1] + end
}

// showTool returns one tool as text and as structured content.
func (l listing) showTool(server listedServer, t *exposedTool) (text string, entry any) {
	upstream, learned, caution := t.upstream, "", ""
	if server.caution != nil {
		caution = server.caution(t)
	}
	if l.detail == detailIndex {
		if text = indexLineOf(server.name, t); caution != "" {
			text += " /* " + caution + " */"
		}
		return text, text
	}
	if isAbsent(upstream.outputSchema) && server.learned != nil {
		learned = server.learned(upstream)
	}
	if text = signatureOf(server.name, t, learned); caution != "" {
		text = "// Rules: " + caution + "\n" + text
	}
	if l.detail == detailSignatures {
		return text, text
	}
	return text, toolListing{
		t.name, t.alias, upstream.title, upstream.description,
		upstream.inputSchema, upstream.outputSchema, upstream.annotations, learned, caution,
	}
}

// introductionOf is what the text says of a server itself: at most one block.
func (l listing) introductionOf(server listedServer) []string {
	var about string
	switch {
	case server.starting:
		about = server.name + " is still starting. To wait for it, ask for it by name.\n"
	case server.down != "":
		about = server.name + " is down: " + server.down + "\n"
	case len(server.catalog.tools) == 0:
		about = server.name + " has no tools.\n"
	}
	if seen := l.isNarrow() && l.introduced[server.name] == server.instructions; !seen && strings.TrimSpace(server.instructions) != "" {
		about += "Instructions from " + server.name + ":\n" + server.instructions
	}
	if about == "" {
		return nil
	}
	return []string{strings.Join(commentLines(about), "\n")}
}
