// OAuth: finding the authorization server, logging in, and renewing tokens. Nothing here prompts.

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An oauthAgent is the OAuth client of one server.
type oauthAgent struct {
	server  *serverConfig
	config  *oauthConfig
	secrets *masker
	client  *http.Client
	store   loginStore
}

func newOAuthAgent(server *serverConfig, secrets *masker, client *http.Client) *oauthAgent {
	secrets.add(server.launch.oauth.clientSecret)
	return &oauthAgent{server, server.launch.oauth, secrets, client, loginStore{server: server, secrets: secrets}}
}

// An oauthRefusal is an authorization server's no, as opposed to its being out of order.
type oauthRefusal struct{ code, text string }

func (e oauthRefusal) Error() string { return e.text }

func refusalCode(err error) (code string, refused bool) {
	refusal, refused := errors.AsType[oauthRefusal](err)
	return refusal.code, refused
}

// renew replaces the stale access token, unless another process has done so.
// If it returns no error and the token is still the same, only a login can help.
func (o *oauthAgent) renew(ctx context.Context, stale string, challenge authChallenge) error {
	// Some servers revoke a login when they see a refresh token twice.
	unlock, lockErr := lock(o.store.id())
	defer unlock()
	login, err := o.store.read()
	if login.Tokens.Access != stale || !o.canRenew(login) {
		return err
	}
	// A refresh token is not spent if its successor could not be saved.
	if err = cmp.Or(err, lockErr, o.store.checkRoom()); err != nil && !o.config.clientCredentials {
		return fmt.Errorf("cannot refresh the login: %w", err)
	}

	d := login.Discovery
	if challenge.Status != 0 || d.Server.TokenURL == "" {
		// A refusal may mean that the server has moved to another issuer.
		switch found, err := o.discover(ctx, login, challenge); {
		case d.Server.TokenURL != "" && (err != nil || found.guessed): // What worked before may work still.
		case err != nil:
			return err
		case found.movedFrom(d):
			return oauthRefusal{text: o.movedText(d, found)}
		default:
			d = found
		}
	}
	tokens, refusal := o.regrant(ctx, d, login, challenge)
	_, err = o.store.update(func(now *storedLogin) {
		if now.Tokens.Access != stale {
			return // The user logged in or out meanwhile.
		}
		switch code, _ := refusalCode(refusal); {
		case refusal == nil:
			now.Tokens, now.Discovery = tokens, d
			if now.Refusal.Status == http.StatusUnauthorized {
				now.Refusal = authChallenge{}
			}
		case code == "invalid_grant":
			now.Tokens = oauthTokens{}
		case code == "invalid_client" && now.Client.ID != "":
			now.Tokens, now.Client = oauthTokens{}, oauthClient{}
		}
	})
	if err != nil {
		logf("[%s] %v", o.server.name, err)
	}
	return refusal
}

func (o *oauthAgent) canRenew(login storedLogin) bool {
	return login.Tokens.Refresh != "" || o.config.clientCredentials
}

func (o *oauthAgent) movedText(from, to oauthDiscovery) string {
	return fmt.Sprintf("the server's authorization server has changed from %s to %s", o.cite(from.Issuer), o.cite(to.Issuer))
}

// regrant gets tokens without the user.
func (o *oauthAgent) regrant(ctx context.Context, d oauthDiscovery, login storedLogin, challenge authChallenge) (oauthTokens, error) {
	client, form := o.clientOf(login), url.Values{"resource": o.resourceOf(d)}
	if o.config.clientCredentials {
		form.Set("grant_type", "client_credentials")
		if scope := cmp.Or(o.config.scope, scopeUnion(login.Tokens.Scope, challenge.Scope), scopeUnion(d.Resource.Scopes...)); scope != "" {
			form.Set("scope", scope)
		}
		return o.requestTokens(ctx, d, client, form)
	}
	form.Set("grant_type", "refresh_token")
	form.Set("refresh_token", login.Tokens.Refresh)
	tokens, err := o.requestTokens(ctx, d, client, form)
	if code, refused := refusalCode(err); refused && !o.config.omitsResource && code != "invalid_grant" && code != "invalid_client" {
		// Some servers take a resource with the code, and refuse it here.
		form.Del("resource")
		tokens, err = o.requestTokens(ctx, d, client, form)
	}
	tokens.Refresh, tokens.Scope = cmp.Or(tokens.Refresh, login.Tokens.Refresh), cmp.Or(tokens.Scope, login.Tokens.Scope)
	return tokens, err
}

