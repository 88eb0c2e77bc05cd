// The hub: all that one config sets running, and the five tools that every front ends in.

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// An argumentError says how to fix a call. MCP shows it as a tool's failure,
// and the HTTP API as status 400.
type argumentError struct{ error }

func badArgument(format string, args ...any) error { return argumentError{fmt.Errorf(format, args...)} }

// call runs one of the five tools. Its error is an argumentError, or for an
// unknown tool an rpcError.
func (h *hub) call(ctx context.Context, sc scope, tool string, args object) (object, error) {
	defer h.rest.Reset(restDelay)
	switch tool {
	case toolListServers:
		return jsonResult(encode(h.listServers(ctx, sc.preset))), nil
	case toolListTools:
		return h.listTools(ctx, sc.preset, args)
	case toolExecute:
		return h.execute(ctx, sc, args)
	case toolFetchLogs:
		return jsonResult(encode(h.sessions.fetchLogs(sc.session, h.budget(sc)))), nil
	case toolClearLogs:
		return jsonResult(object{{"cleared", integer(h.sessions.clearLogs(sc.session))}}.json()), nil
	}
	return nil, rpcErrorf(codeInvalidParams, "there is no tool %q. jsmcp has %s; a server's tools are called from %s", shorten(tool, 100),
		strings.Join([]string{toolListServers, toolListTools, toolExecute, toolFetchLogs, toolClearLogs}, ", "), toolExecute)
}

// budget is how many bytes a result may have, or 0 for any number.
func (h *hub) budget(sc scope) int {
	if !sc.forModel {
		return 0
	}
	return h.limits().output
}

// asToolFailure turns a bad argument into a result, which a model gets to read.
func asToolFailure(result object, err error) (object, error) {
	if _, ok := errors.AsType[argumentError](err); ok {
		return errorResult(err), nil
	}
	return result, err
}

var errShuttingDown = errors.New("jsmcp is shutting down")

type hub struct {
	ctx      context.Context // ends when the hub stops taking work
	cancel   context.CancelCauseFunc
	audited  bool // each script and call gets a log line
	current  atomic.Pointer[setup]
	sessions sessionStore
	paused   pausedCalls
	busy     atomic.Int64   // requests that a front has taken and not yet answered
	stopping sync.WaitGroup // upstreams on their way out
	rest     *time.Timer    // gives spare memory back once calls have stopped for a while
}

// A setup never changes.
type setup struct {
	config    *config
	views     map[string]*presetView
	upstreams map[string]*upstream
	runner    *runner
}

// startHub starts the servers of these presets, and does not wait for them.
func startHub(c *config, presets []string, audited bool) (*hub, error) {
	h := &hub{audited: audited, rest: time.AfterFunc(restDelay, debug.FreeOSMemory)}
	h.ctx, h.cancel = context.WithCancelCause(context.Background())
	h.current.Store(&setup{config: &config{}})
	return h, h.load(c, presets)
}

// load switches to a config, restarting only the servers that changed. With an
// error nothing has changed. It must not run beside itself or shutDown.
func (h *hub) load(c *config, presets []string) error {
	old := h.current.Load()
	next := &setup{config: c, views: map[string]*presetView{}, upstreams: map[string]*upstream{}, runner: old.runner}
	for _, name := range presets {
		if _, err := c.preset(name); err != nil {
			return err
		}
	}
	for _, name := range presets {
		view := &presetView{name: name}
		for _, g := range c.presets[name].grants {
			server, _ := c.server(g.server)
			if next.upstreams[g.server] == nil {
				next.upstreams[g.server] = h.upstreamFor(server, c, old)
			}
			view.servers = append(view.servers, &serverView{config: server, grant: g, upstream: next.upstreams[g.server]})
		}
		next.views[name] = view
	}
	if c.limits != old.config.limits {
		next.runner = newRunner(h.ctx, c.limits)
	}
	h.current.Store(next)

	for name, u := range old.upstreams {
		if next.upstreams[name] == nil {
			h.stopping.Go(u.stop)
		}
	}
	if old.runner != nil && old.runner != next.runner {
		old.runner.close()
	}
	return nil
}

