// A remote server as the transports see it: requests go in bare, and go out
// with its headers and credentials.

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"
)

// A remote lasts as long as its upstream, across reconnects.
type remote struct {
	server *serverConfig
	client *http.Client
	helper *headersHelper
	login  *loginKeeper // nil if OAuth is off
}

func newRemote(server *serverConfig, secrets *masker) *remote {
	r := &remote{server: server, client: newRemoteClient(), helper: newHeadersHelper(server, secrets)}
	maskHeaders(secrets, server.launch.headers)
	if server.launch.oauth != nil {
		withoutJar := *r.client
		r.login = &loginKeeper{oauthAgent: newOAuthAgent(server, secrets, &withoutJar)}
	}
	// Balancers pin a session by cookie. A jar ignores ports, but this client never leaves the server's origin.
	r.client.Jar, _ = cookiejar.New(nil)
	return r
}

// maskHeaders also covers a credential without its scheme, as servers quote it.
func maskHeaders(secrets *masker, headers http.Header) {
	for _, values := range headers {
		for _, value := range values {
			_, credential, _ := strings.Cut(value, " ")
			secrets.add(value, credential)
		}
	}
}

// A loginError is a refusal that only the user can mend. It ends with how.
type loginError struct{ error }

func needsLogin(err error) bool {
	_, ok := errors.AsType[loginError](err)
	return ok
}

// credentials are what one request carries beside the configured headers.
type credentials struct {
	helped  *helperRun
	byOAuth bool // OAuth is on, and no Authorization header takes its place
	token   string
}

// An excuse rides on a request's context, and tells whether a 401 is about something
// else than the login. It is asked at each 401, and again when no renewal has helped.
type excuse func(lastly bool) bool

type excuseKey struct{}

func withExcuse(ctx context.Context, e excuse) context.Context {
	return context.WithValue(ctx, excuseKey{}, e)
}

func isExcused(resp *http.Response, lastly bool) bool {
	e, ok := resp.Request.Context().Value(excuseKey{}).(excuse)
	return ok && resp.StatusCode == http.StatusUnauthorized && e(lastly)
}

// do sends a request, which needs GetBody if it has a body.
func (r *remote) do(req *http.Request) (*http.Response, error) {
	const maxTries = 3 // Another process may replace the token that the second try carries.
	sent, err := r.credentialsFor(req)
	if err != nil {
		return nil, notSentError{err}
	}
	for try, first := 1, sent; ; try++ {
		resp, err := r.send(req, sent)
		if err != nil {
			return nil, err
		}
		challenge, refused := challengeOf(resp)
		if !refused || isFarewell(req) || isExcused(resp, false) || !sent.byOAuth && challenge.Status == http.StatusForbidden {
			return resp, nil
		}
		var failure error
		if try == 1 {
			r.helper.forget(sent.helped)
			if sent.byOAuth {
				failure = r.login.answer(req.Context(), sent.token, challenge)
			}
		}
		next, err := r.credentialsFor(req)
		switch stake := stakeOf(req); {
		case err != nil:
		case next.token != sent.token && next.token != "" && try < maxTries, next.helped != sent.helped && try == 1 && failure == nil:
			resp.Body.Close()
			sent = next
			continue
		case stake == stakeNothing, failure == nil && isExcused(resp, true):
			return resp, nil
		case !sent.byOAuth:
			err = loginError{errors.New(`the server refused its credentials with HTTP 401; check its "headers" or "headersHelper", or turn OAuth on and set no Authorization header`)}
		default:
			// Otherwise a server may refuse one tool, and serve the others.
			tokenIsDead := challenge.Status == http.StatusUnauthorized && sent.token != "" && sent.token == first.token
			err = r.login.refuse(sent.token, challenge, failure, stake == stakeConnection || tokenIsDead)
		}
		resp.Body.Close()
		return nil, notSentError{err}
	}
}

// isFarewell is true of the request at shutdown, which could cut a refresh short.
func isFarewell(req *http.Request) bool { return req.Method == http.MethodDelete }

func (r *remote) credentialsFor(req *http.Request) (c credentials, err error) {
	if err := r.login.heldBack(); err != nil {
		return c, err
	}
	if c.helped, err = r.helper.current(req.Context()); err != nil {
		return c, err
	}
	if c.byOAuth = r.login != nil && !r.hasOwnAuthorization(c.helped); c.byOAuth {
		c.token = r.login.token(req.Context(), !isFarewell(req))
	}
	return c, nil
}

func (r *remote) hasOwnAuthorization(helped *helperRun) bool {
	return r.server.launch.headers.Get("Authorization") != "" || helped.headers.Get("Authorization") != ""
}

