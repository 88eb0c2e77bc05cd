// Supervising one server: it is started, watched, restarted and stopped here,
// and everyone else sees it through immutable snapshots and a preset's view.

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	minStartLimit  = 60 * time.Second // A first npx run is slow.
	attemptSpacing = time.Second
)

var errServerStopped = errors.New("the server was stopped")

type upstream struct {
	*endpoint
	server  atomic.Pointer[serverConfig] // a reload may change all but its launch
	shapes  shapeMemory
	state   atomic.Pointer[upstreamState]
	wanted  chan struct{} // asks for a start, or for a fresh list
	cancel  context.CancelFunc
	running sync.WaitGroup

	everHadTools bool // owned by the supervisor
}

type phase int

const (
	phaseStarting phase = iota
	phaseReady
	phaseDown
	phaseStopped
)

type upstreamState struct {
	phase    phase
	attempt  int
	began    time.Time     // when that attempt did
	took     time.Duration // how long it took to get ready
	conn     *connection   // set when ready, and while a local server starts
	err      error         // why it is down, or was before this attempt
	stderr   string        // what it wrote before err
	list     *toolList     // the last one known; nil if there never was one
	listed   listRead      // how fresh list is
	replaced chan struct{} // closed when the next state is published
}

// A toolList keeps its identity for as long as the server's tools stay the same.
type toolList struct {
	tools        []*tool
	instructions string
	// prefix is inferred once, so that no tool slips out from under a selector.
	prefix string
}

// startUpstream begins once its predecessor is gone, if it has one.
func startUpstream(server *serverConfig, c *config, predecessorGone <-chan struct{}) *upstream {
	e := &endpoint{name: server.name, launch: server.launch, limit: c.limits.message, config: c.path, secrets: &masker{}}
	e.secrets.add(server.launch.secrets...)
	if server.launch.transport != transportStdio {
		e.remote = newRemote(server, e.secrets)
	}
	ctx, cancel := context.WithCancel(context.Background())
	u := &upstream{endpoint: e, wanted: make(chan struct{}, 1), cancel: cancel}
	u.server.Store(server)
	u.state.Store(&upstreamState{attempt: 1, began: time.Now(), replaced: make(chan struct{})})
	u.running.Go(func() {
		if predecessorGone != nil {
			<-predecessorGone
		}
		u.supervise(ctx)
	})
	return u
}

func (u *upstream) timeout() time.Duration { return u.server.Load().timeout }

// reconfigure takes the settings that need no restart.
func (u *upstream) reconfigure(server *serverConfig) {
	u.server.Store(server)
	if list := u.state.Load().list; list != nil {
		u.checkBlocks(list)
	}
}

// checkBlocks tells of a block that does nothing, as it is likely misspelt.
func (u *upstream) checkBlocks(list *toolList) {
	for _, idle := range unmatchedBlocks(u.server.Load().naming, list.prefix, list.tools) {
		u.log(fmt.Sprintf("warning: blocked_tools %s matches no tool", idle.source))
	}
}

// stop returns when nothing of the server is left.
func (u *upstream) stop() {
	u.cancel()
	u.running.Wait()
	if u.remote != nil {
		u.remote.close()
	}
}

// publish replaces the state with a changed copy. Only the supervisor calls it.
func (u *upstream) publish(change func(*upstreamState)) {
	old := u.state.Load()
	next := *old
	next.replaced = make(chan struct{})
	change(&next)
	u.state.Store(&next)
	close(old.replaced)
}

func (u *upstream) supervise(ctx context.Context) {
	defer u.publish(func(s *upstreamState) { s.phase, s.conn, s.err = phaseStopped, nil, errServerStopped })
	d := &dialer{endpoint: u.endpoint, discard: func(c *connection) { u.running.Go(c.close) }}
	for delay := (backoff{}); ctx.Err() == nil; { // A later reload may have come before the start.
		stderr, err := u.runOnce(ctx, d)
		if ctx.Err() != nil {
			return
		}
		last := u.state.Load()
		if last.err == nil || last.err.Error() != err.Error() {
			logf("%v", err)
		}
		u.forgetWishes()
		u.publish(func(s *upstreamState) { s.phase, s.conn, s.err, s.stderr = phaseDown, nil, err, stderr })

		select {
		case <-time.After(delay.next(last.began)):
		case <-u.wanted:
		case <-ctx.Done():
		}
		if !pause(ctx, time.Until(last.began.Add(attemptSpacing))) {
			return
		}
		u.publish(func(s *upstreamState) { s.phase, s.attempt, s.began = phaseStarting, s.attempt+1, time.Now() })
	}
}

