// jsmcp auth: listing, logging in and logging out, and the user's part in that.

package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"
)

func runAuth(ctx context.Context, o *options) error {
	if o.logout && o.operand == "" {
		return usageErrorf("--logout needs a server: jsmcp auth NAME --logout")
	}
	c, err := loadConfig(o.config)
	if err != nil {
		return err
	}
	if o.operand == "" {
		listLogins(c)
		return nil
	}
	server, err := c.server(o.operand)
	switch {
	case err != nil:
		return err
	case server.launch.transport == transportStdio:
		return fmt.Errorf(`%s is a local server, which has no login; give it credentials in its "env"`, server.name)
	case server.launch.broken != "":
		return fmt.Errorf("%s: %s", server.name, server.launch.broken)
	case server.launch.oauth == nil:
		return fmt.Errorf(`%s has OAuth off; remove its "oauth": false to log in`, server.name)
	}
	e := newAuthEndpoint(server, c)
	defer e.remote.close()
	if o.logout {
		err = logOut(e.remote.login.oauthAgent)
	} else {
		err = logIn(ctx, e, o.noBrowser)
	}
	if err != nil {
		return fmt.Errorf("%s: %s", server.name, inert(e.secrets.mask(err.Error())))
	}
	return nil
}

func newAuthEndpoint(server *serverConfig, c *config) *endpoint {
	secrets := &masker{}
	secrets.add(server.launch.secrets...)
	return &endpoint{name: server.name, launch: server.launch, limit: c.limits.message, secrets: secrets, remote: newRemote(server, secrets)}
}

func listLogins(c *config) {
	listed := false
	for _, server := range c.servers {
		if server.launch.transport == transportStdio || server.launch.oauth == nil {
			continue
		}
		e, title, status := newAuthEndpoint(server, c), server.name, "needs_auth"
		if o := e.remote.login; o.looksUsable(o.store.load()) {
			status = "authorized"
		}
		if server.description != "" {
			title += ": " + inert(oneLine(server.description))
		}
		fmt.Printf("- %s\n  status: %s; url: %s\n", title, status, inert(e.secrets.mask(server.launch.url)))
		listed = true
	}
	if !listed {
		fmt.Println("No remote server has OAuth on.")
	}
}

func logOut(o *oauthAgent) error {
	_, err := o.store.update(func(now *storedLogin) { *now = storedLogin{} })
	if err == nil {
		fmt.Printf("Logged out of %s.\n", o.server.name)
	}
	return err
}

func logIn(ctx context.Context, e *endpoint, noBrowser bool) error {
	o := e.remote.login.oauthAgent
	if helped, err := e.remote.helper.current(ctx); err != nil {
		return err
	} else if e.remote.hasOwnAuthorization(helped) {
		return errors.New(`its Authorization header is sent in place of any login; to log in, remove that from "headers" or "headersHelper"`)
	}
	if _, err := o.store.read(); err != nil {
		return err
	}
	if o.config.clientCredentials {
		return logInAsClient(ctx, e)
	}

	// Connecting tests the token, refreshes it if need be, and stores the challenge.
	failure := tryConnecting(ctx, e)
	login := o.store.load()
	scopeWasWidened := !scopeCovers(cmp.Or(login.RequestedScope, login.Tokens.Scope, o.config.scope), o.config.scope)
	switch refused := login.Refusal.Status != 0; {
	case failure == nil && o.looksUsable(login) && !refused && !scopeWasWidened:
		fmt.Printf("%s is already authorized.\n", e.name)
		return nil
	case failure != nil && login.Tokens.Access != "" && !refused:
		return failure // A new login would not help.
	}

	// A server may want a token only for its tool calls, so its metadata decides.
	d, err := o.discover(ctx, login, login.Refusal)
	switch mayBeOpen := login.Refusal.Status == 0 && login.Tokens.Access == "" && (err != nil || d.guessed); {
	case mayBeOpen && failure != nil:
		return failure
	case err != nil:
		return err
	case mayBeOpen:
		fmt.Printf("%s works without a login, and offers none.\n", e.name)
		return nil
	}
	if err := logInAsUser(ctx, o, login, d, noBrowser); err != nil {
		return err
	}
	fmt.Printf("%s is authorized.\n", e.name)
	return nil
}

// logInAsClient only tests the credentials, as any command gets such a token by itself.
func logInAsClient(ctx context.Context, e *endpoint) error {
	k, err := e.remote.login, tryConnecting(ctx, e)
	if err == nil && k.store.load().Tokens.Access == "" {
		err = k.renewShared(ctx, "", authChallenge{})
	}
	if err == nil {
		fmt.Printf("%s is authorized.\n", e.name)
	}
	return err
}

func tryConnecting(ctx context.Context, e *endpoint) error {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New("it did not answer within a minute"))
	defer cancel()
	d := &dialer{endpoint: e, discard: (*connection).close}
	c, err := d.dial(ctx, nil)
	if err == nil {
		c.close()
	}
	return err
}

const (
	defaultCallbackPort = 41527
	loginPatience       = 15 * time.Minute
)

