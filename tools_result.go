// What the model reads: the five tools' descriptions, and results within a budget.

package main

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
)

const (
	toolListServers = "list_servers"
	toolListTools   = "list_tools"
	toolExecute     = "execute_code"
	toolFetchLogs   = "fetch_logs"
	toolClearLogs   = "clear_logs"
)

// jsonResult has the same JSON as text and as structured content.
func jsonResult(structured json.RawMessage, more ...json.RawMessage) object {
	return toolResult(string(structured), structured, more...)
}

func toolResult(text string, structured json.RawMessage, more ...json.RawMessage) object {
	blocks := append([]json.RawMessage{textBlock(text)}, more...)
	return object{{"content", arrayOf(blocks...)}, {"structuredContent", structured}}
}

func failedResult(structured json.RawMessage) object {
	return append(jsonResult(structured), field{"isError", jsonTrue})
}

func errorResult(err error) object { return failedResult(object{{"error", quote(err.Error())}}.json()) }

// metaOwnValue marks a script's own {value}, which looks just like the wrapper.
const metaOwnValue = "jsmcp/ownValue"

// maxMedia keeps a result under the 10 MB at which common hosts disconnect.
const maxMedia = 8 * megabyte

// wrapValue makes any value an object, as structuredContent must be.
func wrapValue(value json.RawMessage) json.RawMessage {
	if kindOf(value) == '{' {
		return value
	}
	return object{{"value", value}}.json()
}

// wrappedIn returns the value inside what looks like wrapValue's work, or nil.
func wrappedIn(structured json.RawMessage) json.RawMessage {
	if o := asObject(structured); len(o) == 1 && kindOf(o.get("value")) != '{' {
		return o.get("value")
	}
	return nil
}

func wholeResult(value json.RawMessage, notes []json.RawMessage) object {
	result := jsonResult(wrapValue(value), notes...)
	if wrappedIn(value) != nil {
		return append(result, field{"_meta", object{{metaOwnValue, jsonTrue}}.json()})
	}
	return result
}

// valueOf is the reverse of wholeResult.
func valueOf(result object) json.RawMessage {
	structured := result.get("structuredContent")
	if inner := wrappedIn(structured); inner != nil && !result.child("_meta").isTrue(metaOwnValue) {
		return inner
	}
	return structured
}

// extractMedia moves the image and audio blocks at these spans out of a value.
func extractMedia(value, spans json.RawMessage, noAudio, bounded bool) (rest json.RawMessage, blocks []json.RawMessage) {
	copied, size := 0, 0
	for text := range elements(spans) {
		var span [2]int
		if json.Unmarshal(text, &span) != nil || span[0] < copied || span[1] < span[0] || span[1] > len(value) {
			continue
		}
		block := asObject(value[span[0]:span[1]])
		kind, data, mimeType := block.text("type"), block.text("data"), block.text("mimeType")
		// A host rejects the whole result over one block that it cannot decode.
		if _, err := base64.StdEncoding.DecodeString(data); err != nil || data == "" || kind != "image" && kind != "audio" {
			continue
		}
		placeholder := "[" + kind + ":" + mimeType + "]"
		switch {
		case kind == "audio" && noAudio:
			placeholder += " left out: this host takes no audio"
		case bounded && size+len(data) > maxMedia:
			placeholder += fmt.Sprintf(" left out: one result holds at most %d MB of media", maxMedia/megabyte)
		default:
			size += len(data)
			blocks = append(blocks, object{{"type", quote(kind)}, {"data", quote(data)}, {"mimeType", quote(mimeType)}}.json())
		}
		rest = append(append(rest, value[copied:span[0]]...), quote(placeholder)...)
		copied = span[1]
	}
	if rest == nil {
		return value, nil
	}
	if rest = append(rest, value[copied:]...); !json.Valid(rest) {
		return value, nil
	}
	return rest, blocks
}

type truncatedResult struct {
	Truncated bool   `json:"truncated"`
	Bytes     int    `json:"bytes"`
	Preview   string `json:"preview"`
	Hint      string `json:"hint"`
}