// forgetWishes comes before a new state. Whoever still wants more asks again.
func (u *upstream) forgetWishes() {
	select {
	case <-u.wanted:
	default:
	}
}

// runOnce connects, serves until the connection is lost, and says why it ended.
func (u *upstream) runOnce(ctx context.Context, d *dialer) (stderr string, _ error) {
	limit := max(minStartLimit, u.timeout())
	dialing, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it did not answer within %v; if it is only slow, raise its \"timeout\"", limit))
	defer cancel()
	c, err := d.dial(dialing, func(c *connection) { u.publish(func(s *upstreamState) { s.conn = c }) })
	if err != nil {
		failure, _ := errors.AsType[dialError](err)
		return failure.stderr, startFailure(u.name, u.secrets.mask(err.Error()))
	}
	u.forgetWishes()
	u.publish(func(s *upstreamState) {
		s.phase, s.conn, s.err, s.stderr, s.took = phaseReady, c, nil, "", time.Since(s.began)
		u.adopt(s, c.first)
	})

	for c.usable.Err() == nil && ctx.Err() == nil {
		select {
		case <-u.wanted:
			u.refresh(ctx, c)
		case <-c.usable.Done():
		case <-ctx.Done():
		}
	}
	c.retire(errClosed)
	if u.remote == nil && ctx.Err() == nil {
		closedWithin(c.peer.ctx.Done(), time.Second) // By then its last words are read.
	}
	u.running.Go(func() {
		// Over HTTP, each call in flight still learns whether it ran.
		for c.isBusy() && c.peer.ctx.Err() == nil && pause(ctx, 50*time.Millisecond) {
		}
		c.close()
	})
	return c.stderr(), u.lostConnection(c)
}

// startFailure has the wording that programs match on.
func startFailure(name, reason string) error {
	return errors.New(`Failed to start "` + name + `": ` + reason)
}

// refresh lists the tools again. If that fails, the old list stays.
func (u *upstream) refresh(ctx context.Context, c *connection) {
	ctx, cancel := context.WithTimeout(ctx, u.timeout())
	defer cancel()
	fresh, err := c.listTools(ctx)
	if err != nil && c.usable.Err() != nil {
		return
	}
	if err != nil && u.remote != nil && !wasRefused(err) && !needsLogin(err) && ctx.Err() == nil {
		c.retire(err) // Such as a gateway whose server is gone.
		return
	}
	u.forgetWishes()
	u.publish(func(s *upstreamState) {
		if err != nil {
			u.log(err.Error())
			fresh.tools, fresh.expires = s.list.tools, time.Now().Add(10*time.Second)
		}
		u.adopt(s, fresh)
	})
}

func (u *upstream) adopt(s *upstreamState, fresh listRead) {
	list := &toolList{tools: fresh.tools, instructions: s.conn.instructions}
	if s.list != nil {
		list.prefix = s.list.prefix
	}
	if !u.everHadTools {
		list.prefix, u.everHadTools = inferPrefix(list.tools), len(list.tools) > 0
	}
	if !reflect.DeepEqual(list, s.list) {
		s.list = list
		u.checkBlocks(list)
		for _, reason := range fresh.skipped {
			u.log("left out: " + reason)
		}
	}
	fresh.tools = nil
	s.listed = fresh
}

// A need says how fresh a tool list must be.
type need int

const (
	needAny     need = iota
	needCall         // no notice is outstanding
	needScript       // nor, failing notices, has it expired
	needListing      // as fresh as can be known, which also proves a remote server alive
)

// satisfies reports whether the server is ready, with a list that is fresh enough.
func (s *upstreamState) satisfies(n need) bool {
	if s.phase != phaseReady || s.conn.usable.Err() != nil {
		return false
	}
	watching := s.conn.watching.Load()
	switch {
	case n == needAny:
		return true
	case s.listed.changes != s.conn.changes.Load():
		return false
	case n == needCall:
		return true
	case s.conn.isModern():
		return n == needScript && watching || time.Now().Before(s.listed.expires)
	}
	return n == needScript || watching
}

// await waits until the server satisfies a need, has failed one more attempt
// to start, or ctx ends. It returns the state it reached.
func (u *upstream) await(ctx context.Context, n need) *upstreamState {
	s := u.state.Load()
	if s.satisfies(n) {
		return s
	}
	asked, lastAttempt := time.Now(), s.attempt
	if s.phase != phaseStarting {
		lastAttempt++
	}
	for ; ; s = u.state.Load() {
		switch {
		case s.satisfies(n), s.satisfies(needAny) && !s.listed.began.Before(asked):
			return s
		case s.phase == phaseStopped, s.phase == phaseDown && s.attempt >= lastAttempt:
			return s
		}
		wake(u.wanted)
		select {
		case <-s.replaced:
		case <-ctx.Done():
			return s
		}
	}
}