func (r *remote) send(req *http.Request, c credentials) (*http.Response, error) {
	out := req.Clone(req.Context())
	if req.GetBody != nil {
		out.Body, _ = req.GetBody()
	}
	if c.token != "" {
		out.Header.Set("Authorization", "Bearer "+c.token)
	}
	addMissingHeaders(out, c.helped.headers)
	addMissingHeaders(out, r.server.launch.headers)
	return sendHTTP(r.client, out)
}

// A stake is what is lost if a request is refused.
type stake int

const (
	stakeNothing stake = iota // a notification, or a stream of notices
	stakeCall
	stakeConnection
)

func stakeOf(req *http.Request) stake {
	if req.GetBody == nil {
		if req.Header.Get(headerVersion) == "" {
			return stakeConnection // The stream of HTTP+SSE.
		}
		return stakeNothing
	}
	body, _ := req.GetBody()
	text, _ := io.ReadAll(body)
	switch asObject(text).text("method") {
	case methodDiscover, methodInitialize, methodListTools:
		return stakeConnection
	case methodCallTool, methodListResources, methodListTemplates, methodReadResource, methodListPrompts, methodGetPrompt:
		return stakeCall
	}
	return stakeNothing
}

// loginPending reports whether do would refuse without asking the server.
func (r *remote) loginPending() bool { return r.login.heldBack() != nil }

// connecting is called before each new connection.
func (r *remote) connecting() { r.helper.forget(nil) }

// extensions are the entries for the client capability of that name.
func (r *remote) extensions() object {
	if r.login != nil && r.login.config.clientCredentials {
		return object{{"io.modelcontextprotocol/oauth-client-credentials", object{}.json()}}
	}
	return nil
}

func (r *remote) close() {
	r.helper.close()
	r.login.close()
	r.client.CloseIdleConnections()
}

const helperTimeout = 10 * time.Second

type headersHelper struct {
	server  *serverConfig
	secrets *masker
	ctx     context.Context // ends at close
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	latest *helperRun // nil if the next request needs a new run
}

// A helperRun serves every request until it is forgotten.
type helperRun struct {
	headers http.Header
	err     error
	done    chan struct{} // closed when the two above are set
}

var noHelperRun helperRun

func newHeadersHelper(server *serverConfig, secrets *masker) *headersHelper {
	ctx, cancel := context.WithCancel(context.Background())
	return &headersHelper{server: server, secrets: secrets, ctx: ctx, cancel: cancel}
}

