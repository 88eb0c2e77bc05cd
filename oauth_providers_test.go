// Logging in at providers that stray from the standards, and what stays refused.

package main

import (
	"encoding/json"
	"net"
	"net/http"
	"strings"
	"testing"
)

// nameIssuer has the server name one issuer, whose metadata is at one path and names another.
func (s *guardedSite) nameIssuer(named, at, own string) {
	const usual = "/.well-known/oauth-authorization-server"
	s.metadata = J{"issuer": own, "authorization_response_iss_parameter_supported": true}
	s.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		switch r.URL.Path {
		case "/about":
			replyAsSite(w, 200, J{"resource": s.mcp.URL, "authorization_servers": []string{named}})
			return true
		case at:
			r.URL.Path = usual
		case usual:
			r.URL.Path = "/nothing"
		}
		return false
	}
}

func (h *home) wantLoginLasts(s *guardedSite) {
	h.t.Helper()
	host := h.connect()
	host.wantSiteWorks()
	s.expireTokens()
	host.wantSiteWorks()
	s.wantCount("refresh_token", 1)
}

func TestAnIssuerMayBeNamedByANearbyPath(t *testing.T) {
	t.Parallel()
	const oauth = "/.well-known/oauth-authorization-server"
	for _, c := range []struct{ named, at, own string }{
		{"/", oauth, ""},
		{"", oauth, "/"},
		{"/a", oauth + "/a", ""},
		{"/a/", "/a" + oauth, "/a/b"},
	} {
		t.Run(c.named+" as "+c.own, func(t *testing.T) {
			t.Parallel()
			s := newGuardedSite(t)
			named, own := s.issuer.URL+c.named, s.issuer.URL+c.own
			s.nameIssuer(named, c.at, own)
			h := homeWith(t, s.config(nil))
			l := h.beginLogin()
			l.paste(l.consent("iss", named))
			l.wantExit(1, "another authorization server")
			s.wantCount("/token", 0)
			l = h.beginLogin()
			l.paste(l.consent("iss", own))
			l.wantExit(0)
			h.wantLoginLasts(s)
		})
	}
}

func TestAnIssuerElsewhereIsRefused(t *testing.T) {
	t.Parallel()
	for _, own := range []string{"http://HOST/b", "http://HOST/ab", "http://HOST/A", "http://HOST/a/../b", "http://HOST/a/%2e%2e/b", "http://HOST/a?tenant=b",
		"http://HOST/a#b", "http://b@HOST/a", "https://HOST/a", "http://OTHER/a", "http://OTHER", "/a"} {
		s := newGuardedSite(t)
		own = strings.NewReplacer("HOST", s.issuer.Listener.Addr().String(), "OTHER", s.mcp.Listener.Addr().String()).Replace(own)
		const at = "/a/.well-known/openid-configuration"
		s.nameIssuer(s.issuer.URL+"/a", at, own)
		homeWith(t, s.config(nil)).wantAuth(1, `set oauth.authServerMetadataUrl to "`+s.issuer.URL+at, "site")
		s.wantCount("/register", 0)
	}
}

func TestAConfiguredClientNeedsNoWordOfPKCE(t *testing.T) {
	t.Parallel()
	s := newGuardedSite(t)
	client := J{"oauth.clientId": "fixed", "oauth.clientSecret": "fixed secret:/+"}
	s.metadata = J{"code_challenge_methods_supported": nil}
	homeWith(t, s.config(nil)).wantAuth(1, "set oauth.clientId", "site")
	s.user(client).wantLoginLasts(s) // The site checks the verifier.
	for _, methods := range [][]string{{"plain"}, {}} {
		s.set(func() { s.metadata = J{"code_challenge_methods_supported": methods} })
		homeWith(t, s.config(client)).wantAuth(1, "does not offer PKCE", "site")
	}
}

