// jsmcp server: its life, who may come in and as whom, and its routes.

package main

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coder/websocket"
)

type daemon struct {
	hub         *hub
	preset      string // for callers that name none
	allProfiles bool
	key         string

	lastUnnamed  atomic.Int64 // numbers the sessions that have no id
	httpSessions httpSessions
	closing      context.Context // ends when the last answers are on their way
	sockets      sync.WaitGroup  // http.Server does not wait for these
}

func runServer(ctx context.Context, o *options) error {
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	c, err := o.loadConfig()
	if err != nil {
		return err
	}
	logWarnings(c)
	d := &daemon{preset: o.presetOrDefault(), allProfiles: o.allProfiles}
	if d.key, err = ensureAPIKey(); err != nil {
		return err
	}
	bind := strings.Trim(o.bind, "[]")
	listener, err := listen(bind, o.port)
	if err != nil {
		return err
	}
	defer listener.Close()
	if d.hub, err = startHub(c, d.presetsOf(c), true); err != nil {
		return err
	}
	var closeAll context.CancelFunc
	d.closing, closeAll = context.WithCancel(context.Background())
	server := &http.Server{
		Handler:        d,
		ReadTimeout:    requestPatience, // readBody extends it for a caller with the key
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       log.New(logWriter{}, "", 0),

		DisableGeneralOptionsHandler: true,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	d.announce(bind, listener.Addr().(*net.TCPAddr))

	for err == nil && ctx.Err() == nil {
		select {
		case <-reloads:
			d.reload(o)
		case err = <-failed:
		case <-ctx.Done():
		}
	}
	d.stop(server, closeAll)
	return err
}

func listen(host string, port int) (net.Listener, error) {
	network := "tcp"
	if ip, _ := netip.ParseAddr(host); ip.Is4() {
		network = "tcp4" // Go would take 0.0.0.0 to mean IPv6 as well.
	}
	listener, err := net.Listen(network, net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return nil, fmt.Errorf("%w. If a daemon runs already, jsmcp status --port %d shows it; else choose another --port or --bind", err, port)
	}
	return listener, nil
}

func (d *daemon) announce(bind string, address *net.TCPAddr) {
	if !address.IP.IsLoopback() {
		logf("warning: other machines can reach this port, and its traffic, the API key included, is unencrypted. " +
			"Use --bind 127.0.0.1, and reach it through an SSH tunnel or a VPN")
	}
	logf("server listening on ws://%s/mcp with the preset %q", net.JoinHostPort(bind, strconv.Itoa(address.Port)), d.preset)
}

// presetsOf names the presets to serve. The daemon's own is among them even if
// the config lacks it, which is then an error.
func (d *daemon) presetsOf(c *config) []string {
	if d.allProfiles {
		return append(slices.Collect(maps.Keys(c.presets)), d.preset)
	}
	return []string{d.preset}
}

func (d *daemon) reload(o *options) {
	c, err := o.loadConfig()
	if err == nil {
		logWarnings(c)
		err = d.hub.load(c, d.presetsOf(c))
	}
	if err == nil {
		logf("reloaded %s", c.path)
		return
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		logf("%s", line)
	}
	logf("the config was not reloaded; the old one stays")
}

// stop takes no new connection, gives scripts a grace, and lets their answers go out.
func (d *daemon) stop(server *http.Server, closeAll func()) {
	go server.Shutdown(d.closing)
	grace, cancel := context.WithTimeout(context.Background(), drainGrace)
	defer cancel()
	d.hub.drain(grace)
	d.hub.shutDown()
	closeAll()
	closedWithin(whenDone(func() {
		server.Shutdown(context.Background())
		d.sockets.Wait()
	}), time.Second)
}

// logWriter takes what net/http has to say.
type logWriter struct{}

func (logWriter) Write(text []byte) (int, error) {
	logf("%s", strings.TrimSpace(string(text)))
	return len(text), nil
}

func (d *daemon) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := d.route(w, r)
	if err == nil {
		return
	}
	status := http.StatusBadRequest
	if refusal, ok := errors.AsType[*statusError](err); ok {
		status = refusal.status
	}
	// An unread body is not waited for, beyond a moment in which the refusal can arrive.
	w.Header().Set("Connection", "close")
	http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
	writeJSON(w, status, object{{"error", quote(err.Error())}}.json())
}

