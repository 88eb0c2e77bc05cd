// What a running script asks of the parent, and the account of what it did.
// Nothing that a worker says is trusted.

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A submission is one call of execute_code, with all that it may reach.
type submission struct {
	code    string
	data    json.RawMessage
	timeout time.Duration

	view   func() *presetView // asked at each use, so that a reload applies at once
	caller *caller
	log    func(level, text string)
	stored func(name string) (json.RawMessage, error)
	called func(server, tool string, outcome callOutcome, took time.Duration)
}

// A failureReport holds all that it takes to repair a script.
type failureReport struct {
	scriptFailure
	Logs         []string      `json:"logs,omitempty"`
	Calls        []callSummary `json:"calls,omitempty"`
	OmittedCalls int           `json:"omittedCalls,omitempty"`
}

type timeoutError time.Duration

func (e timeoutError) Error() string {
	return fmt.Sprintf("the script timed out after %d ms (timeoutMs)", time.Duration(e).Milliseconds())
}

// dismiss ends a worker's request without an answer, as its script is over.
func dismiss(r *request) {
	if r.isRequest() {
		r.cancel(nil)
		r.reply(nil, nil)
	}
}

const maxCallsPerServer = 64

// A relay serves one script, and outlives it while calls are open.
type relay struct {
	*submission
	limits limits
	ctx    context.Context // ends the script and its calls
	end    context.CancelCauseFunc
	open   sync.WaitGroup // the calls that have not ended

	mu        sync.Mutex
	detached  bool // the worker is no longer listening
	abandoned bool // the script failed, so calls that still wait must not go out
	weight    int  // of the open calls
	calls     []*relayedCall
	lanes     map[string]*lane
	lastLogs  []string
}

// A lane sends one script's calls to one server, in the order they were made.
type lane struct {
	active   int
	waiting  []*relayedCall
	lastSent chan struct{} // closed once the newest call has gone out, or never will
}

type relayedCall struct {
	server, tool string
	request      *request        // nil once the call has ended
	turn         <-chan struct{} // nil for a lane's first call
	sent         chan struct{}
	outcome      callOutcome // if the script failed now
	args         string      // a preview, kept unless the call succeeded
}

// weight is about the memory that an open call takes.
func (c *relayedCall) weight() int { return c.request.params.size() + 1024 }

func newRelay(ctx context.Context, s *submission, l limits) *relay {
	ctx, end := context.WithCancelCause(ctx)
	deadline := time.AfterFunc(s.timeout, func() { end(timeoutError(s.timeout)) })
	return &relay{submission: s, limits: l, ctx: ctx, end: func(cause error) {
		deadline.Stop()
		end(cause)
	}}
}

// handle runs on the worker's reader, so it must not wait.
func (r *relay) handle(req *request) {
	switch req.method {
	case methodLog:
		r.keepLog(shorten(req.params.text("level"), 10), req.params.text("message"))
	case methodCall:
		r.queue(req)
	case methodCatalog:
		go func() { req.reply(r.catalog(req.params.text("server"))) }()
	case methodStored:
		go func() { req.reply(r.storedValue(req.params.text("name"))) }()
	default:
		dismiss(req)
	}
}

func (r *relay) detach() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.detached = true
}

func (r *relay) openWeight() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.weight
}

func (r *relay) storedValue(name string) (object, error) {
	value, err := r.stored(name)
	if value == nil {
		return nil, err
	}
	return object{{"value", value}}, nil
}

func (r *relay) catalog(name string) (object, error) {
	server, err := r.view().server(name)
	if err != nil {
		return nil, err
	}
	// A server that is down keeps its last tools. Calling one restarts it.
	s := server.upstream.state.Load()
	if s.phase != phaseDown || s.list == nil {
		s = server.upstream.await(r.ctx, needScript)
	}
	if now, _ := r.view().server(name); now != server {
		return r.catalog(name) // A reload came meanwhile.
	}
	seen, number := server.catalog(s.list)
	answer := scriptCatalog{Number: number, Tools: []string{}, Aliases: map[string]string{}}
	for _, t := range seen.tools {
		answer.Tools = append(answer.Tools, t.name)
		if t.alias != "" {
			answer.Aliases[t.alias] = t.name
		}
	}
	if _, err := server.upstream.failure(s); err != nil && s.list == nil {
		answer.Down = err.Error()
	}
	return objectOf(answer), nil
}