func TestAuthorizationParams(t *testing.T) {
	t.Parallel()
	s := newGuardedSite(t)
	params := J{"access_type": "offline", "hint": "a&state=b", "max_age": 0, "prompt": nil,
		"state": "fixed", "code_challenge": nil, "code_challenge_method": "plain", "client_id": nil, "redirect_uri": s.mcp.URL, "response_type": "token"}
	l := homeWith(t, s.config(J{"oauth.scope": "offline_access", "oauth.authorizationParams": params})).beginLogin()
	query := l.url.Query()
	for name, want := range map[string]string{"access_type": "offline", "hint": "a&state=b", "max_age": "0", "code_challenge_method": "S256", "response_type": "code"} {
		wantEqual(t, name, query[name], []string{want})
	}
	wantEqual(t, "has prompt, or that state", query.Has("prompt") || query.Get("state") == "fixed", false)
	visitOnce(t, l.consent())
	l.wantExit(0)
	wantContains(t, problemsIn("c.yaml", "servers: {s: {url: 'http://h', oauth: {authorizationParams: {state: null}}}}"), "warning", "is ignored")
}

// The URL is only printed: nothing goes to these hosts.
func TestKnownProvidersNeedNoParams(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		host   string
		params J
		want   string
	}{
		{"accounts.google.com", nil, "offline consent"},
		{"accounts.google.com", J{"access_type": nil, "prompt": "login"}, " login"},
		{"accounts.google.com.example", nil, " consent"},
		{"login.microsoftonline.com", nil, " "},
	} {
		s := newGuardedSite(t)
		s.metadata = J{"authorization_endpoint": "https://" + c.host + "/auth"}
		query := homeWith(t, s.config(J{"oauth.scope": "offline_access", "oauth.authorizationParams": c.params})).beginLogin("--no-browser").url.Query()
		wantEqual(t, c.host, query.Get("access_type")+" "+query.Get("prompt"), c.want)
	}
}

func TestAConfiguredResource(t *testing.T) {
	t.Parallel()
	for setting, want := range map[any][]string{false: nil, "api://notes": {"api://notes"}} {
		s := newGuardedSite(t)
		s.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/authorize" || r.URL.Path == "/token" {
				wantEqual(t, r.URL.Path, r.Form["resource"], want)
				r.Form.Set("resource", s.mcp.URL)
			}
			return false
		}
		s.user(J{"oauth.resource": setting}).wantLoginLasts(s)
		homeWith(t, s.config(J{"oauth.resource": setting, "oauth.grantType": "client_credentials", "oauth.clientId": "fixed", "oauth.clientSecret": "fixed secret:/+"})).connect().wantSiteWorks()
	}

	s := newGuardedSite(t)
	s.onPath("/about", func(w http.ResponseWriter, _ *http.Request) {
		replyAsSite(w, 200, J{"resource": "api://notes", "authorization_servers": []string{s.issuer.URL}})
	})
	for _, other := range []any{nil, false, "api://mail"} {
		homeWith(t, s.config(J{"oauth.resource": other})).wantAuth(1, "for another resource", "site")
	}
	wantEqual(t, "vouched for", homeWith(t, s.config(J{"oauth.resource": "api://notes"})).beginLogin().url.Query().Get("resource"), "api://notes")
}

func TestAConfiguredRedirectURI(t *testing.T) {
	t.Parallel()
	for _, uri := range []string{"http://localhost:PORT/oauth/{back}", "http://127.0.0.1:PORT", "http://[::1]:PORT/a/"} {
		t.Run(uri, func(t *testing.T) {
			t.Parallel()
			hosts := []string{"127.0.0.1", "::1"}
			if ipv6, err := net.Listen("tcp", "[::1]:0"); err == nil {
				ipv6.Close()
			} else if hosts = hosts[:1]; strings.Contains(uri, "::1") {
				t.Skip("IPv6 is off")
			}
			s := newGuardedSite(t)
			config := s.config(J{"oauth.clientName": "Büro (beta)"})
			oauth := config["servers"].(J)["site"].(J)["oauth"].(J)
			port := toJSON(oauth["callbackPort"])
			uri = strings.Replace(uri, "PORT", port, 1)
			oauth["redirectUri"], oauth["callbackPort"] = uri, nil
			h := homeWith(t, config)
			l := h.beginLogin()
			wantEqual(t, "sent", l.url.Query().Get("redirect_uri"), uri)
			if strings.Contains(uri, "localhost") {
				for _, host := range hosts {
					wantEqual(t, host, visitOnce(t, "http://"+net.JoinHostPort(host, port)+"/callback").StatusCode, 404)
				}
			}
			visitOnce(t, l.consent())
			l.wantExit(0)
			h.wantLoginLasts(s)
		})
	}
}