// settled waits for the attempt under way, and starts no other.
func (u *upstream) settled(ctx context.Context) *upstreamState {
	s := u.state.Load()
	for ; s.phase == phaseStarting && ctx.Err() == nil; s = u.state.Load() {
		select {
		case <-s.replaced:
		case <-ctx.Done():
		}
	}
	return s
}

// status waits for a starting server only until its timeout. It tries a
// remote server that is down again, as that is cheap.
func (u *upstream) status(ctx context.Context) *upstreamState {
	s := u.state.Load()
	began := time.Now()
	switch {
	case s.phase == phaseStarting:
		began = s.began
	case s.phase == phaseDown && (u.remote == nil || u.remote.loginPending()):
		return s
	}
	ctx, cancel := context.WithDeadline(ctx, began.Add(u.timeout()))
	defer cancel()
	return u.await(ctx, needListing)
}

// A stillStarting is a start that is slow, not failed.
type stillStarting struct{ error }

// failure says why the server cannot be used now, with its stderr, or is nil.
func (u *upstream) failure(s *upstreamState) (stderr string, err error) {
	switch {
	case s.phase == phaseReady && s.conn.usable.Err() != nil:
		return s.conn.stderr(), u.lostConnection(s.conn)
	case s.phase != phaseStarting || s.err != nil:
		return s.stderr, s.err
	case s.conn != nil:
		stderr = s.conn.stderr()
	}
	return stderr, stillStarting{startFailure(u.name, fmt.Sprintf("it is still starting after %v. It can be tried: list_tools or a script will wait for it",
		time.Since(s.began).Round(100*time.Millisecond)))}
}

func (u *upstream) lostConnection(c *connection) error {
	return fmt.Errorf("lost the connection to %q: %s", u.name, u.secrets.mask(context.Cause(c.usable).Error()))
}

type presetView struct {
	name    string
	config  *config
	servers []*serverView
}

// A serverView is one server as one preset sees it.
type serverView struct {
	config   *serverConfig
	grant    grant
	upstream *upstream

	mu     sync.Mutex
	list   *toolList
	seen   *catalog // computed from list
	number int64    // names seen, so that a worker can keep it between scripts
}

var lastCatalogNumber atomic.Int64

// server finds a server by either spelling of its name.
func (v *presetView) server(name string) (*serverView, error) {
	for _, server := range v.servers {
		if server.config.name == name || server.config.key == name {
			return server, nil
		}
	}
	known := cmp.Or(shorten(strings.Join(v.serverNames(), ", "), 1000), "none")
	return nil, fmt.Errorf("there is no server %q in the preset %q.%s Its servers: %s", shorten(name, 100), v.name, didYouMean(name, v.serverNames()), known)
}

func (v *presetView) serverNames() []string {
	names := make([]string, len(v.servers))
	for i, server := range v.servers {
		names[i] = server.config.name
	}
	return names
}

// catalog returns what the preset allows of a list, which may be nil.
func (v *serverView) catalog(list *toolList) (_ *catalog, number int64) {
	if list == nil {
		return &catalog{}, 0
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if list != v.list {
		v.list, v.number = list, lastCatalogNumber.Add(1)
		v.seen = exposeTools(v.config.naming, v.grant, list.prefix, list.tools)
	}
	return v.seen, v.number
}

func (v *serverView) subject(t *exposedTool) subject {
	return subject{v.config.name, v.config.key, t.names}
}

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

const generalInstructions = "Find tools with list_tools({query}), then call them from one execute_code script."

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

func (v *serverView) statusIn(s *upstreamState) serverStatus {
	status := serverStatus{Name: v.config.name, Description: v.config.description, OK: true}
	if stderr, err := v.upstream.failure(s); err != nil {
		_, starting := errors.AsType[stillStarting](err)
		status.OK, status.Error = false, &serverError{err.Error(), stderr, starting}
	}
	return status
}

// listed is a server as list_tools shows it.
func (v *presetView) listed(server *serverView, s *upstreamState) listedServer {
	listed := listedServer{
		name:    server.config.name,
		learned: func(t *tool) string { return server.upstream.shapes.describe(t.name) },
		caution: func(t *exposedTool) string { return v.config.rules.caution(v.name, server.subject(t)) },
	}
	listed.catalog, _ = server.catalog(s.list)
	if s.list != nil {
		listed.instructions = s.list.instructions
	}
	if status := server.statusIn(s); status.Error != nil {
		listed.down, listed.starting = status.Error.Message, status.Error.Starting
	}
	return listed
}
