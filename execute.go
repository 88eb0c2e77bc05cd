// Running one script: its turn, its worker process, and what it left behind.

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// stopPatience is how long a worker gets to say where its script was.
	stopPatience = 100 * time.Millisecond
	// throwPatience is how long a failure waits to learn how its other calls ended.
	throwPatience = 500 * time.Millisecond
)

// An ending is what a script returned, or else the report of its failure.
type ending struct {
	value   json.RawMessage
	media   json.RawMessage // as the worker reported it
	state   json.RawMessage // nil if unchanged
	failure *failureReport
	notices []string
}

type runner struct {
	workerPool
	// leftOver is the weight of the calls that outlive their scripts.
	leftOver atomic.Int64
}

// run runs a script once it has its turn.
func (rn *runner) run(r *relay, awaitTurn func(context.Context) error) (e ending) {
	var answer object
	err := awaitTurn(r.ctx)
	if err == nil {
		answer, err = rn.runInWorker(r)
	}
	if failure := answer.get("failure"); failure != nil || err != nil {
		if err != nil {
			r.end(err)
		}
		closedWithin(whenDone(r.open.Wait), throwPatience)
		r.abandon()
		e.failure = r.account()
		if json.Unmarshal(failure, &e.failure.scriptFailure); err != nil {
			e.failure.Message = err.Error()
		}
		rn.leave(r)
		return e
	}
	e.value, e.media = answer.get("value"), answer.get("media")
	if state := answer.get("state"); state != nil {
		e.value, e.state = bytes.Clone(e.value), bytes.Clone(state) // or whichever is kept would keep the other
	}
	if unawaited, fits := r.unawaited(), rn.leave(r); unawaited != "" {
		if !fits {
			unawaited += " Too many such calls are open (jsmcp.limits.memory_mb), so these were cancelled."
		}
		r.log("warn", unawaited)
		e.notices = append(e.notices, unawaited)
	}
	for notice := range elements(answer.get("notices")) {
		if text, _ := asString(notice); len(e.notices) < 4 {
			e.notices = append(e.notices, shorten(text, 1500))
		}
	}
	return e
}

// runInWorker returns the worker's answer. With an error, that can still say
// where the script was.
func (rn *runner) runInWorker(r *relay) (object, error) {
	w, err := rn.take(r.limits)
	if err != nil {
		return nil, err
	}
	answer, err := w.run(r)
	if err == nil && answer.get("value") == nil && answer.get("failure") == nil {
		err = errors.New("the script's worker gave no result")
	}
	if err != nil || answer.isTrue("retire") {
		w.kill()
	} else {
		rn.keep(w)
	}
	return answer, err
}

func (w *workerProcess) run(r *relay) (object, error) {
	type outcome struct {
		answer object
		err    error
	}
	answered := make(chan outcome, 1)
	w.relay.Store(r)
	defer r.detach()
	w.peer.start(r.ctx, w.peer.send, methodRun, r.runParams(), func(answer object, err error) {
		w.relay.Store(nil)
		answered <- outcome{answer, err}
	})
	select {
	case o := <-answered:
		if r.ctx.Err() != nil {
			o.err = context.Cause(r.ctx) // The script may have caught that its calls were cut off.
		}
		return o.answer, o.err
	case <-r.ctx.Done():
	}

	brief, cancel := context.WithTimeout(context.Background(), stopPatience)
	defer cancel()
	w.peer.notify(brief, methodStop, nil)
	select {
	case o := <-answered:
		return o.answer, context.Cause(r.ctx)
	case <-brief.Done():
		return nil, context.Cause(r.ctx)
	}
}

// leave lets a finished script's calls go on until its deadline, and reports
// whether there was room for them.
func (rn *runner) leave(r *relay) bool {
	weight := int64(r.openWeight())
	if weight == 0 {
		r.end(nil)
		return true
	}
	fits := rn.leftOver.Add(weight) <= int64(r.limits.memory)
	if !fits {
		r.end(errors.New("too many calls were not awaited"))
	}
	go func() {
		r.open.Wait()
		r.end(nil)
		rn.leftOver.Add(-weight)
	}()
	return fits
}

// A burst's extra workers go soon. The last stays for an agent's next script.
const (
	extraWorkerIdle = 3 * time.Second
	lastWorkerIdle  = time.Minute
)

type workerProcess struct {
	*child
	limits    limits
	peer      *peer
	relay     atomic.Pointer[relay] // of the running script; nil between scripts
	idleSince time.Time
}

// A crashReport keeps the start of a worker's stderr, where Go says what went wrong.
type crashReport struct {
	mu   sync.Mutex
	text []byte
}

