// The hand-written JSON and framing, against encoding/json.

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func decoded(text []byte) (value any) {
	in := json.NewDecoder(bytes.NewReader(text))
	in.UseNumber()
	in.Decode(&value)
	return value
}

func FuzzScanner(f *testing.F) {
	for _, seed := range []string{`{"a":[1,-0.5e+3,true,null],"a":"\u00e9\n\ud800"}`, ` [ {}, [] ] `, `"` + "\xff\u2028" + `"`, `01`, `{"a":1,}`, `"\x"`, "\x00", `"long enough for a word: \" \\"`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if got, want := decoded(quote(string(text))), string([]rune(string(text))); got != want {
			t.Fatalf("quoted and read back, it is %q", got)
		}
		s := scanner{text: text}
		value := s.value()
		if err := s.finish(); (err == nil) != json.Valid(text) {
			t.Fatalf("the scanner says %v", err)
		} else if err != nil {
			return
		}
		rebuilt := value
		if str, ok := asString(value); ok {
			rebuilt = quote(str)
		} else if kindOf(value) == '{' {
			rebuilt = asObject(value).json()
		} else if kindOf(value) == '[' {
			rebuilt = arrayOf(slices.Collect(elements(value))...)
		}
		if !reflect.DeepEqual(decoded(rebuilt), decoded(text)) {
			t.Fatalf("taken apart and rebuilt, it is %s", rebuilt)
		}
	})
}

func FuzzMessage(f *testing.F) {
	for _, seed := range []string{
		`{"jsonrpc":"2.0","id":1,"method":"a","params":{"b":[]}}`, `{"id":"1","result":null}`, `{"error":"no","id":-1}`, `{"error":{"code":1.5,"data":{}}}`, `[{}]`, `{"id":1,"method":7}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		m, err := parseMessage(text)
		if err != nil {
			m = response(m.id, nil, err)
		}
		again, err := parseMessage(m.json())
		if err != nil || !json.Valid(m.json()) || again.method != m.method || !bytes.Equal(again.id, m.id) && m.id != nil && !isAbsent(m.id) {
			t.Fatalf("%s: %v", m.json(), err)
		}
	})
}

func FuzzLines(f *testing.F) {
	f.Add("{}\r\n\n{\"id\":7,\"result\":\""+strings.Repeat("x", 40)+"\"}\n1", uint8(20))
	f.Fuzz(func(t *testing.T, text string, limit uint8) {
		lines := newLineStream(strings.NewReader(text), io.Discard, int(limit))
		for line := range strings.Lines(text) {
			want := strings.TrimSpace(strings.TrimPrefix(line, "\uFEFF"))
			if want == "" && len(line) <= int(limit) {
				continue
			}
			got, err := lines.read()
			if large, ok := errors.AsType[*tooLargeError](err); ok != (len(line) > int(limit)) || !ok && string(got) != want || ok && large.id != nil && !json.Valid(large.id) {
				t.Fatalf("for %q it read %q, %v", line, got, err)
			}
		}
	})
}

func TestAHostThatStopsReadingCannotKeepJsmcp(t *testing.T) {
	t.Parallel()
	for _, lines := range []int{10_000, 200_000} { // The answers to the second outgrow the backlog.
		cmd := homeWith(t, J{"servers": J{}}).command("run")
		cmd.Stdin = strings.NewReader(strings.Repeat(rpcOf("ping", J{})+"\nnot JSON\n", lines/2))
		cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		wantEqual(t, "the exit code", waitForExit(t, cmd), 0)
	}
}

func TestAHostThatSendsAheadGetsEveryAnswerInOrder(t *testing.T) {
	t.Parallel()
	var pings, answers strings.Builder
	for id := range 150_000 {
		fmt.Fprintf(&pings, `{"jsonrpc":"2.0","id":%d,"method":"ping"}`+"\n", id)
		fmt.Fprintf(&answers, `{"jsonrpc":"2.0","id":%d,"result":{}}`+"\n", id)
	}
	wantEqual(t, "stdout", homeWith(t, J{"servers": J{}}).runWithInput(pings.String(), "run").stdout, answers.String())
}