// clientOf returns the client that a login's tokens were issued to.
func (o *oauthAgent) clientOf(login storedLogin) oauthClient {
	if login.Client.ID == "" || o.isPreregistered() {
		return oauthClient{ID: o.config.clientID, Secret: o.config.clientSecret}
	}
	return login.Client
}

// isPreregistered reports whether the configured client belongs to one issuer,
// as the URL of a client metadata document does not.
func (o *oauthAgent) isPreregistered() bool {
	return o.config.clientID != "" && (o.config.clientSecret != "" || !strings.HasPrefix(o.config.clientID, "https://"))
}

// resourceOf gives the values of the resource parameter: one, or none.
func (o *oauthAgent) resourceOf(d oauthDiscovery) []string {
	if o.config.omitsResource {
		return nil
	}
	return []string{cmp.Or(o.config.resource, d.Resource.Resource, displayURL(o.server.launch.url))}
}

func (o *oauthAgent) requestTokens(ctx context.Context, d oauthDiscovery, client oauthClient, form url.Values) (oauthTokens, error) {
	o.secrets.add(client.Secret, form.Get("refresh_token"), form.Get("code"), form.Get("code_verifier"))
	issued := time.Now()
	reply, err := o.postAsClient(ctx, d.Server, client, form)
	if err != nil {
		return oauthTokens{}, err
	}
	body := reply.body
	tokens := oauthTokens{Access: body.text("access_token"), Type: "Bearer", Refresh: body.text("refresh_token"), Scope: body.text("scope"), IssuedAt: issued.UnixMilli()}
	o.secrets.add(tokens.Access, tokens.Refresh)
	if tokens.Access == "" {
		return oauthTokens{}, o.refusalIn(reply, "gave no token")
	}
	if seconds, _ := strconv.ParseFloat(strings.Trim(string(body.get("expires_in")), `"`), 64); seconds > 0 && seconds < 1e12 {
		tokens.Lifetime = seconds
	}
	return tokens, nil
}

func (o *oauthAgent) postAsClient(ctx context.Context, server issuerMetadata, client oauthClient, form url.Values) (oauthReply, error) {
	post := func(basic string) (oauthReply, error) {
		header := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
		if basic = base64.StdEncoding.EncodeToString([]byte(basic)); basic != "" {
			o.secrets.add(basic)
			header.Set("Authorization", "Basic "+basic)
		}
		return o.fetch(ctx, http.MethodPost, server.TokenURL, header, form.Encode())
	}
	switch method := cmp.Or(client.AuthMethod, server.firstAuthMethod("client_secret_basic", "client_secret_post", "none")); {
	case client.Secret == "" || method == "none":
		form.Set("client_id", client.ID)
		reply, err := post("")
		if err != nil || client.Secret == "" || reply.status == http.StatusOK || reply.body.text("error") == "invalid_grant" {
			return reply, err
		}
		fallthrough // Figma registers a client that needs no secret, gives it one, and then wants it.
	case method == "client_secret_post":
		form.Set("client_id", client.ID)
		form.Set("client_secret", client.Secret)
		return post("")
	}
	escaped, plain := url.QueryEscape(client.ID)+":"+url.QueryEscape(client.Secret), client.ID+":"+client.Secret
	reply, err := post(escaped)
	if escaped != plain && reply.body.text("error") == "invalid_client" {
		return post(plain) // Many servers do not undo the escaping that the standard asks for.
	}
	return reply, err
}

// authCommand is the command line that logs in to this server.
func (o *oauthAgent) authCommand() string {
	if o.config.adoptsUnbound {
		return "jsmcp auth " + o.server.name
	}
	return "jsmcp auth " + o.server.name + " --config FILE"
}

type oauthReply struct {
	status int
	body   object // nil if it is no JSON object
}

func (o *oauthAgent) refusalIn(reply oauthReply, what string) error {
	code := reply.body.text("error")
	reason := cmp.Or(strings.TrimSpace(code+" "+reply.body.text("error_description")), http.StatusText(reply.status))
	return oauthRefusal{code, fmt.Sprintf("the authorization server %s (status %d, %s)", what, reply.status, o.cite(reason))}
}