func logInAsUser(ctx context.Context, o *oauthAgent, earlier storedLogin, d oauthDiscovery, noBrowser bool) error {
	if o.config.loginFault != "" {
		return errors.New(o.config.loginFault)
	}
	redirectURL, setting := o.config.redirectURL, "give oauth.redirectUri another port"
	if redirectURL == "" {
		redirectURL, setting = fmt.Sprintf("http://127.0.0.1:%d/callback", cmp.Or(o.config.callbackPort, defaultCallbackPort)), "set oauth.callbackPort"
	}
	redirect, _ := url.Parse(redirectURL) // The config's reader has checked it.
	listeners, err := listenForCallback(redirect)
	if err != nil {
		return fmt.Errorf("cannot take the callback: %w; end any program that has the port, perhaps another jsmcp auth, or %s", err, setting)
	}
	for _, listener := range listeners {
		defer listener.Close()
	}
	attempt, err := o.beginLogin(ctx, earlier, d, redirectURL)
	if err != nil {
		return err
	}

	answers := make(chan url.Values, 1) // Only the first counts.
	offer := func(answer url.Values) {
		select {
		case answers <- answer:
		default:
		}
	}
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: callbackPage(cmp.Or(redirect.Path, "/"), attempt, offer)}
	for _, listener := range listeners {
		go server.Serve(listener)
	}
	defer func() {
		ctx, cancel := context.WithTimeout(ctx, time.Second) // Time for the page to go out.
		defer cancel()
		server.Shutdown(ctx)
	}()

	invitation := "Open this URL to log in to " + o.server.name
	if !noBrowser && openBrowser(attempt.url) {
		invitation = "Your browser is opening this URL to log in to " + o.server.name
	}
	fmt.Printf("%s:\n\n%s\n\nWaiting for the callback. If the browser cannot reach %s, paste the URL it ends on here.\n", invitation, inert(attempt.url), redirect.Host)
	if o.isPreregistered() { // That refusal is shown in the browser, and never comes back.
		fmt.Println("If the page refuses the redirect URI, set oauth.redirectUri to the one that the client was registered with.")
	}
	go readPasted(attempt, offer)

	select {
	case answer := <-answers:
		return attempt.finish(ctx, answer)
	case <-time.After(loginPatience):
		return fmt.Errorf("no answer came within %v; to try again, run %s", loginPatience, o.authCommand())
	case <-ctx.Done():
		return errors.New("the login was interrupted")
	}
}

// listenForCallback takes both addresses of localhost, as a browser may choose either.
func listenForCallback(redirect *url.URL) ([]net.Listener, error) {
	hosts := []string{redirect.Hostname()}
	if strings.EqualFold(hosts[0], "localhost") {
		hosts = []string{"127.0.0.1", "::1"}
	}
	var listeners []net.Listener
	for _, host := range hosts {
		if listener, err := net.Listen("tcp", net.JoinHostPort(host, cmp.Or(redirect.Port(), "80"))); err == nil {
			listeners = append(listeners, listener)
		} else if listeners == nil { // IPv6 may be off.
			return nil, err
		}
	}
	return listeners, nil
}

const foreignAnswer = "that answer's state is not this login's, so it was ignored; use the URL that jsmcp auth printed last"

// callbackPage goes on waiting after a foreign answer, or any web page could end a login.
func callbackPage(path string, attempt *loginAttempt, offer func(url.Values)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet || r.URL.Path != path {
			http.NotFound(w, r)
		} else if answer := r.URL.Query(); attempt.owns(answer) {
			fmt.Fprintln(w, "jsmcp has the answer. Close this tab, and see your terminal for the outcome.")
			offer(answer)
		} else {
			logf("%s", foreignAnswer)
			http.Error(w, foreignAnswer, http.StatusBadRequest)
		}
	}
}

func readPasted(attempt *loginAttempt, offer func(url.Values)) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		text := strings.Trim(lines.Text(), " \t\"'")
		if text == "" {
			continue
		}
		if answer, err := pastedAnswer(attempt, text); err != nil {
			logf("%v", err)
		} else {
			offer(answer)
		}
	}
}

// pastedAnswer takes a callback URL, its query, or a bare code.
func pastedAnswer(attempt *loginAttempt, text string) (url.Values, error) {
	text, _, _ = strings.Cut(text, "#")
	answer, _ := url.ParseQuery(text[strings.Index(text, "?")+1:])
	switch isQuery := answer.Has("code") || answer.Has("error") || answer.Has("state"); {
	case isQuery && !attempt.owns(answer):
		return nil, errors.New(foreignAnswer)
	case isQuery && !answer.Has("code_challenge"):
		return answer, nil
	case isQuery || strings.Contains(text, "://"):
		return nil, errors.New("that URL holds no answer; log in with the browser, and paste the URL it ends on")
	case attempt.next.Discovery.Server.PromisesIss:
		return nil, errors.New("a bare code does not show who issued it; paste the whole URL that the browser ends on")
	}
	// Copied from an address bar, it is still escaped.
	code, _ := url.PathUnescape(text)
	return url.Values{"code": {cmp.Or(code, text)}}, nil
}

// openBrowser takes a URL that beginLogin has checked, and uses no shell. It
// does without startChild, whose children end with jsmcp.
func openBrowser(address string) (opened bool) {
	graphical := os.Getenv("SSH_CONNECTION") == ""
	var opener *exec.Cmd
	switch runtime.GOOS {
	case "darwin":
		opener = exec.Command("open", address)
	case "windows":
		opener = exec.Command("rundll32", "url.dll,FileProtocolHandler", address)
	default:
		opener, graphical = exec.Command("xdg-open", address), os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") != ""
	}
	return graphical && opener.Start() == nil
}
