// The two promises: every build answers as the released one, d59bbbf, did, and opens what it stored.
//
// testdata/released holds what that build wrote and answered. To add a step, add a
// line with no "got" to a transcript, and have that build, and no later one, fill it in:
//
//	go test -run TestReleasedTranscripts -binary PATH_OF_D59BBBF -record .

package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"mime"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

var recording = flag.Bool("record", false, "fill in the transcripts' new steps")

func init() {
	roles["recorded"] = serveRecordedUpstream
	flag.Func("binary", "test the jsmcp at this `path`, and build none", func(path string) error {
		buildBinary = func() (string, error) { return path, nil }
		return nil
	})
}

// serveRecordedUpstream is the server behind the transcripts, so it must not change.
// gh_give returns its argument "result" as the MCP result; the others echo.
func serveRecordedUpstream([]string) {
	const tools = `{"tools":[
		{"name":"gh_give","description":"«Gives a result.»","inputSchema":{"type":"object"}},
		{"name":"gh_getUser","title":"User","description":"«Looks up a user.»","annotations":{"readOnlyHint":true},
		 "inputSchema":{"type":"object","properties":{"id":{"type":"integer","minimum":1}},"required":["id"]},
		 "outputSchema":{"type":"object","properties":{"id":{"type":"integer"}}}},
		{"name":"gh_find-page","description":"«Searches the wiki.»","inputSchema":{"type":"object"}},
		{"name":"gh_drop","description":"«Drops a table.»","inputSchema":{"type":"object"}}]}`
	for in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var m struct {
			ID     json.RawMessage
			Method string
			Params struct {
				Name      string
				Arguments map[string]json.RawMessage
			}
		}
		if in.Decode(&m) != nil {
			return
		}
		answer := J{"jsonrpc": "2.0", "id": m.ID}
		switch {
		case m.ID == nil:
			continue
		case m.Method == "initialize":
			answer["result"] = J{"protocolVersion": "2025-11-25", "capabilities": J{"tools": J{}}, "instructions": os.Getenv("MOTTO")}
		case m.Method == "tools/list":
			answer["result"] = json.RawMessage(tools)
		case m.Method != "tools/call":
			answer["error"] = J{"code": -32601, "message": "Method not found"}
		case m.Params.Name == "gh_give":
			answer["result"] = m.Params.Arguments["result"]
		default:
			answer["result"] = J{"content": []J{}, "structuredContent": m.Params.Arguments}
		}
		out.Encode(answer)
	}
}