func (c *crashReport) Write(text []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = append(c.text, text[:min(len(text), 4096-len(c.text))]...)
	return len(text), nil
}

func (c *crashReport) mentions(phrases ...string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(string(c.text), phrase) })
}

func startWorker(l limits) (_ *workerProcess, err error) {
	report := &crashReport{}
	w := &workerProcess{limits: l}
	if w.child, err = startSelf(workerCommand, report); err != nil {
		return nil, fmt.Errorf("could not start a worker for the script: %w", err)
	}
	w.peer = newPeer(w.handle)
	// One answer holds both the returned value and jsmcp.state.
	lines := newLineStream(w.stdout, w.stdin, l.message+l.state+megabyte)
	go w.peer.writeTo(lines)
	go func() {
		w.peer.readFrom(lines)
		w.peer.close(causeOfDeath(w.obituary(), report, l))
	}()
	return w, nil
}

func (w *workerProcess) handle(r *request) {
	if running := w.relay.Load(); running != nil {
		running.handle(r)
	} else {
		dismiss(r)
	}
}

// starvedRuntime are the ways in which Go's runtime dies when the kernel refuses it memory.
var starvedRuntime = []string{"out of memory", "cannot allocate memory", "SIGSEGV: segmentation violation\nPC="}

func causeOfDeath(status *os.ProcessState, report *crashReport, l limits) error {
	switch {
	case status == nil:
		return errors.New("the script's worker stopped answering")
	case report.mentions("failed to create new OS thread"):
		return errors.New("the script's worker got no thread; raise ulimit -u or the unit's TasksMax")
	case report.mentions("pthread_create failed"): // A build with cgo says so of both.
		return fmt.Errorf("the script needed more than %d MB (jsmcp.limits.memory_mb), or more threads than ulimit -u or TasksMax allows", l.memory/megabyte)
	case status.ExitCode() == exitOutOfMemory, report.mentions(starvedRuntime...):
		return fmt.Errorf("the script needed more than %d MB (jsmcp.limits.memory_mb); work on less data at a time", l.memory/megabyte)
	case report.mentions("stack overflow", "stack exceeds"):
		return errors.New("RangeError: Maximum call stack size exceeded; a value is nested too deeply or holds itself")
	}
	return fmt.Errorf("the script's worker ended (%v)", status)
}

func (w *workerProcess) kill() {
	w.peer.close(errClosed)
	w.stop(0)
}

type workerPool struct {
	mu      sync.Mutex
	idle    []*workerProcess // longest idle first
	sweeper *time.Timer      // set while a sweep is due
	closed  bool
}

// take returns the worker that ran last, so that the others can age, or a new one.
func (p *workerPool) take(l limits) (*workerProcess, error) {
	for {
		p.mu.Lock()
		if len(p.idle) == 0 {
			p.mu.Unlock()
			return startWorker(l)
		}
		last := len(p.idle) - 1
		w := p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
		p.mu.Unlock()
		if w.peer.ctx.Err() == nil && !isClosed(w.exited) && w.limits == l {
			return w, nil
		}
		w.kill()
	}
}

func (p *workerPool) keep(w *workerProcess) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		w.kill()
		return
	}
	w.idleSince = time.Now()
	p.idle = append(p.idle, w)
	if p.sweeper == nil {
		p.sweeper = time.AfterFunc(extraWorkerIdle, p.sweep)
	}
}

// sweep ends the workers that sat idle for long enough, or all once the pool is closed.
func (p *workerPool) sweep() {
	p.mu.Lock()
	var old []*workerProcess
	for len(p.idle) > 0 {
		allowed := extraWorkerIdle
		if len(p.idle) == 1 {
			allowed = lastWorkerIdle
		}
		if !p.closed && time.Since(p.idle[0].idleSince) < allowed {
			break
		}
		old, p.idle = append(old, p.idle[0]), slices.Delete(p.idle, 0, 1)
	}
	p.sweeper = nil
	if len(p.idle) > 0 {
		p.sweeper = time.AfterFunc(extraWorkerIdle, p.sweep)
	}
	p.mu.Unlock()
	for _, w := range old {
		w.kill()
	}
}

// close ends the idle workers now, and the busy ones when their scripts do.
func (p *workerPool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.sweep()
}

// confinement returns why workers have no seccomp filter, or nil if they have.
func confinement(ctx context.Context) error {
	w, err := startWorker(defaultLimits)
	if err == nil {
		defer w.kill()
		_, err = w.peer.call(ctx, methodConfinement, nil)
	}
	return err
}