// fitValue returns a value as structured content, or past the budget an account of it.
func fitValue(value json.RawMessage, budget int, keptAsLast bool) json.RawMessage {
	whole := wrapValue(value)
	if budget == 0 || len(whole) <= budget {
		return whole
	}
	advice := "The script did run. Its whole result is jsmcp.last in your next script: return only the part you need."
	if !keptAsLast {
		advice = "The script did run, but its result could not be kept as jsmcp.last, which needs a sessionId and is bounded by jsmcp.limits.state_mb. Return less."
	}
	room := min(budget/6, 2048) // Escapes can double each of the two.
	return encode(truncatedResult{
		Truncated: true,
		Bytes:     len(whole),
		Preview:   shorten(string(value[:min(len(value), room+1)]), room),
		Hint: fmt.Sprintf("Over %d kB (jsmcp.limits.output_kb). %s Shape: %s",
			budget>>10, advice, shorten(describeShape(value), room)),
	})
}

const listServersManual = `Call this first. Lists the MCP servers that scripts can use, with the error of any that is down.`

const listToolsManual = `Call this before using a server: it shows how to call its tools, as TypeScript-style signatures.
- {query}: the 10 best tools across all servers. Name every step of the task in one query, with commas between: "search issues, read file, create entities".
- {tools: ["server.tool"]}: those tools.
- {server}: all of one server's tools.
- {}: an index, one line per tool.`

const executeManual = `Runs JavaScript that calls MCP tools. Prefer one script to several calls: loop, filter and combine in code, and return only what you need.
` + "`code`" + ` is the body of an async function; plain JavaScript, not TypeScript. Each server is a global, and each tool an async function on it that takes one object:
  const [a, b] = await Promise.all([files.read({path: "a.json"}), db.query({sql: "..."})]);
  return {name: JSON.parse(a).name, rows: b.rows.length};
A call gives the tool's structured result if it has one, else its text as a string (JSON.parse it yourself), else {text, content} when there are images. It throws if the tool fails. Its second argument can be {timeoutMs, raw: true}; raw gives the whole MCP result.
No import, require, fetch, files or process. There are timers, URL, Buffer, Intl and the like.
Only the returned value comes back; return an image block to see it. Variables do not last: jsmcp.state is an object that does, and jsmcp.last is the previous result, whole even if it was truncated.
A failure reports the line, the last logs and the calls made. Do not repeat a call whose outcome is ok, and check before repeating one that is unknown.`

const fetchLogsManual = `Returns and empties the console output of earlier scripts. A failed script's reply already has its last lines.`

const clearLogsManual = `Discards the console output of earlier scripts.`

const noArguments = `{"type":"object","properties":{}}`

const listToolsArguments = `{"type":"object","properties":{` +
	`"query":{"type":"string"},` +
	`"tools":{"type":"array","items":{"type":"string"}},` +
	`"server":{"type":"string"},` +
	`"detail":{"type":"string","enum":["index","signatures","schemas"],"description":"schemas adds JSON Schemas"}}}`

const executeArguments = `{"type":"object","properties":{` +
	`"code":{"type":"string"},` +
	`"data":{"type":"object","additionalProperties":true,"description":"The script's global data. Put long text here, where it needs no JavaScript escaping."},` +
	`"timeoutMs":{"type":"integer","minimum":1,"maximum":300000,"default":30000}},` +
	`"required":["code"]}`

// ownTools is the list in tools/list.
func ownTools() json.RawMessage {
	describe := func(name, manual, arguments string, readOnly bool) json.RawMessage {
		entry := object{{"name", quote(name)}, {"description", quote(manual)}, {"inputSchema", []byte(arguments)}}
		if readOnly {
			entry = append(entry, field{"annotations", object{{"readOnlyHint", jsonTrue}}.json()})
		}
		return entry.json()
	}
	return arrayOf(
		describe(toolListServers, listServersManual, noArguments, true),
		describe(toolListTools, listToolsManual, listToolsArguments, true),
		describe(toolExecute, executeManual, executeArguments, false),
		describe(toolFetchLogs, fetchLogsManual, noArguments, false),
		describe(toolClearLogs, clearLogsManual, noArguments, false),
	)
}

const generalInstructions = "Find tools with list_tools({query}), then call them from one execute_code script."

// instructions name a preset's servers, so that a model knows when to look here.
func (v *presetView) instructions() string {
	var servers []string
	for _, server := range v.servers {
		entry := server.config.name
		if about := oneLine(server.config.description); about != "" {
			entry += " (" + shorten(about, 120) + ")"
		}
		servers = append(servers, entry)
	}
	if servers == nil {
		return "This preset has no MCP servers, so execute_code can only compute."
	}
	return "The tools of these MCP servers are behind jsmcp: " + strings.Join(servers, ", ") + ". " + generalInstructions
}