// route returns an error only if nothing has been written.
func (d *daemon) route(w http.ResponseWriter, r *http.Request) error {
	if !d.hasKey(r) {
		w.Header().Set("WWW-Authenticate", `Bearer realm="jsmcp"`)
		return refuse(http.StatusUnauthorized, "the API key is missing or wrong; send the content of the daemon's api-key.txt in %s", apiKeyHeader)
	}
	if !originIsOwn(r) {
		return refuse(http.StatusForbidden, "web pages may not call this daemon; send no Origin header")
	}
	var serve func(http.ResponseWriter, *http.Request, scope) error
	switch path := r.URL.Path; {
	case path == "/api/call" && r.Method == http.MethodPost:
		serve = d.serveAPI
	case path == "/api/call":
		w.Header().Set("Allow", "POST")
		return refuse(http.StatusMethodNotAllowed, "/api/call takes POST")
	case path != "/mcp":
		return refuse(http.StatusNotFound, "there is no such route; jsmcp has /mcp and /api/call")
	case r.Method == http.MethodGet && strings.EqualFold(r.Header.Get("Upgrade"), "websocket"):
		serve = d.serveSocket
	case r.Method == http.MethodPost:
		serve = d.serveMessage
	case r.Method == http.MethodDelete && r.Header.Get(headerSession) != "":
		serve = d.endHTTPSession
	default:
		w.Header().Set("Allow", "POST")
		return refuse(http.StatusMethodNotAllowed, "/mcp takes POST, or an upgrade to WebSocket")
	}
	sc, err := d.scopeOf(r.URL.RawQuery)
	if err != nil {
		return err
	}
	return serve(w, r, sc)
}

// hasKey compares digests, so that not even the key's length shows in the time taken.
func (d *daemon) hasKey(r *http.Request) bool {
	given := r.Header.Get(apiKeyHeader)
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); given == "" && strings.EqualFold(scheme, "Bearer") {
		given = strings.TrimSpace(token)
	}
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(d.key))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// originIsOwn lets in the libraries that name their target as the Origin. A
// host name does not count, as anyone can point theirs at this machine.
func originIsOwn(r *http.Request) bool {
	if r.Header["Origin"] == nil {
		return true
	}
	origin, err := url.Parse(r.Header.Get("Origin"))
	if err != nil || origin.Host != r.Host {
		return false
	}
	_, notAnAddress := netip.ParseAddr(origin.Hostname())
	return notAnAddress == nil || origin.Hostname() == "localhost"
}

// scopeOf reads profile and sessionId.
func (d *daemon) scopeOf(rawQuery string) (scope, error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return scope{}, fmt.Errorf("the URL's query is not valid: %w", err)
	}
	sc := scope{preset: d.preset}
	switch asked := query.Get("profile"); {
	case asked == "" || asked == d.preset:
	case !d.allProfiles:
		return sc, refuse(http.StatusConflict, "this daemon serves the preset %q, not %q; start it with --all-profiles to serve both", d.preset, shorten(asked, 100))
	default:
		if _, err := d.hub.current.Load().config.preset(asked); err != nil {
			return sc, err
		}
		sc.preset = asked
	}
	if !query.Has("sessionId") {
		sc.session = sessionID{name: "shared:" + sc.preset, shared: true}
		return sc, nil
	}
	sc.session.name = query.Get("sessionId")
	return sc, checkSessionName("sessionId", sc.session.name)
}

// checkSessionName allows the characters that a URL never escapes.
func checkSessionName(what, name string) error {
	if name == "" || len(name) > 128 || url.QueryEscape(name) != name {
		return fmt.Errorf("%s must be 1 to 128 of the characters A-Za-z0-9._~-", what)
	}
	return nil
}

// newConnectedHost gives a host that named no session one of its own, which end forgets.
func (d *daemon) newConnectedHost(sc scope) (h *host, end func()) {
	unnamed := sc.session.shared
	if unnamed {
		sc.session = sessionID{name: "#" + strconv.FormatInt(d.lastUnnamed.Add(1), 10)}
	}
	h = newHost(d.hub, sc.preset, sc.session)
	return h, func() {
		if h.peer.close(errClosed); unnamed {
			d.hub.sessions.end(sc.session)
		}
	}
}

func (d *daemon) serveAPI(w http.ResponseWriter, r *http.Request, sc scope) error {
	body, err := d.readBody(w, r)
	if err != nil {
		return err
	}
	args := object{}
	if kindOf(body) != 0 {
		if args, err = parseObject(body); err != nil {
			return fmt.Errorf("the body must be a JSON object of the tool's arguments: %w", err)
		}
	}
	d.hub.busy.Add(1)
	defer d.hub.busy.Add(-1)
	result, err := d.hub.call(r.Context(), sc, r.URL.Query().Get("tool"), args)
	if r.URL.Query().Has("endSession") {
		d.hub.sessions.end(sc.session)
	}
	if err == nil {
		writeJSON(w, http.StatusOK, result.json())
	}
	return err
}

func (d *daemon) serveSocket(w http.ResponseWriter, r *http.Request, sc scope) error {
	d.sockets.Add(1)
	defer d.sockets.Done()
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{socketProtocol}})
	if err != nil {
		return nil // Accept has answered.
	}
	h, end := d.newConnectedHost(sc)
	defer end()
	defer context.AfterFunc(d.closing, func() { h.peer.finish(errShuttingDown) })()
	// No pings: many clients answer them only while they read. TCP's keep-alive finds a dead one.
	newSocketStream(conn, d.hub.limits().message).carry(h.peer)
	return nil
}