func (h *hub) upstreamFor(server *serverConfig, c *config, old *setup) *upstream {
	before := old.upstreams[server.name]
	if before == nil {
		return startUpstream(server, c, nil)
	}
	if reflect.DeepEqual(before.launch, server.launch) && before.limit == c.limits.message {
		before.reconfigure(server)
		return before
	}
	// The old process may hold a port or a lock that the new one needs.
	gone := whenDone(before.stop)
	h.stopping.Go(func() { <-gone })
	return startUpstream(server, c, gone)
}

// view is a preset as it is now. One that a reload removed has no servers.
func (h *hub) view(preset string) *presetView {
	if view := h.current.Load().views[preset]; view != nil {
		return view
	}
	return &presetView{name: preset}
}

func (h *hub) limits() limits { return h.current.Load().config.limits }

// drain waits until no request or call is open, or ctx ends.
func (h *hub) drain(ctx context.Context) {
	for (h.busy.Load() > 0 || h.current.Load().runner.leftOver.Load() > 0) && pause(ctx, 2*time.Millisecond) {
	}
}

// shutDown fails the scripts that still run, lets their reports go out, and
// returns when no process is left.
func (h *hub) shutDown() {
	h.cancel(errShuttingDown)
	brief, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	h.drain(brief)
	last := h.current.Load()
	for _, u := range last.upstreams {
		h.stopping.Go(u.stop)
	}
	last.runner.close()
	h.stopping.Wait()
}

type serverList struct {
	Servers []serverStatus `json:"servers"`
}

type serverStatus struct {
	Name        string       `json:"name"`
	Description string       `json:"description,omitempty"`
	OK          bool         `json:"ok,omitempty"`
	Error       *serverError `json:"error,omitempty"`
}

type serverError struct {
	Message  string `json:"message"`
	Stderr   string `json:"stderr,omitempty"`
	Starting bool   `json:"starting,omitempty"` // it is slow, and has not failed
}

// statesOf asks all servers at once, so that a slow one delays only by its own timeout.
func statesOf(ctx context.Context, servers []*serverView) []*upstreamState {
	states := make([]*upstreamState, len(servers))
	var asking sync.WaitGroup
	for i, server := range servers {
		asking.Go(func() { states[i] = server.upstream.status(ctx) })
	}
	asking.Wait()
	return states
}

func (v *serverView) statusIn(s *upstreamState) serverStatus {
	status := serverStatus{Name: v.config.name, Description: v.config.description, OK: true}
	if stderr, err := v.upstream.failure(s); err != nil {
		_, starting := errors.AsType[stillStarting](err)
		status.OK, status.Error = false, &serverError{err.Error(), stderr, starting}
	}
	return status
}

func (h *hub) listServers(ctx context.Context, preset string) serverList {
	servers := h.view(preset).servers
	list := serverList{Servers: []serverStatus{}}
	for i, s := range statesOf(ctx, servers) {
		list.Servers = append(list.Servers, servers[i].statusIn(s))
	}
	return list
}

func (h *hub) listTools(ctx context.Context, preset string, args object) (object, error) {
	query, err := parseListQuery(args)
	if err != nil {
		return nil, argumentError{err}
	}
	view := h.view(preset)
	var listed []listedServer
	if query.server == "" {
		for i, s := range statesOf(ctx, view.servers) {
			listed = append(listed, view.servers[i].listedIn(s))
		}
	} else if server, err := view.server(query.server); err != nil {
		return errorResult(err), nil
	} else {
		listed = append(listed, server.listedIn(server.upstream.await(ctx, needListing)))
	}
	text, structured, err := query.answer(listed)
	if err != nil {
		return errorResult(err), nil
	}
	return toolResult(text, structured), nil
}