func releasedFile(t testing.TB, name string) string {
	content, err := os.ReadFile(filepath.Join("testdata", "released", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func releasedHome(t testing.TB) *home {
	h := homeWith(t, releasedFile(t, "config.json"))
	h.write(".config/jsmcp/api-key.txt", releasedFile(t, "api-key.txt"))
	h.write(".config/jsmcp/motto.txt", "from a file\n")
	h.env = append(h.env, "SERVER="+roleCommand("recorded")[0])
	return h
}

// A transcriptStep is a JSON-RPC request, an HTTP request or a command, with what it got.
type transcriptStep struct {
	Method  string   `json:"method,omitempty"`
	Params  J        `json:"params,omitempty"`
	HTTP    string   `json:"http,omitempty"` // the method and the path
	Headers []string `json:"headers,omitempty"`
	Body    string   `json:"body,omitempty"`
	Command []string `json:"command,omitempty"`
	Got     any      `json:"got"`
}

// decodedOrText keeps a number as it was spelt.
func decodedOrText(text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	if decoder.UseNumber(); !json.Valid([]byte(text)) || decoder.Decode(&value) != nil {
		return text
	}
	return value
}

func playOn(host *testHost) func(transcriptStep) any {
	return func(step transcriptStep) any {
		answer := host.request(step.Method, step.Params)
		answer.ID = nil
		return answer
	}
}

func playOnDaemon(d *testDaemon) func(transcriptStep) any {
	session := ""
	return func(step transcriptStep) any {
		fill := strings.NewReplacer("$KEY", strings.TrimSpace(releasedFile(d.t, "api-key.txt")), "$SESSION", session, "$PORT", d.port)
		var filled []string
		for _, word := range slices.Concat(step.Command, step.Headers) {
			filled = append(filled, fill.Replace(word))
		}
		if step.Command != nil {
			result := d.runWithInput(step.Body, filled...)
			return J{"exit": result.code, "stdout": decodedOrText(strings.ReplaceAll(result.stdout, d.dir, "$HOME"))}
		}
		method, path, _ := strings.Cut(step.HTTP, " ")
		answer := d.fetch(method, path, step.Body, filled...)
		kind, _, _ := mime.ParseMediaType(answer.header.Get("Content-Type"))
		if _, event, found := strings.Cut(answer.body, "\ndata: "); found && kind == "text/event-stream" {
			kind, answer.body = "application/json", event // The protocol allows either, and a slow answer is streamed.
		}
		got := J{"status": answer.status, "type": kind, "body": decodedOrText(answer.body)}
		if id := answer.header.Get("Mcp-Session-Id"); id != "" {
			session, got["session"] = id, true
		}
		return got
	}
}

func TestReleasedTranscripts(t *testing.T) {
	t.Parallel()
	stdio := func(h *home) func(transcriptStep) any { return playOn(h.spawn()) }
	daemon := func(h *home) func(transcriptStep) any { return playOnDaemon(h.serve()) }
	bridge := func(h *home) func(transcriptStep) any { return playOn(h.spawn("client", "--port", h.serve().port)) }
	for _, c := range []struct {
		name, file string
		start      func(*home) func(transcriptStep) any
	}{
		{"stdio", "legacy.jsonl", stdio},
		{"bridge", "legacy.jsonl", bridge},
		{"modern stdio", "modern.jsonl", stdio},
		{"modern bridge", "modern.jsonl", bridge},
		{"routes", "routes.jsonl", daemon},
		{"commands", "commands.jsonl", daemon},
	} {
		t.Run(c.name, func(t *testing.T) {
			play := c.start(releasedHome(t))
			var recorded bytes.Buffer
			encoder := json.NewEncoder(&recorded)
			encoder.SetEscapeHTML(false)
			for i, line := range slices.Collect(strings.Lines(releasedFile(t, c.file))) {
				var step transcriptStep
				decoder := json.NewDecoder(strings.NewReader(line))
				if decoder.UseNumber(); decoder.Decode(&step) != nil {
					t.Fatalf("%s:%d is no JSON", c.file, i+1)
				}
				got := decodedOrText(toJSON(play(step)))
				if step.Got == nil && *recording {
					step.Got = got
				}
				for _, fault := range brokenPromises("got", step.Got, got) {
					t.Errorf("%s:%d: %s", c.file, i+1, shorten(fault, 1000))
				}
				encoder.Encode(step)
			}
			if *recording {
				if err := os.WriteFile(filepath.Join("testdata", "released", c.file), recorded.Bytes(), 0o644); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

var (
	// These hold jsmcp's own words, which may change. What a user or a server said within them stands in «».
	rewordable = regexp.MustCompile(`\.(text|message|error|hint|preview|result\.instructions|description|stack|version|notes\.\d+)$`)
	quotedPart = regexp.MustCompile(`«[^«»]*»`)
	// The five tools may come to take more than they did.
	ownArguments = regexp.MustCompile(`result\.tools\.\d+\.inputSchema\.`)
)

// brokenPromises lists what an answer lost or changed. It may gain fields and text blocks.
func brokenPromises(path string, was, is any) (faults []string) {
	changed := []string{fmt.Sprintf("%s was %s, and is %s", path, toJSON(was), toJSON(is))}
	switch was := was.(type) {
	case J:
		is, ok := is.(J)
		if !ok {
			return changed
		}
		for _, key := range slices.Sorted(maps.Keys(was)) {
			value, present := is[key]
			switch {
			case ownArguments.MatchString(path+".") && takesNoLess(key, was[key], value):
			case !present:
				faults = append(faults, path+"."+key+" is gone")
			default:
				faults = append(faults, brokenPromises(path+"."+key, was[key], value)...)
			}
		}
		return faults
	case []any:
		is, ok := is.([]any)
		for len(is) > len(was) && isRemark(path, is[len(is)-1]) {
			is = is[:len(is)-1]
		}
		if !ok || len(is) != len(was) {
			return changed
		}
		for i := range was {
			faults = append(faults, brokenPromises(fmt.Sprint(path, ".", i), was[i], is[i])...)
		}
		return faults
	case string:
		is, ok := is.(string)
		_, notTime := time.Parse(time.RFC3339, is)
		_, isWords := decodedOrText(was).(string)
		lost := func(part string) bool { return !strings.Contains(is, part) }
		switch {
		case !ok:
			return changed
		case is == was, strings.HasSuffix(path, ".timestamp") && notTime == nil:
			return nil
		case !isWords && strings.HasSuffix(path, ".text"):
			return brokenPromises(path, decodedOrText(was), decodedOrText(is))
		case quotedPart.FindString(was) == strings.TrimSpace(was):
			return changed // It has no words of ours.
		case rewordable.MatchString(path) && is != "" && !slices.ContainsFunc(quotedPart.FindAllString(was, -1), lost):
			return nil
		}
		return changed
	case json.Number:
		if _, ok := is.(json.Number); ok && strings.HasSuffix(path, ".startMs") {
			return nil
		}
	}
	if was != is {
		return changed
	}
	return nil
}

// isRemark reports whether an item is of a kind that a list may gain at its end.
func isRemark(path string, item any) bool {
	fields, _ := item.(J)
	return strings.HasSuffix(path, ".notes") || fields["severity"] == "warning" || strings.HasSuffix(path, ".content") && fields["type"] == "text"
}

// takesNoLess reports whether a schema's keyword changed only so as to allow more.
func takesNoLess(keyword string, was, is any) bool {
	switch keyword {
	case "required":
		names, _ := is.([]any)
		return !slices.ContainsFunc(names, func(name any) bool { return !slices.Contains(was.([]any), name) })
	case "default": // It depends on other arguments now, and the transcripts hold what leaving it out does.
		return is == nil
	case "maximum":
		before, _ := was.(json.Number).Float64()
		bound, _ := is.(json.Number)
		now, _ := bound.Float64()
		return is == nil || now >= before
	}
	return false
}

func TestReleasedComparisonTellsAnAdditionFromABreak(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		was, is string
		breaks  bool
	}{
		{`{"a":1}`, `{"a":1,"b":2}`, false},
		{`{"a":null}`, `{}`, true},
		{`{"a":1}`, `{"a":"1"}`, true},
		{`{"a":9007199254740993}`, `{"a":9007199254740992}`, true},
		{`{"a":"x"}`, `{"a":"y"}`, true},
		{`{"a":[1]}`, `{"a":[1,2]}`, true},
		{`{"content":[]}`, `{"content":[{"type":"text"}]}`, false},
		{`{"content":[]}`, `{"content":[{"type":"image"}]}`, true},
		{`{"error":"no «x» here"}`, `{"error":"«x» is missing"}`, false},
		{`{"error":"no «x» here"}`, `{"error":"it is missing"}`, true},
		{`{"error":"«x»"}`, `{"error":"Error: «x»"}`, true},
		{`{"error":"no"}`, `{"error":{"message":"no"}}`, true},
		{`{"stdout":""}`, `{"stdout":"note"}`, true},
		{`{"text":"{\"a\":1}"}`, `{"text":"{\"a\":1,\"b\":2}"}`, false},
		{`{"text":"{\"a\":1}"}`, `{"text":"a is 1"}`, true},
		{`{"result":{"tools":[{"inputSchema":{"required":["a"]}}]}}`, `{"result":{"tools":[{"inputSchema":{}}]}}`, false},
		{`{"result":{"tools":[{"inputSchema":{"required":["a"]}}]}}`, `{"result":{"tools":[{"inputSchema":{"required":["b"]}}]}}`, true},
	} {
		faults := brokenPromises("got", decodedOrText(c.was), decodedOrText(c.is))
		wantEqual(t, "whether "+c.is+" breaks "+c.was, faults != nil, c.breaks)
	}
}

func TestReleasedKeyIsKept(t *testing.T) {
	t.Parallel()
	d := releasedHome(t).serve()
	wantEqual(t, "api-key.txt", d.read(".config/jsmcp/api-key.txt"), releasedFile(t, "api-key.txt"))
	wantJSON(t, d.api("execute_code", J{"code": "return 1"}).Structured, `{"value":1}`)
}

// The file has two logins to a guardedSite: "site" from the default config, and "site#HASH" from another.
func TestReleasedLoginsOpen(t *testing.T) {
	t.Parallel()
	stored := releasedFile(t, "oauth.json")
	var file struct {
		Servers map[string]struct {
			ServerURL, ConfiguredClientID string
			ClientInformation, Tokens     J
			DiscoveryState                struct{ AuthorizationServerURL string }
		}
	}
	if err := json.Unmarshal([]byte(stored), &file); err != nil || len(file.Servers) != 2 {
		t.Fatalf("want two logins: %v", err)
	}

	t.Run("each is found under its key", func(t *testing.T) {
		for key, login := range file.Servers {
			h := newHome(t)
			h.write(loginFile, stored)
			config := h.write("other.json", J{"servers": J{"site": J{"url": login.ServerURL, "oauth": J{"clientId": login.ConfiguredClientID}}}})
			if listed := h.run("auth", "--config", config); !strings.Contains(listed.stdout, "status: authorized") {
				t.Errorf("%s: %+v", key, listed)
			}
		}
	})

	t.Run("one is used and refreshed, and the rest stays", func(t *testing.T) {
		s, login := newGuardedSite(t), file.Servers["site"]
		moved := strings.NewReplacer(strings.TrimSuffix(login.ServerURL, "/mcp"), s.mcp.URL, login.DiscoveryState.AuthorizationServerURL, s.issuer.URL).Replace(stored)
		access, refresh := login.Tokens["access_token"].(string), login.Tokens["refresh_token"].(string)
		s.set(func() {
			s.clients[login.ClientInformation["client_id"].(string)] = login.ClientInformation["client_secret"].(string)
			s.access[access], s.refresh[refresh] = "read", "read"
		})
		h := homeWith(t, s.config(nil))
		h.write(loginFile, moved)
		host := h.connect()
		host.wantSiteWorks()
		s.wantCount("/token", 0)
		s.expireTokens()
		host.wantSiteWorks()
		s.wantCount("refresh_token", 1)
		s.wantCount("/register", 0)

		wantLacks(t, h.read(loginFile), access, refresh)
		was := decodedOrText(moved).(J)
		delete(was["servers"].(J)["site"].(J), "tokens")
		wantEqual(t, "what the file lost", brokenPromises("oauth.json", was, decodedOrText(h.read(loginFile))), nil)
	})
}