// cite makes a server's words fit for a message.
func (o *oauthAgent) cite(text string) string {
	return strconv.Quote(shorten(o.secrets.mask(text), 300))
}

// fetch makes one short request. A server that is out of order is an error.
func (o *oauthAgent) fetch(ctx context.Context, method, address string, header http.Header, body string) (oauthReply, error) {
	ctx, cancel := context.WithTimeout(ctx, oauthTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(body))
	if err != nil {
		return oauthReply{}, fmt.Errorf("the server's OAuth metadata holds an invalid URL, %s; tell its operator", o.cite(address))
	}
	server, _ := url.Parse(o.server.launch.url)
	atServer := server != nil && webOrigin(server) == webOrigin(req.URL)
	if !atServer || method != http.MethodGet {
		if err := o.checkSecure(req.URL); err != nil {
			return oauthReply{}, err
		}
	}
	req.Header.Set("Accept", "application/json")
	addMissingHeaders(req, header)
	if atServer {
		addMissingHeaders(req, o.server.launch.headers) // A gateway in front of the server may want them.
	}
	resp, err := sendHTTP(o.client, req)
	if err != nil {
		return oauthReply{}, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(io.LimitReader(resp.Body, megabyte))
	switch {
	case err != nil:
		return oauthReply{}, fmt.Errorf("the answer from %s broke off: %w", displayURL(address), err)
	case resp.StatusCode >= 500 || resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == http.StatusRequestTimeout:
		return oauthReply{}, fmt.Errorf("%s answered with status %d", displayURL(address), resp.StatusCode)
	}
	return oauthReply{resp.StatusCode, asObject(text)}, nil
}

// checkSecure lets through https, and http on loopback.
func (o *oauthAgent) checkSecure(u *url.URL) error {
	if u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && isLoopbackName(u.Hostname()) {
		return nil
	}
	return fmt.Errorf("the OAuth endpoint %s is neither https nor http on loopback; tell the server's operator", o.cite(displayURL(u.String())))
}

// discover starts from the last challenge's resource_metadata, else from where
// the login found it, else from the well-known places.
func (o *oauthAgent) discover(ctx context.Context, login storedLogin, challenge authChallenge) (d oauthDiscovery, err error) {
	server, err := url.Parse(o.server.launch.url)
	if err != nil {
		return d, errors.New("the server's url is invalid; mend it in the config")
	}
	origin := server.Scheme + "://" + server.Host
	wellKnown := origin + "/.well-known/oauth-protected-resource"
	places := []string{cmp.Or(challenge.MetadataURL, login.Discovery.MetadataURL), wellKnown + strings.TrimSuffix(server.EscapedPath(), "/"), wellKnown}
	var outage error
	d.MetadataURL, outage = o.fetchMetadata(ctx, "resource", &d.Resource, places...)
	if named := d.Resource.Resource; named != "" && named != o.config.resource && !resourceCovers(named, o.server.launch.url) {
		return d, fmt.Errorf("the server's metadata is for another resource, %s; if that is the server you mean, make it the url in the config, or set oauth.resource to it", o.cite(named))
	}

	const hint = "set oauth.authServerMetadataUrl to the metadata of the authorization server you trust"
	d.Issuer = origin // Where servers of 2025-03-26 have it.
	if issuers := d.Resource.Issuers; len(issuers) > 0 {
		d.Issuer = issuers[max(0, slices.Index(issuers, login.Discovery.Issuer))]
	}
	if places = issuerMetadataURLs(d.Issuer); o.config.metadataURL != "" {
		places = []string{o.config.metadataURL}
	}
	found, err := o.fetchMetadata(ctx, "issuer", &d.Server, places...)
	wasNamed := len(d.Resource.Issuers) > 0 || o.config.metadataURL != ""
	switch {
	// Some gateways answer 5xx for a path that they lack, so the origin's own metadata
	// will do, unless an earlier login shows that there is more to find.
	case outage != nil && !wasNamed && (found == "" || login.Discovery.Resource.Resource != "" || d.movedFrom(login.Discovery)):
		return d, fmt.Errorf("%w; if that lasts, %s", outage, hint)
	case err != nil:
		return d, err
	case found == "" && wasNamed:
		return d, fmt.Errorf("found no authorization server metadata at %s; %s", displayURL(places[0]), hint)
	case found == "":
		d.guessed = true
		d.Server = issuerMetadata{Issuer: origin, AuthorizeURL: origin + "/authorize", TokenURL: origin + "/token", RegisterURL: origin + "/register"}
	case o.config.metadataURL != "":
		d.Issuer = d.Server.Issuer
	case !areOneIssuer(d.Issuer, d.Server.Issuer):
		return d, fmt.Errorf("the metadata of issuer %s names another issuer, %s; if you trust both, set oauth.authServerMetadataUrl to %s", o.cite(d.Issuer), o.cite(d.Server.Issuer), o.cite(found))
	}
	return d, nil
}

// areOneIssuer allows a final slash (Google), and a tenant's path that only one side
// gives (Atlassian). Two paths side by side may be two tenants.
func areOneIssuer(named, own string) bool {
	isPlain := func(issuer string) bool {
		u, err := url.Parse(issuer)
		return err == nil && u.User == nil && u.RawQuery+u.Fragment == "" && !strings.Contains(u.Path, "..")
	}
	return named == own || isPlain(named) && isPlain(own) && (resourceCovers(named, own) || resourceCovers(own, named))
}

func issuerMetadataURLs(issuer string) []string {
	u, err := url.Parse(issuer)
	if err != nil {
		return []string{issuer} // Fetching it gives the error.
	}
	const oauth, openID = "/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"
	origin, path := u.Scheme+"://"+u.Host, strings.TrimSuffix(u.EscapedPath(), "/")
	return []string{origin + oauth + path, origin + openID + path, origin + path + openID, origin + path + oauth} // The last is Okta's.
}

// fetchMetadata decodes the first document that has the key, and returns where
// it was. That is "", with no error, only if each place surely has none.
func (o *oauthAgent) fetchMetadata(ctx context.Context, key string, into any, places ...string) (found string, err error) {
	for i, place := range places {
		if place == "" || slices.Contains(places[:i], place) {
			continue
		}
		reply, failure := o.fetch(ctx, http.MethodGet, place, nil, "")
		if failure == nil && reply.status == http.StatusOK && reply.body.text(key) != "" {
			reply.body.decode(into) // A field of the wrong type counts as absent.
			return place, nil
		}
		err = cmp.Or(err, failure)
	}
	return "", err
}

// A loginAttempt lasts from the authorization request to its answer. It stores
// nothing until it succeeds, so the earlier login works on meanwhile.
type loginAttempt struct {
	agent    *oauthAgent
	next     storedLogin // all but the tokens
	state    string
	verifier string
	url      string // for the browser
}

func (o *oauthAgent) beginLogin(ctx context.Context, earlier storedLogin, d oauthDiscovery, redirectURL string) (*loginAttempt, error) {
	if d.movedFrom(earlier.Discovery) {
		if o.isPreregistered() {
			return nil, fmt.Errorf("%s, and oauth.clientId belongs to the first; configure a client of the second, or, if this one is valid there, first run %s --logout",
				o.movedText(earlier.Discovery, d), o.authCommand())
		}
		earlier = storedLogin{Refusal: earlier.Refusal}
	}
	switch methods := d.Server.ChallengeMethods; {
	case d.guessed || slices.Contains(methods, "S256"):
	case methods == nil && o.config.clientID != "": // Entra takes S256, and does not say so.
	case methods == nil:
		return nil, fmt.Errorf("the authorization server does not say that it checks PKCE, without which a login is unsafe; put a token in the server's headers, or, if it does check, %s", registerByHand(redirectURL))
	default:
		return nil, errors.New("the authorization server does not offer PKCE with S256, without which a login is unsafe; tell its operator, or put a token in the server's headers")
	}
	page, err := url.Parse(d.Server.AuthorizeURL)
	if err != nil {
		page = &url.URL{}
	}
	if err := o.checkSecure(page); err != nil {
		return nil, err
	}

	a := &loginAttempt{agent: o, state: rand.Text(), verifier: rand.Text() + rand.Text()}
	a.next = storedLogin{RedirectURL: redirectURL, Discovery: d, RequestedScope: o.scopeFor(earlier, d)}
	if a.next.Client, err = o.registration(ctx, earlier, a.next); err != nil {
		return nil, err
	}
	digest := sha256.Sum256([]byte(a.verifier))
	query := page.Query()
	query.Set("response_type", "code")
	query.Set("client_id", o.clientOf(a.next).ID)
	query.Set("redirect_uri", redirectURL)
	query.Set("state", a.state)
	query.Set("code_challenge", base64.RawURLEncoding.EncodeToString(digest[:]))
	query.Set("code_challenge_method", "S256")
	query["resource"] = o.resourceOf(d)
	if scope := a.next.RequestedScope; scope != "" {
		query.Set("scope", scope)
	}
	if scopeCovers(a.next.RequestedScope, "offline_access") {
		query.Set("prompt", "consent") // OpenID Connect ignores offline_access without it.
	}
	for _, param := range slices.Concat(providerParams[strings.ToLower(page.Hostname())], o.config.params) {
		if query.Set(param.name, param.value); param.removes {
			query.Del(param.name)
		}
	}
	page.RawQuery = query.Encode()
	a.url = page.String()
	return a, nil
}

// providerParams are what a login that lasts needs, by the host of the login page.
var providerParams = map[string][]loginParam{
	"accounts.google.com":       {{name: "access_type", value: "offline"}, {name: "prompt", value: "consent"}},
	"www.dropbox.com":           {{name: "token_access_type", value: "offline"}},
	"login.microsoftonline.com": {{name: "prompt", removes: true}}, // Many tenants let only an administrator consent.
}

func registerByHand(redirectURL string) string {
	return "register a client there with the redirect URI " + redirectURL + ", and set oauth.clientId (and oauth.clientSecret, if you get one)"
}

func (o *oauthAgent) scopeFor(earlier storedLogin, d oauthDiscovery) string {
	before, challenged := cmp.Or(earlier.RequestedScope, earlier.Tokens.Scope), earlier.Refusal.Scope
	if o.config.scope != "" {
		if earlier.Refusal.Status == http.StatusForbidden {
			return scopeUnion(o.config.scope, before, challenged)
		}
		return scopeUnion(o.config.scope)
	}
	scope := scopeUnion(before, cmp.Or(challenged, scopeUnion(d.Resource.Scopes...)))
	// By itself it would replace the server's default scope.
	if scope != "" && slices.Contains(d.Server.Scopes, "offline_access") {
		return scopeUnion(scope, "offline_access")
	}
	return scope
}

// registration returns the dynamic registration for the next login, or none
// if the configured client serves.
func (o *oauthAgent) registration(ctx context.Context, earlier, next storedLogin) (oauthClient, error) {
	server, client := next.Discovery.Server, earlier.Client
	if o.isPreregistered() || o.config.clientID != "" && (server.TakesDocuments || server.RegisterURL == "") {
		return oauthClient{}, nil
	}
	expired := client.SecretExpiry != 0 && client.SecretExpiry < time.Now().Unix()
	tooNarrow := client.Scope != "" && !scopeCovers(client.Scope, next.RequestedScope)
	if client.ID != "" && earlier.Discovery.Issuer != "" && earlier.RedirectURL == next.RedirectURL && !expired && !tooNarrow {
		return client, nil
	}

	byHand := registerByHand(next.RedirectURL)
	if server.RegisterURL == "" {
		return oauthClient{}, fmt.Errorf("the authorization server does not register clients by itself; %s", byHand)
	}
	request := objectOf(oauthClient{
		RedirectURLs: []string{next.RedirectURL},
		Scope:        next.RequestedScope,
		AuthMethod:   server.firstAuthMethod("none", "client_secret_basic", "client_secret_post"),
	})
	request = append(request,
		field{"client_name", quote(cmp.Or(o.config.clientName, "jsmcp"))},
		field{"application_type", quote("native")},
		field{"grant_types", encode([]string{"authorization_code", "refresh_token"})},
		field{"response_types", encode([]string{"code"})})
	reply, err := o.fetch(ctx, http.MethodPost, server.RegisterURL, http.Header{"Content-Type": {"application/json"}}, string(request.json()))
	client = oauthClient{}
	if reply.body.decode(&client); err == nil && client.ID == "" {
		err = o.refusalIn(reply, "refused to register jsmcp")
		// Figma registers only the clients that it has approved.
		byHand += ", or " + cmp.Or(remedyFor(err), "set oauth.clientName to a name that it has approved for you")
	}
	if err != nil {
		return oauthClient{}, fmt.Errorf("%w; %s", err, byHand)
	}
	return client, nil
}

// owns reports whether a callback answers this attempt.
func (a *loginAttempt) owns(callback url.Values) bool {
	return subtle.ConstantTimeCompare([]byte(callback.Get("state")), []byte(a.state)) == 1
}

// finish checks a callback that the attempt owns, and redeems its code.
func (a *loginAttempt) finish(ctx context.Context, callback url.Values) error {
	o, d := a.agent, a.next.Discovery
	switch {
	case (callback.Has("iss") || d.Server.PromisesIss) && !slices.Equal(callback["iss"], []string{d.Server.Issuer}):
		return fmt.Errorf("the answer's iss is missing or is not %s, so it may come from another authorization server and was not used; tell the server's operator", o.cite(d.Server.Issuer))
	case callback.Has("error") || callback.Get("code") == "":
		reason := strings.TrimSpace(callback.Get("error") + " " + callback.Get("error_description"))
		return o.withNextStep(oauthRefusal{text: fmt.Sprintf("the login was not granted (%s)", o.cite(cmp.Or(reason, "no code")))})
	}
	tokens, err := o.requestTokens(ctx, d, o.clientOf(a.next), url.Values{
		"grant_type":    {"authorization_code"},
		"code":          {callback.Get("code")},
		"code_verifier": {a.verifier},
		"redirect_uri":  {a.next.RedirectURL},
		"resource":      o.resourceOf(d),
	})
	if code, _ := refusalCode(err); code == "invalid_client" {
		if o.isPreregistered() {
			return fmt.Errorf("%w; check oauth.clientId and oauth.clientSecret", err)
		}
		o.store.update(func(now *storedLogin) {
			if now.Client.ID == a.next.Client.ID {
				now.Tokens, now.Client = oauthTokens{}, oauthClient{}
			}
		})
	}
	if err != nil {
		return o.withNextStep(err)
	}
	if tokens.Refresh == "" && tokens.Lifetime > 0 {
		logf("[%s] there is no refresh token, so this login ends in %.0f minutes; if the provider gives one on request, ask in oauth.scope or oauth.authorizationParams", o.server.name, tokens.Lifetime/60)
	}
	a.next.Tokens = tokens
	_, err = o.store.update(func(now *storedLogin) { *now = a.next })
	return err
}

func (o *oauthAgent) withNextStep(err error) error {
	if remedy := remedyFor(err); remedy != "" {
		return fmt.Errorf("%w; run %s again after you %s", err, o.authCommand(), remedy)
	}
	return fmt.Errorf("%w; to try again, run %s", err, o.authCommand())
}

// remedyFor names the setting that answers a refusal, or is "". It goes by words,
// as many providers give the cause only in the description.
func remedyFor(err error) string {
	refusal, _ := errors.AsType[oauthRefusal](err)
	for _, known := range []struct{ words, remedy string }{
		{"invalid_target invalid_resource", resourceRemedy},
		{"redirect", "set oauth.redirectUri to a URI that it takes"},
		{"scope", "set oauth.scope to the scopes that it grants"},
		{"consent_required prompt", `set oauth.authorizationParams to {"prompt": null}`},
		{"access_denied invalid_grant", ""}, // These often speak of the "resource owner".
		{"resource audience", resourceRemedy},
		{"unauthorized_client secret", "set oauth.clientId and oauth.clientSecret to those of a client that it knows"},
	} {
		if slices.ContainsFunc(strings.Fields(known.words), func(word string) bool { return strings.Contains(strings.ToLower(refusal.text), word) }) {
			return known.remedy
		}
	}
	return ""
}

const resourceRemedy = "set oauth.resource to the API's own identifier, or to false"

// looksUsable judges a login without asking the server.
func (o *oauthAgent) looksUsable(login storedLogin) bool {
	return login.Tokens.Access != "" && login.Refusal.Status != http.StatusUnauthorized && (!login.Tokens.nearExpiry() || o.canRenew(login))
}