func (v *serverView) listedIn(s *upstreamState) listedServer {
	listed := listedServer{name: v.config.name, learned: func(t *tool) string { return v.upstream.shapes.describe(t.name) }}
	listed.catalog, _ = v.catalog(s.list)
	if s.list != nil {
		listed.instructions = s.list.instructions
	}
	if _, err := v.upstream.failure(s); err != nil {
		listed.down = err.Error()
	}
	return listed
}

const (
	defaultTimeoutMs = 30_000
	maxTimeoutMs     = 300_000
)

func submissionOf(args object, forgiving bool) (*submission, error) {
	code, ok := asString(args.get("code"))
	if !ok {
		return nil, badArgument(`"code" must be a string: the body of an async function, such as "return await server.tool({})"`)
	}
	s := &submission{code: code, data: args.get("data"), timeout: defaultTimeoutMs * time.Millisecond}
	timeout := args.get("timeoutMs")
	if forgiving {
		// Some hosts and models send every argument as a string.
		if text, ok := asString(s.data); ok && asObject([]byte(text)) != nil {
			s.data = []byte(text)
		}
		if text, ok := asString(timeout); ok {
			timeout = []byte(strings.TrimSpace(text))
		}
	}
	if !isAbsent(timeout) {
		ms, err := strconv.ParseFloat(string(timeout), 64)
		if inRange := 1 <= ms && ms <= maxTimeoutMs; err != nil || !inRange {
			return nil, badArgument(`"timeoutMs" must be a number from 1 to %d, or be left out`, maxTimeoutMs)
		}
		s.timeout = time.Duration(ms) * time.Millisecond
	}
	return s, nil
}

func (h *hub) execute(ctx context.Context, sc scope, args object) (object, error) {
	s, err := submissionOf(args, sc.forModel)
	if err != nil {
		return nil, err
	}
	rn := h.current.Load().runner
	h.connect(s, sc, rn.limits)

	began := time.Now()
	result, failure := rn.run(ctx, s)
	if failure != nil {
		h.audit(sc, "script", outcomeError, time.Since(began))
		return failedResult(failure.within(h.budget(sc))), nil
	}
	h.audit(sc, "script", outcomeOK, time.Since(began))

	if result.state != nil {
		h.sessions.store(sc.session, storedName{sc.preset, "state"}, result.state, rn.limits.state)
	}
	kept := h.sessions.store(sc.session, storedName{sc.preset, "last"}, result.value, rn.limits.state)
	var notes []json.RawMessage
	if result.unawaited != "" {
		s.log("warn", result.unawaited)
		notes = append(notes, textBlock(result.unawaited))
	}
	if !sc.forModel {
		return wholeResult(result.value, notes), nil
	}
	budget := h.budget(sc)
	value, media := extractMedia(result.value, result.media, sc.noAudio, budget > 0)
	return jsonResult(fitValue(value, budget, kept), append(notes, media...)...), nil
}

// connect gives a script all that it may reach.
func (h *hub) connect(s *submission, sc scope, l limits) {
	s.view = func() *presetView { return h.view(sc.preset) }
	s.caller = cmp.Or(sc.caller, &caller{host: s})
	s.stored = func(name string) (json.RawMessage, error) {
		return h.sessions.load(sc.session, storedName{sc.preset, name})
	}
	s.called = func(server, tool string, outcome callOutcome, took time.Duration) {
		if h.audited {
			h.audit(sc, "call server="+logWord(server)+" tool="+logWord(tool), outcome, took)
		}
	}
	if s.log = sc.console; s.log == nil {
		s.log = func(level, text string) { h.sessions.log(sc.session, l.log, level, text) }
	}
}

func (h *hub) audit(sc scope, what string, outcome callOutcome, took time.Duration) {
	if h.audited {
		logf("%s session=%s preset=%s outcome=%s duration=%.1fms",
			what, logWord(sc.session.name), logWord(sc.preset), outcome, took.Seconds()*1000)
	}
}

// logWord quotes a name that could pass for more than one field.
func logWord(name string) string {
	if name = shorten(name, 200); name == "" || strings.ContainsAny(name, " \t\"=") {
		return strconv.Quote(name)
	}
	return name
}