func TestARedirectURIOffLoopbackIsRefused(t *testing.T) {
	t.Parallel()
	s := newGuardedSite(t)
	for _, uri := range []string{"https://app.example/back", "http://localhost.example:1/", "http://localhost:1@app.example/", "http://0.0.0.0:1/", "http://:1/", "cursor://back", "/callback"} {
		homeWith(t, s.config(J{"oauth.redirectUri": uri})).wantAuth(1, "must be http on loopback", "site")
	}
	s.wantCount("/register", 0)
}

func TestRegistrationSendsTheConfiguredName(t *testing.T) {
	t.Parallel()
	s := newGuardedSite(t)
	s.onPath("/register", func(w http.ResponseWriter, r *http.Request) {
		var client struct {
			Name string `json:"client_name"`
		}
		json.NewDecoder(r.Body).Decode(&client)
		replyAsSite(w, 201, J{"client_id": client.Name})
	})
	wantEqual(t, "name", homeWith(t, s.config(J{"oauth.clientName": `Büro "2"`})).beginLogin().url.Query().Get("client_id"), `Büro "2"`)
}

func TestAProviderThatWantsTheSecretOfAPublicClient(t *testing.T) {
	t.Parallel()
	s := newGuardedSite(t)
	s.onPath("/register", func(w http.ResponseWriter, _ *http.Request) {
		replyAsSite(w, 201, J{"client_id": "fixed", "client_secret": "fixed secret:/+", "token_endpoint_auth_method": "none"})
	})
	h := s.user(nil)
	s.expireTokens()
	h.connect().wantSiteWorks()
}

func TestResourceMetadataThatIsOutOfOrder(t *testing.T) {
	t.Parallel()
	s := newGuardedSite(t)
	setSite := func(aboutWorks, originIssues bool) {
		s.set(func() {
			s.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				switch {
				case r.URL.Path == "/about" && !aboutWorks:
					w.WriteHeader(502)
				case r.URL.Path == "/.well-known/oauth-authorization-server" && "http://"+r.Host == s.mcp.URL && originIssues:
					replyAsSite(w, 200, J{"issuer": s.mcp.URL, "authorization_endpoint": s.mcp.URL + "/own", "token_endpoint": s.mcp.URL + "/own",
						"registration_endpoint": s.issuer.URL + "/register", "code_challenge_methods_supported": []string{"S256"}})
				default:
					return false
				}
				return true
			}
		})
	}
	setSite(false, false)
	homeWith(t, s.config(nil)).wantAuth(1, "status 502; if that lasts, set oauth.authServerMetadataUrl", "site")
	setSite(false, true)
	wantContains(t, homeWith(t, s.config(nil)).beginLogin().url.String(), s.mcp.URL+"/own")

	// A login that has seen the metadata stays with its issuer.
	setSite(true, true)
	h := s.user(nil)
	setSite(false, true)
	h.wantLoginLasts(s)
	s.wantCount("/own", 0)
}

func TestARefusedLoginNamesTheSetting(t *testing.T) {
	t.Parallel()
	for refusal, want := range map[string]string{
		"invalid_target:": "set oauth.resource",
		"invalid_request:The 'resource' is not supported": "set oauth.resource",
		"invalid_scope:Not a scope of this resource":      "set oauth.scope",
		"consent_required:":                               "set oauth.authorizationParams",
		"redirect_uri_mismatch:":                          "set oauth.redirectUri",
		"unauthorized_client:":                            "set oauth.clientId",
		"access_denied:The resource owner said no":        "to try again",
	} {
		s := newGuardedSite(t)
		h := homeWith(t, s.config(nil))
		code, description, _ := strings.Cut(refusal, ":")
		l := h.beginLogin()
		l.paste(l.consent("error", code, "error_description", description))
		l.wantExit(1, want)
		s.onPath("/token", func(w http.ResponseWriter, _ *http.Request) {
			replyAsSite(w, 400, J{"error": code, "error_description": description})
		})
		l = h.beginLogin()
		l.paste(l.consent())
		l.wantExit(1, want)
	}

	s := newGuardedSite(t)
	s.alterTokens = func(_ string, reply J) { delete(reply, "refresh_token") }
	wantContains(t, homeWith(t, s.config(nil)).logIn().output.String(), "ends in 60 minutes", "oauth.authorizationParams")
}