func (d *daemon) serveMessage(w http.ResponseWriter, r *http.Request, sc scope) error {
	body, err := d.readBody(w, r)
	if err != nil {
		return err
	}
	m, isBatch := &message{}, kindOf(body) == '['
	if !isBatch {
		m, err = parseMessage(body)
	} else if holdsModern(body) {
		err = rpcErrorf(codeInvalidRequest, "MCP %s has no batches", modernVersion)
	}
	modern := isModern(m) || r.Header.Get(headerVersion) == modernVersion
	if err == nil {
		err = checkHeaders(r.Header, m, modern)
	}
	if err != nil {
		refusal := response(m.id, nil, err)
		writeJSON(w, statusOfRefusal(refusal.err, modern), refusal.json())
		return nil
	}

	h, err := d.hostFor(w, r, sc, m, modern)
	if err != nil {
		return err
	}
	ctx := h.peer.ctx // A legacy host that disconnects has not cancelled.
	if modern {
		ctx = r.Context()
	}
	x := &exchange{w: w, mayStream: m.method == methodListen || strings.Contains(r.Header.Get("Accept"), eventStreamType)}
	answered := make(chan struct{})
	if isBatch {
		h.peer.receive(ctx, body, x.send, func() { close(answered) })
	} else {
		h.peer.dispatch(ctx, m, x.send, func() { close(answered) })
	}
	x.wait(r.Context(), answered)
	switch {
	case x.end():
	case h.peer.ctx.Err() != nil:
		return errNoHTTPSession
	default:
		w.WriteHeader(http.StatusAccepted) // It was no request, or was cancelled.
	}
	return nil
}

// holdsModern finds a request in a batch that would get past checkHeaders.
func holdsModern(batch []byte) bool {
	for text := range elements(batch) {
		if m, _ := parseMessage(text); isModern(m) {
			return true
		}
	}
	return false
}

// checkHeaders makes its checks in the order that the spec gives their errors.
func checkHeaders(header http.Header, m *message, modern bool) error {
	version := header.Get(headerVersion)
	switch {
	case !modern && version != "" && !isLegacyVersion(version) && m.method != methodInitialize:
		return unsupportedVersion(version)
	case !modern || m.method != "" && m.id == nil:
		return nil
	}
	if err := checkModernMeta(m); err != nil {
		return err
	}
	mismatch := func(name string) error {
		return rpcErrorf(codeHeaderMismatch, "the header %s is missing, or differs from the body", name)
	}
	switch name, err := unwrapHeader(header.Get(headerName)); {
	case version != m.params.child("_meta").text(metaVersion):
		return mismatch(headerVersion)
	case version != modernVersion:
	case header.Get(headerMethod) != m.method:
		return mismatch(headerMethod)
	case m.method == methodCallTool && (err != nil || name != m.params.text("name")):
		return mismatch(headerName)
	}
	return checkModern(m)
}

func statusOfRefusal(refusal *rpcError, modern bool) int {
	if modern && refusal.Code == codeMethodNotFound {
		return http.StatusNotFound
	}
	return http.StatusBadRequest
}

// hostFor finds or opens a legacy session. Any other message gets a host for itself.
func (d *daemon) hostFor(w http.ResponseWriter, r *http.Request, sc scope, m *message, modern bool) (*host, error) {
	switch id := r.Header.Get(headerSession); {
	case !modern && m.method == methodInitialize:
		h, end := d.newConnectedHost(sc)
		w.Header().Set(headerSession, d.httpSessions.add(h, end))
		return h, nil
	case !modern && id != "":
		return d.httpSessions.find(id)
	}
	return newHost(d.hub, sc.preset, sc.session), nil
}

func (d *daemon) readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	limit, control := d.hub.limits().message, http.NewResponseController(w)
	tooLarge := refuse(http.StatusRequestEntityTooLarge, "%v", &tooLargeError{limit: limit})
	if r.ContentLength > int64(limit) {
		return nil, tooLarge
	}
	body, err := io.ReadAll(&pacedBody{Reader: io.LimitReader(r.Body, int64(limit)+1), control: control, began: time.Now()})
	switch {
	case len(body) > limit:
		return nil, tooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, refuse(http.StatusRequestTimeout, "the request's body came too slowly")
	case err != nil:
		return nil, fmt.Errorf("the request's body broke off: %w", err)
	}
	control.SetReadDeadline(time.Time{}) // It would cancel the request.
	return body, nil
}

func (d *daemon) endHTTPSession(_ http.ResponseWriter, r *http.Request, _ scope) error {
	d.httpSessions.mu.Lock()
	defer d.httpSessions.mu.Unlock()
	return d.httpSessions.remove(r.Header.Get(headerSession))
}