func (r *relay) queue(req *request) {
	call := &relayedCall{
		server: req.params.text("server"), tool: req.params.text("tool"),
		request: req, sent: make(chan struct{}), outcome: outcomeError,
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.calls) >= r.limits.toolCalls {
		r.end(fmt.Errorf("the script made more than %d tool calls (jsmcp.limits.tool_calls)", r.limits.toolCalls))
	} else if r.weight+call.weight() > r.limits.memory {
		r.end(fmt.Errorf("the script's open calls hold more than %d MB (jsmcp.limits.memory_mb); await some before making more", r.limits.memory/megabyte))
	}
	if r.detached || r.ctx.Err() != nil {
		dismiss(req)
		return
	}
	r.open.Add(1)
	r.calls, r.weight = append(r.calls, call), r.weight+call.weight()

	if r.lanes == nil {
		r.lanes = map[string]*lane{}
	}
	l := r.lanes[call.server]
	if l == nil {
		l = &lane{}
		r.lanes[call.server] = l
	}
	call.turn, l.lastSent = l.lastSent, call.sent
	if l.active == maxCallsPerServer {
		l.waiting = append(l.waiting, call)
		return
	}
	l.active++
	go func() {
		for ; call != nil; call = r.nextIn(l) {
			r.carry(call)
		}
	}()
}

func (r *relay) nextIn(l *lane) (call *relayedCall) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(l.waiting) == 0 {
		l.active--
		return nil
	}
	call, l.waiting = l.waiting[0], l.waiting[1:]
	return call
}

// carry makes one call, records how it ended, and answers the worker.
func (r *relay) carry(call *relayedCall) {
	req, began := call.request, time.Now()
	result, from, err := r.send(call)
	outcome := outcomeOf(result, err)
	r.called(call.server, call.tool, outcome, time.Since(began))

	r.mu.Lock()
	if outcome != outcomeOK {
		call.args = previewOf(req)
	}
	r.weight -= call.weight()
	call.outcome, call.request = outcome, nil
	heard := !r.detached && r.ctx.Err() == nil
	r.mu.Unlock()
	defer r.open.Done()

	if outcome == outcomeOK {
		// Before the script can end, so that the next list_tools shows it.
		from.shapes.learn(from.tool, result)
	}
	structured := result.get("structuredContent")
	switch {
	case !heard:
		dismiss(req)
		if outcome != outcomeOK && r.ctx.Err() == nil {
			r.log("error", fmt.Sprintf("A call of %s.%s failed after its script had ended: %s", call.server, call.tool, reasonOf(result, err)))
		}
	case outcome == outcomeUnknown:
		req.reply(nil, fmt.Errorf("%v. The outcome is unknown: the call may have run, so check before repeating it", err))
	case err != nil:
		req.reply(nil, errors.New(err.Error()))
	case structured != nil && outcome == outcomeOK && !req.params.isTrue("raw"):
		// The text beside it repeats it, and would double the worker's work.
		req.reply(object{{"structuredContent", structured}}, nil)
	default:
		req.reply(result, nil)
	}
}

// A resultSource is where a result's shape is remembered.
type resultSource struct {
	shapes *shapeMemory
	tool   string // the upstream's own name
}

func (r *relay) send(call *relayedCall) (result object, from resultSource, err error) {
	sent := sync.OnceFunc(func() { close(call.sent) })
	defer sent()
	ctx, params := r.ctx, call.request.params
	if ms, _ := strconv.ParseFloat(string(params.get("timeoutMs")), 64); ms > 0 && ms < float64(r.timeout.Milliseconds()) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, time.Duration(ms*float64(time.Millisecond)), fmt.Errorf("the call timed out after %v ms", ms))
		defer cancel()
	}
	args := params.get("arguments")
	if kindOf(args) != '{' {
		return nil, from, notSentError{errors.New("a tool's arguments must be one object")}
	}
	if call.turn != nil {
		select {
		case <-call.turn:
		case <-ctx.Done():
		}
	}

	for {
		server, err := r.view().server(call.server)
		if err != nil {
			return nil, from, notSentError{err}
		}
		from.shapes = &server.upstream.shapes
		result, err = server.upstream.call(ctx, &toolCall{args: args, caller: r.caller, sent: sent}, func(list *toolList) (*tool, error) {
			picked, err := r.authorize(call, server.upstream, list)
			if err == nil {
				from.tool = picked.name
			}
			return picked, err
		})
		// A reload may have replaced the server while the call waited for it.
		if now, _ := r.view().server(call.server); !wasNotSent(err) || now == nil || now.upstream == server.upstream {
			return result, from, err
		}
	}
}

// authorize is the last step before a call goes out.
func (r *relay) authorize(call *relayedCall, to *upstream, list *toolList) (*tool, error) {
	server, err := r.view().server(call.server)
	if err != nil {
		return nil, err
	}
	if server.upstream != to {
		return nil, errServerStopped
	}
	picked, err := server.allowed(list, call.tool)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.abandoned {
		return nil, errors.New("it was not sent, as the script had failed")
	}
	call.outcome = outcomeUnknown
	return picked, nil
}

