// Tool calls that span several requests, and their progress.

package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"sync"
	"time"
)

// A scope is who calls, and what they may see.
type scope struct {
	preset  string
	session sessionID
	// forModel is set over MCP, where input is forgiven, media become content
	// and output has a budget. Programs get values whole.
	forModel bool
	noAudio  bool // the host's protocol version has no audio content
	caller   *caller
	console  func(level, text string) // if set, it gets console lines instead of the session
}

const (
	heartbeatInterval = 500 * time.Millisecond
	reportInterval    = 50 * time.Millisecond
	reportsKept       = 5 // from one interval to the next; the oldest go
)

func progressToken(r *request) json.RawMessage {
	if token := r.params.child("_meta").get("progressToken"); !isAbsent(token) {
		return token
	}
	return nil
}

// A progress holds one call's reports until they are sent.
type progress struct {
	mu      sync.Mutex
	waiting []string
	timer   *time.Timer // set while a request listens
}

func (p *progress) add(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) == 0 && p.timer != nil {
		p.timer.Reset(reportInterval)
	}
	p.waiting = append(p.waiting[max(0, len(p.waiting)-reportsKept+1):], text)
}

// take returns the waiting reports, and sets the next heartbeat or ends them.
func (p *progress) take(last bool) (reports []string, listening bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer == nil {
		return nil, false
	}
	if p.timer.Reset(heartbeatInterval); last {
		p.timer.Stop()
		p.timer = nil
	}
	reports, p.waiting = p.waiting, nil
	return reports, true
}

// sendTo sends progress to a request that asked for it. After finish returns
// no more is sent, so the answer can follow.
func (p *progress) sendTo(r *request) (finish func()) {
	token, began := progressToken(r), time.Now()
	if token == nil {
		return func() {}
	}
	var sending sync.Mutex
	count := 0 // Upstreams count in their own units, and ours must rise.
	send := func(last bool) {
		sending.Lock()
		defer sending.Unlock()
		reports, listening := p.take(last)
		if reports == nil && listening && !last {
			reports = []string{fmt.Sprintf("running for %.1f s", time.Since(began).Seconds())}
		}
		for _, text := range reports {
			count++
			r.notify(methodProgress, object{{"progressToken", token}, {"progress", integer(count)}, {"message", quote(text)}})
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(heartbeatInterval, func() { send(false) })
	return func() { send(true) }
}

const (
	maxPausedCalls = 256
	pausedLifetime = 15 * time.Minute
	questionKey    = "question"
)

// A pausableCall is a tool call that may span several requests.
type pausableCall struct {
	owner     scope
	reports   *progress
	cancel    context.CancelCauseFunc
	questions chan question
	asked     question // while paused

	done   chan struct{}
	result object // set before done closes
	err    error
}

type question struct {
	form   object
	answer chan object // has room for one
}

// pausedCalls are known by requestState, which is random and works once, so
// there is nothing in it to tamper with. The zero value is ready.
type pausedCalls struct {
	mu    sync.Mutex
	calls map[string]*pausableCall
}

func (p *pausedCalls) begin(r *request, sc scope, reports *progress, run func(context.Context) (object, error)) (object, error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	c := &pausableCall{owner: sc, reports: reports, cancel: cancel, questions: make(chan question), done: make(chan struct{})}
	sc.caller.elicit = c.ask
	go func() {
		defer cancel(nil)
		c.result, c.err = run(ctx)
		close(c.done)
	}()
	return p.attend(r, c)
}

func (c *pausableCall) ask(ctx context.Context, form object) (object, error) {
	q := question{form, make(chan object, 1)}
	for questions := c.questions; ; questions = nil {
		select {
		case questions <- q:
		case answer := <-q.answer:
			return answer, nil
		case <-c.done:
			return nil, errClosed
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// attend waits on behalf of one request, for the result or the next question.
func (p *pausedCalls) attend(r *request, c *pausableCall) (object, error) {
	defer c.reports.sendTo(r)()
	defer context.AfterFunc(r.ctx, func() { c.cancel(context.Cause(r.ctx)) })()
	for {
		select {
		case <-c.done:
			return c.result, c.err
		case c.asked = <-c.questions:
			if result := p.pause(c); result != nil {
				return result, nil
			}
		}
	}
}

// pause returns the result that asks c's question. With no room it declines
// the question, and returns nil.
func (p *pausedCalls) pause(c *pausableCall) object {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.calls) >= maxPausedCalls {
		c.asked.answer <- object{{"action", quote("decline")}}
		return nil
	}
	if p.calls == nil {
		p.calls = map[string]*pausableCall{}
	}
	state := rand.Text()
	p.calls[state] = c
	time.AfterFunc(pausedLifetime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.calls, state)
	})
	request := object{{"method", quote(methodElicit)}, {"params", c.asked.form.with("mode", quote("form")).json()}}
	return object{
		{"resultType", quote("input_required")},
		{"inputRequests", object{{questionKey, request.json()}}.json()},
		{"requestState", quote(state)},
	}
}

func (p *pausedCalls) take(state string, sc scope) *pausableCall {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.calls[state]
	if c == nil || c.owner.preset != sc.preset || c.owner.session != sc.session {
		return nil
	}
	delete(p.calls, state)
	return c
}

func (p *pausedCalls) resume(r *request, sc scope) (object, error) {
	c := p.take(r.params.text("requestState"), sc)
	if c == nil {
		return nil, rpcErrorf(codeInvalidParams, "this requestState is unknown, used or expired. Its script may have run in part: inspect outside state before retrying")
	}
	if answer := r.params.child("inputResponses").child(questionKey); answer != nil {
		c.asked.answer <- answer
	} else if again := p.pause(c); again != nil {
		return again, nil
	}
	return p.attend(r, c)
}
