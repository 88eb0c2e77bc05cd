// The server side of MCP, for one host over any front. The era is decided for each request.

package main

import (
	"context"
	"encoding/json"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

// checkModernMeta refuses a modern request that lacks what every one must carry.
func checkModernMeta(m *message) error {
	meta := m.params.child("_meta")
	if _, ok := asString(meta.get(metaVersion)); !ok {
		return rpcErrorf(codeInvalidParams, "_meta needs the string %q", metaVersion)
	}
	if meta.child(metaCapabilities) == nil {
		return rpcErrorf(codeInvalidParams, "_meta needs the object %q", metaCapabilities)
	}
	return nil
}

func servedVersions() []string { return slices.Concat([]string{modernVersion}, legacyVersions) }

func unsupportedVersion(requested string) error {
	refusal := rpcErrorf(codeUnsupportedVersion, "jsmcp does not serve protocol version %q this way", shorten(requested, 100))
	refusal.Data = encode(versionMismatch{servedVersions(), requested})
	return refusal
}

// checkModern makes the checks in the order that the spec gives their errors.
func checkModern(m *message) error {
	if err := checkModernMeta(m); err != nil {
		return err
	}
	if requested := m.params.child("_meta").text(metaVersion); requested != modernVersion {
		return unsupportedVersion(requested)
	}
	if !slices.Contains([]string{methodDiscover, methodListTools, methodCallTool, methodListen}, m.method) {
		return unknownMethod(m)
	}
	return nil
}

func unknownMethod(m *message) error {
	return rpcErrorf(codeMethodNotFound, "jsmcp has no method %q", shorten(m.method, 100))
}

// negotiate picks the version of a legacy session.
func negotiate(initialize object) string {
	if asked := initialize.text("protocolVersion"); isLegacyVersion(asked) {
		return asked
	}
	return newestLegacyVersion
}

// answerPlain answers any request but a tool call or a subscription. A modern
// one must have passed checkModern.
func answerPlain(m *message, instructions string) (object, error) {
	capabilities := field{"capabilities", json.RawMessage(`{"tools":{}}`)}
	switch m.method {
	case methodPing:
		return object{}, nil
	case methodInitialize:
		return object{
			{"protocolVersion", quote(negotiate(m.params))},
			capabilities,
			{"serverInfo", productInfo()},
			{"instructions", quote(instructions)},
		}, nil
	case methodDiscover:
		result := object{{"supportedVersions", encode(servedVersions())}, capabilities, {"instructions", quote(instructions)}}
		return cacheable(result, time.Minute, "private"), nil // The instructions follow the preset.
	case methodListTools:
		if !isAbsent(m.params.get("cursor")) {
			return nil, rpcErrorf(codeInvalidParams, "jsmcp gave out no cursor: its tools fit on one page")
		}
		result := object{{"tools", ownTools()}}
		if isModern(m) {
			return cacheable(result, time.Hour, "public"), nil
		}
		return result, nil
	}
	return nil, unknownMethod(m)
}

func cacheable(result object, lifetime time.Duration, cacheScope string) object {
	return modernResult(append(result, field{"ttlMs", integer(lifetime.Milliseconds())}, field{"cacheScope", quote(cacheScope)}))
}

// modernResult adds what every modern result carries.
func modernResult(result object) object {
	if result.get("resultType") == nil {
		result = result.with("resultType", quote("complete"))
	}
	return result.with("_meta", result.child("_meta").with(metaServerInfo, productInfo()).json())
}

// holdSubscription serves subscriptions/listen until ending closes. The five
// tools never change, so it acknowledges an empty set.
func holdSubscription(r *request, ending <-chan struct{}) {
	tag := field{"_meta", object{{metaSubscription, r.id}}.json()}
	r.notify(methodAcknowledged, object{tag, {"notifications", object{}.json()}})
	select {
	case <-ending:
	case <-r.ctx.Done():
	}
	r.reply(modernResult(object{tag}), nil)
}

// maxOpenRequests bounds what one host can have waiting.
const maxOpenRequests = 4096

type host struct {
	hub    *hub
	scope  scope
	peer   *peer
	legacy atomic.Pointer[hostTraits] // what the handshake settled
}

type hostTraits struct {
	version string
	elicits bool
}

// newHost's front feeds its peer, and closes that when the host is gone.
func newHost(hub *hub, preset string, session sessionID) *host {
	h := &host{hub: hub, scope: scope{preset: preset, session: session, forModel: true}}
	h.peer = newPeer(h.handle)
	h.peer.maxOpen = maxOpenRequests
	h.legacy.Store(&hostTraits{})
	return h
}

// traitsOf reads a host's capabilities. Elicitation that names no mode means forms.
func traitsOf(version string, capabilities object) *hostTraits {
	modes := capabilities.child("elicitation")
	return &hostTraits{version, modes != nil && (modes.get("form") != nil || modes.get("url") == nil)}
}

func (h *host) handle(r *request) {
	if !r.isRequest() {
		return
	}
	modern, traits := isModern(r.message), h.legacy.Load()
	if modern {
		if err := checkModern(r.message); err != nil {
			r.reply(nil, err)
			return
		}
		traits = traitsOf(modernVersion, r.params.child("_meta").child(metaCapabilities))
	}
	switch {
	case r.method == methodCallTool:
		h.hub.busy.Add(1)
		go func() {
			defer h.hub.busy.Add(-1)
			result, err := h.callTool(r, traits)
			if modern && err == nil {
				result = modernResult(result)
			}
			r.reply(result, err)
		}()
	case r.method == methodListen && modern:
		go holdSubscription(r, h.hub.ctx.Done())
	default:
		if r.method == methodInitialize {
			h.legacy.Store(traitsOf(negotiate(r.params), r.params.child("capabilities")))
		}
		r.reply(answerPlain(r.message, h.hub.view(h.scope.preset).instructions()))
	}
}

func (h *host) callTool(r *request, traits *hostTraits) (object, error) {
	name, ok := asString(r.params.get("name"))
	if !ok {
		return nil, rpcErrorf(codeInvalidParams, `tools/call needs the tool's "name"`)
	}
	args := r.params.child("arguments")
	if args == nil && !isAbsent(r.params.get("arguments")) {
		return nil, rpcErrorf(codeInvalidParams, `"arguments" must be an object`)
	}
	modern := traits.version == modernVersion
	if modern && r.params.get("requestState") != nil {
		return h.hub.paused.resume(r, h.scope)
	}

	sc := h.scope
	sc.noAudio, sc.caller = traits.version == "2024-11-05", &caller{host: h}
	reports := &progress{}
	if progressToken(r) != nil {
		sc.caller.progress = reports.add
	}
	call := func(ctx context.Context) (object, error) { return asToolFailure(h.hub.call(ctx, sc, name, args)) }
	switch {
	case !traits.elicits:
	case modern:
		return h.hub.paused.begin(r, sc, reports, call)
	default:
		sc.caller.elicit = func(ctx context.Context, form object) (object, error) {
			// The question goes with the call, and is withdrawn when that ends.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(r.ctx, cancel)()
			return r.peer.callVia(ctx, r.back, methodElicit, form)
		}
	}
	defer reports.sendTo(r)()
	return call(r.ctx)
}

// drainGrace is how long work that was taken may go on once no more can come.
const drainGrace = 3 * time.Second

// serveStdio serves a peer until stdin ends, stdout breaks or ctx does. Then
// it calls finish, whose context bounds the wait for open requests.
func serveStdio(ctx context.Context, p *peer, limit int, finish func(grace context.Context)) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	lines := newLineStream(os.Stdin, os.Stdout, limit)
	writing := whenDone(func() {
		p.writeTo(lines)
		p.close(errClosed)
		hangUp()
	})
	select {
	case <-whenDone(func() { p.readFrom(lines) }):
		p.failPending(errClosed) // The host can answer no question now.
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(ctx, drainGrace)
	defer cancel()
	finish(grace)
	p.finish(errClosed)
	closedWithin(writing, drainGrace)
}