func (h *headersHelper) current(ctx context.Context) (*helperRun, error) {
	if h.server.launch.headersHelper == "" {
		return &noHelperRun, nil
	}
	h.mu.Lock()
	run := h.latest
	if run == nil {
		run = &helperRun{done: make(chan struct{})}
		h.latest = run
		h.running.Go(func() {
			defer close(run.done)
			if run.headers, run.err = h.run(); run.err != nil {
				// What it wrote is not shown, as that may hold a secret.
				run.err = fmt.Errorf("its headersHelper %w; run it by hand, and see that it prints a JSON object of strings", run.err)
			}
		})
	}
	h.mu.Unlock()
	select {
	case <-run.done:
		return run, run.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// forget drops a run if it is still the latest, or, given nil, whichever is.
func (h *headersHelper) forget(run *helperRun) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if run == nil || run == h.latest {
		h.latest = nil
	}
}

func (h *headersHelper) close() {
	h.cancel()
	h.running.Wait()
}

// program has the shell and the variables that helpers written for Claude Code expect.
func (h *headersHelper) program() program {
	launch := h.server.launch
	env := append(os.Environ(), "CLAUDE_CODE_MCP_SERVER_NAME="+h.server.key, "CLAUDE_CODE_MCP_SERVER_URL="+launch.url)
	if runtime.GOOS == "windows" {
		// As an argument it would be quoted in a way that cmd does not read.
		env = append(env, "JSMCP_HELPER="+launch.headersHelper)
		return program{path: os.Getenv("COMSPEC"), argv: []string{"cmd.exe", "/d", "/c", "%JSMCP_HELPER%"}, env: env, dir: launch.cwd}
	}
	return program{path: "/bin/sh", argv: []string{"sh", "-c", launch.headersHelper}, env: env, dir: launch.cwd}
}

func (h *headersHelper) run() (http.Header, error) {
	process, err := startChild(h.program(), io.Discard)
	if err != nil {
		return nil, fmt.Errorf("could not start: %w", err)
	}
	defer process.stop(0)
	process.stdin.Close()
	var output []byte
	read := whenDone(func() {
		output, _ = io.ReadAll(io.LimitReader(process.stdout, megabyte))
		process.stdout.Close() // This ends one that prints for ever.
	})
	ctx, cancel := context.WithTimeout(h.ctx, helperTimeout)
	defer cancel()
	for _, step := range []<-chan struct{}{read, process.exited} {
		select {
		case <-step:
		case <-ctx.Done():
			return nil, fmt.Errorf("did not end within %v", helperTimeout)
		}
	}
	if !process.status.Success() {
		return nil, fmt.Errorf("failed (%v)", process.status)
	}
	fields, err := parseObject(output)
	if err != nil {
		return nil, errors.New("printed no JSON object")
	}
	headers := http.Header{}
	for _, f := range fields {
		value, ok := asString(f.value)
		if !ok {
			return nil, fmt.Errorf("printed no string for %q", shorten(f.key, 100))
		}
		headers.Set(f.key, value)
	}
	maskHeaders(h.secrets, headers)
	return headers, nil
}

// loginHold is how long a refusal stands unless the login changes. It ends,
// because servers also say 401 when they are out of order.
const loginHold = 5 * time.Minute

// A loginKeeper serves the requests of one remote.
type loginKeeper struct {
	*oauthAgent
	renewing sync.WaitGroup

	mu        sync.Mutex
	renewal   *renewal // the latest
	held      error    // the refusal that stands
	heldToken string
	heldSince time.Time
}

type renewal struct {
	stale string
	err   error // set before done closes
	done  chan struct{}
}

// token returns the access token, renewed first if it is about to expire. That
// is tried once: if it fails the token may work still, and a 401 tries again.
func (k *loginKeeper) token(ctx context.Context, mayRenew bool) string {
	login := k.store.load()
	if mayRenew && login.Tokens.nearExpiry() && k.canRenew(login) {
		k.renewShared(ctx, login.Tokens.Access, authChallenge{})
		login = k.store.load()
	}
	return login.Tokens.Access
}

// answer renews a refused token. A refresh cannot widen the scope.
func (k *loginKeeper) answer(ctx context.Context, token string, challenge authChallenge) error {
	if challenge.Status == http.StatusForbidden && !k.config.clientCredentials {
		return nil
	}
	return k.renewShared(ctx, token, challenge)
}

// renewShared starts a renewal or joins one. It goes on when ctx ends, as the
// answer may hold the only refresh token that is still valid.
func (k *loginKeeper) renewShared(ctx context.Context, stale string, challenge authChallenge) error {
	k.mu.Lock()
	r := k.renewal
	if r == nil || r.stale != stale || challenge.Status != 0 && isClosed(r.done) {
		r = &renewal{stale: stale, done: make(chan struct{})}
		k.renewing.Go(func() {
			defer close(r.done)
			r.err = k.renew(context.Background(), stale, challenge)
		})
		k.renewal = r
	}
	k.mu.Unlock()
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// refuse explains a challenge that no renewal mended, and leaves it for jsmcp
// auth to find. With hold, later requests get the same answer without being sent.
func (k *loginKeeper) refuse(token string, challenge authChallenge, failure error, hold bool) error {
	if _, refused := refusalCode(failure); failure != nil && !refused {
		return fmt.Errorf("getting a token failed: %w", failure)
	}
	var askedBefore bool
	login, _ := k.store.update(func(now *storedLogin) {
		if now.Tokens.Access != token && now.Tokens.Access != "" {
			hold = false // The user has just logged in.
			return
		}
		// Each scope gets one step-up, so that logins cannot go round in circles.
		askedBefore = challenge.Status == http.StatusForbidden && token != "" && scopeCovers(now.RequestedScope, challenge.Scope)
		if !askedBefore {
			now.Refusal = challenge.after(now.Refusal)
		}
	})

	reason, remedy := "the server wants a login", "run "+k.authCommand()
	switch {
	case failure != nil:
		reason = failure.Error()
	case challenge.Status == http.StatusForbidden:
		reason = "the server wants more scope than the login has (" + k.cite(challenge.Scope) + ")"
	case token != "":
		reason = "the server does not accept the login"
	}
	switch {
	case k.config.clientCredentials:
		remedy = "check oauth.clientId, oauth.clientSecret, oauth.scope and oauth.resource; to start afresh, run " + k.authCommand() + " --logout"
	case askedBefore:
		remedy = "asking again would change nothing, so check oauth.scope and the account's rights; to start afresh, run " + k.authCommand() + " --logout"
	}
	err := loginError{errors.New(reason + "; " + remedy)}
	if hold {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.held, k.heldToken, k.heldSince = err, login.Tokens.Access, time.Now()
	}
	return err
}

// heldBack returns the refusal that stands, if any. k may be nil.
func (k *loginKeeper) heldBack() error {
	if k == nil {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.held != nil && (time.Since(k.heldSince) > loginHold || k.store.load().Tokens.Access != k.heldToken) {
		k.held = nil
	}
	return k.held
}

// close gives a renewal under way a moment to save its outcome. k may be nil.
func (k *loginKeeper) close() {
	if k != nil {
		closedWithin(whenDone(func() {
			k.renewing.Wait()
			k.store.load() // The last chance for a login that could not be saved.
		}), 5*time.Second)
	}
}