func previewOf(req *request) string {
	const longest = 200
	args := req.params.get("arguments")
	return shorten(string(args[:min(len(args), longest+1)]), longest)
}

type callOutcome string

const (
	outcomeOK      callOutcome = "ok"
	outcomeError   callOutcome = "error"   // it failed, or provably did not run
	outcomeUnknown callOutcome = "unknown" // it may have run
)

func outcomeOf(result object, err error) callOutcome {
	switch {
	case err == nil && !result.isTrue("isError"):
		return outcomeOK
	case err == nil || wasRefused(err) || wasNotSent(err):
		return outcomeError
	}
	return outcomeUnknown
}

func reasonOf(result object, err error) string {
	if err != nil {
		return err.Error()
	}
	return strings.Join(textsOf(result), "\n")
}

type callSummary struct {
	Server  string      `json:"server"`
	Tool    string      `json:"tool"`
	Outcome callOutcome `json:"outcome"`
	Count   int         `json:"count"`
	Args    string      `json:"args,omitempty"` // of the first
}

func (c callSummary) kind() callSummary {
	c.Count, c.Args = 0, ""
	return c
}

// keepLog passes a console line on, and remembers the last few for a report.
func (r *relay) keepLog(level, text string) {
	const lines, longest = 20, 500
	r.log(level, text)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.lastLogs) == lines {
		r.lastLogs = slices.Delete(r.lastLogs, 0, 1)
	}
	r.lastLogs = append(r.lastLogs, shorten(text, longest))
}

// abandon stops the calls that still wait, and adds to the report what is known now.
func (r *relay) abandon(report *failureReport) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.abandoned = true
	var runs []callSummary
	for _, call := range r.calls {
		summary := callSummary{call.server, call.tool, call.outcome, 1, call.args}
		if last := len(runs) - 1; last >= 0 && runs[last].kind() == summary.kind() {
			runs[last].Count++
			continue
		}
		if call.request != nil {
			summary.Args = previewOf(call.request)
		}
		runs = append(runs, summary)
	}
	report.Logs = slices.Clone(r.lastLogs)
	report.Calls, report.OmittedCalls = boundCalls(runs)
}

// boundCalls keeps both ends of a long list in order, and totals its middle.
func boundCalls(runs []callSummary) (kept []callSummary, omitted int) {
	const end, middle = 10, 20
	if len(runs) <= end+middle+end {
		return runs, 0
	}
	kept = slices.Clone(runs[:end])
	for _, run := range runs[end : len(runs)-end] {
		switch i := slices.IndexFunc(kept[end:], func(total callSummary) bool { return total.kind() == run.kind() }); {
		case i >= 0:
			kept[end+i].Count += run.Count
		case len(kept) < end+middle:
			kept = append(kept, run)
		default:
			omitted += run.Count
		}
	}
	return append(kept, runs[len(runs)-end:]...), omitted
}

// unawaited describes the calls that are still open, or is "".
func (r *relay) unawaited() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := 0
	var names []string
	for _, call := range r.calls {
		if call.request == nil {
			continue
		}
		count++
		if name := call.server + "." + call.tool; len(names) < 5 && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("The script returned with %s not awaited (%s), left to finish unseen. Put await before each call.",
		plural(count, "tool call"), strings.Join(names, ", "))
}

func (r *relay) runParams() object {
	var servers object
	for _, server := range r.view().servers {
		var number int64
		if s := server.upstream.state.Load(); s.satisfies(needScript) {
			_, number = server.catalog(s.list)
		}
		servers = append(servers, field{server.config.name, integer(number)})
	}
	params := object{
		{"code", quote(r.code)},
		{"servers", servers.json()},
		{"memory", integer(r.limits.memory)},
		{"message", integer(r.limits.message)},
		{"state", integer(r.limits.state)},
	}
	if r.data != nil {
		params = append(params, field{"data", r.data})
	}
	return params
}

// within encodes a report. To meet a budget it gives up the logs, then most of
// the message, and last the oldest calls.
func (f *failureReport) within(budget int) json.RawMessage {
	const shortestMessage = 200
	if budget > 0 {
		f.Message = shorten(f.Message, 8<<10)
	}
	for {
		text := encode(f)
		switch {
		case budget == 0 || len(text) <= budget:
			return text
		case len(f.Logs) > 0:
			f.Logs = f.Logs[1:]
		case len(f.Message) > shortestMessage:
			f.Message = shorten(f.Message, len(f.Message)/2)
		case len(f.Calls) > 0:
			f.OmittedCalls, f.Calls = f.OmittedCalls+f.Calls[0].Count, f.Calls[1:]
		default:
			return text
		}
	}
}
