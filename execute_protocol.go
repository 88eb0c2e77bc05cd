// What the parent and a worker say to each other: JSON-RPC lines on the
// worker's stdin and stdout. A worker runs one script at a time.
// The parent speaks through a peer, and the worker through a parentLink.

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// workerCommand is the hidden first argument that makes this binary a worker.
const workerCommand = "__worker"

// From the parent to a worker.
const (
	// methodRun is a request to run a script.
	//
	//	params  code     the script as the host sent it
	//	        data     any JSON; may be absent
	//	        servers  the preset's servers in order, each with the number of its
	//	                 current catalog, or 0 if it has none yet. A worker that
	//	                 has seen that number need not send methodCatalog again.
	//	        memory, message, state   limits, in bytes
	//	result  value    the returned value, as compact JSON
	//	        media    [start, end] in value of each image or audio block; may be absent
	//	        state    jsmcp.state; absent unless the script changed it
	//	        notices  sentences for the model about the value; may be absent
	//	   or   failure  a scriptFailure
	//	        retire   with either: true if this worker should not be used again
	methodRun = "run"

	// methodStop is a notification that the running script is over. The worker
	// answers methodRun with a failure that says where the script was; the
	// parent knows why it stopped, and kills a worker that is slow to answer.
	methodStop = "stop"

	// methodConfinement is a request that fails, with the reason, if the worker has no seccomp filter.
	methodConfinement = "confinement"
)

// From a worker to the parent, only between methodRun and its answer.
const (
	// methodCatalog is a request for {server}'s tools, answered with a
	// scriptCatalog. It waits for a server that is starting, and with live: true starts an idle one.
	methodCatalog = "catalog"

	// methodCall is a request to call a tool.
	//
	//	params  server, tool (its name, not its alias), arguments; timeoutMs, raw and again may be absent
	//	result  the MCP result, which may have isError. Unless raw is true, a
	//	        successful one with structuredContent has only that field, and
	//	        textDiffers: true if the text that was left out says something else.
	//	error   why there is no result, as a sentence for the script's Error. If the
	//	        server refused the call, its data is the server's {code, data?}.
	methodCall = "call"

	// methodStored is a request for {name}, "last", "truncated" or "state",
	// answered with {value}, or with an error for the script to throw.
	methodStored = "stored"

	// methodLog is a notification of one console line: {level, message}.
	methodLog = "log"
)

// restDelay is how long a process keeps its spare memory for another script.
const restDelay = time.Second

// exitOutOfMemory is a worker's exit status when it had to end itself at memory_mb.
const exitOutOfMemory = 3

// A scriptCatalog names the tools that a script may call on one server.
type scriptCatalog struct {
	Number  int64             `json:"number"`
	Tools   []string          `json:"tools"`
	Aliases map[string]string `json:"aliases,omitempty"` // from alias to name
	Down    string            `json:"down,omitempty"`    // why no tools are known
	Idle    bool              `json:"idle,omitempty"`    // the server is not running, and may have more by now
}

// A scriptFailure says why a script failed, and where if that is known.
type scriptFailure struct {
	Message string `json:"error"`
	Line    int    `json:"line,omitempty"`
	Column  int    `json:"column,omitempty"`
}

func (f scriptFailure) answer() object { return object{{"failure", encode(f)}} }

func (f scriptFailure) String() string {
	if f.Line == 0 {
		return f.Message
	}
	return fmt.Sprintf("%s (line %d, column %d)", f.Message, f.Line, f.Column)
}

type parentLink struct {
	pipe    stream
	onStop  func()
	stopped atomic.Bool // the latest script was told to stop
	lastID  int64

	writing sync.Mutex

	mu      sync.Mutex
	reading bool       // some goroutine is reading the pipe
	wanted  bool       // receive is waiting for the second reader
	queue   []*message // what the second reader has read
	arrived chan struct{}
}

func newParentLink(pipe stream, onStop func()) *parentLink {
	return &parentLink{pipe: pipe, onStop: onStop, arrived: make(chan struct{}, 1)}
}

// receive returns the next message, or nil if the alarm comes first.
func (l *parentLink) receive(alarm <-chan time.Time) *message {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.queue) == 0 {
		if alarm == nil && !l.reading {
			l.reading = true
			m := l.read()
			l.reading = false
			return m
		}
		l.startReader()
		if !l.awaitReader(alarm) {
			return nil
		}
	}
	m := l.queue[0]
	l.queue[0], l.queue = nil, l.queue[1:]
	return m
}

// awaitReader is called with mu held, and gives it up meanwhile.
func (l *parentLink) awaitReader(alarm <-chan time.Time) (arrived bool) {
	l.wanted = true
	l.mu.Unlock()
	select {
	case <-l.arrived:
		arrived = true
	case <-alarm:
	}
	l.mu.Lock()
	l.wanted = false
	return arrived
}

// startReader is called with mu held. The reader leaves once receive is back.
func (l *parentLink) startReader() {
	if l.reading {
		return
	}
	l.reading = true
	go func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for l.reading {
			m := l.read()
			l.queue, l.reading = append(l.queue, m), !l.wanted
		}
		wake(l.arrived)
	}()
}

// read is called with mu held, and gives it up meanwhile. It ends the process
// when the parent is gone.
func (l *parentLink) read() *message {
	l.mu.Unlock()
	defer l.mu.Lock()
	text, err := l.pipe.read()
	if err != nil {
		os.Exit(0)
	}
	m := parseFromParent(text)
	switch m.method {
	case methodRun:
		l.stopped.Store(false)
	case methodStop:
		l.stopped.Store(true)
		l.onStop()
	}
	return m
}

// parseFromParent leaves a result unscanned, as the one field "result", because
// decoding it will be a scan. It relies on the layout that message.json writes.
func parseFromParent(text []byte) *message {
	if rest, ok := bytes.CutPrefix(text, []byte(`{"jsonrpc":"2.0","id":`)); ok {
		id, rest, _ := bytes.Cut(rest, []byte(","))
		if result, ok := bytes.CutPrefix(rest, []byte(`"result":`)); ok {
			return &message{id: id, result: object{{"result", bytes.TrimSuffix(result, []byte("}"))}}}
		}
	}
	m, err := parseMessage(text)
	if err != nil {
		panic(err)
	}
	return m
}

// resultOf returns the result of an answer from receive.
func resultOf(answer *message) json.RawMessage { return answer.result.get("result") }

// attend keeps the pipe moving, both ways, while a script is busy.
func (l *parentLink) attend() {
	l.mu.Lock()
	l.startReader()
	l.mu.Unlock()
	if l.writing.TryLock() {
		l.pipe.flush()
		l.writing.Unlock()
	}
}

// send holds a message back until flush. It blocks while the parent is behind,
// so a flood takes no memory. If the parent is gone, read will notice.
func (l *parentLink) send(m *message) {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.pipe.write(m.json())
}

func (l *parentLink) flush() {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.pipe.flush()
}

// request sends a request under an id that this process never used before.
func (l *parentLink) request(method string, params object) (id int64) {
	l.lastID++
	l.send(&message{id: integer(l.lastID), method: method, params: params})
	return l.lastID
}

// wholeNumber reads an id or a limit, and gives 0 for anything else.
func wholeNumber(value json.RawMessage) int64 {
	n, _ := strconv.ParseInt(string(value), 10, 64)
	return n
}
