// Connecting to a server: which transport, which process, and the first tool list.

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

// A dialer makes a server's connections, one at a time.
type dialer struct {
	*endpoint
	// discard closes a connection in the background.
	discard func(*connection)
	// skipProbe is set once a local server has proved legacy, or a probe may have harmed it.
	skipProbe bool
}

// A dialError is a failure with what the server wrote meanwhile.
type dialError struct {
	error
	stderr string
}

func (e dialError) Unwrap() error { return e.error }

// dial returns a connection with its first list. started hears of each local
// process, so that its stderr can be shown while it is slow.
func (d *dialer) dial(ctx context.Context, started func(*connection)) (*connection, error) {
	if d.launch.broken != "" {
		return nil, errors.New(d.launch.broken)
	}
	open := (*connection).probeFirst
	switch {
	case d.launch.protocol == protocolModern:
		open = (*connection).discover
	case d.launch.protocol == protocolLegacy:
		open = (*connection).initialize
	case d.skipProbe:
		open = (*connection).initializeFirst
	}
	if d.launch.transport == transportStdio {
		return d.dialLocal(ctx, open, started)
	}
	d.remote.connecting()
	c, err := d.dialRemote(ctx, open)
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		err = fmt.Errorf("%w; check that the server is running and that its \"url\" is right", err)
	}
	return c, err
}

func (d *dialer) dialRemote(ctx context.Context, open opening) (*connection, error) {
	if d.launch.transport == transportSSE {
		return d.dialSSE(ctx)
	}
	c := newConnection(d.endpoint)
	openHTTP(c.link)
	c, err := d.finish(ctx, c, open)
	wrongTransport := hasStatus(err, http.StatusBadRequest) || hasStatus(err, http.StatusNotFound) || hasStatus(err, http.StatusMethodNotAllowed)
	if !wrongTransport || hasCode(err, codeUnsupportedVersion) || d.launch.protocol == protocolModern {
		return c, err
	}
	// A Streamable HTTP server may open a stream too, but never names an endpoint.
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if c, sseErr := d.dialSSE(ctx); sseErr == nil || needsLogin(sseErr) {
		return c, sseErr
	}
	return nil, fmt.Errorf("%w; check that its \"url\" is the MCP endpoint", err)
}

func (d *dialer) dialSSE(ctx context.Context) (*connection, error) {
	c := newConnection(d.endpoint)
	if err := openSSE(ctx, c.link); err != nil {
		d.discard(c)
		return nil, err
	}
	return d.finish(ctx, c, (*connection).initialize)
}

// finish greets the server and lists its tools, or discards the connection.
func (d *dialer) finish(ctx context.Context, c *connection, open opening) (*connection, error) {
	err := c.establish(ctx, open)
	if err == nil {
		return c, nil
	}
	err = dialError{err, c.stderr()}
	d.discard(c)
	return nil, err
}

// A localAttempt is one process that is being greeted.
type localAttempt struct {
	conn    *connection
	process *child
	err     error           // set before done closes
	done    <-chan struct{} // closed when the attempt has its outcome
	abandon func()
}

func (d *dialer) startLocal(ctx context.Context, open opening) *localAttempt {
	ctx, cancel := context.WithCancel(ctx)
	a := &localAttempt{conn: newConnection(d.endpoint)}
	a.process, a.err = openStdio(a.conn.link)
	a.done = whenDone(func() {
		defer cancel()
		if a.process != nil {
			_, a.err = d.finish(ctx, a.conn, open)
		}
	})
	a.abandon = func() {
		cancel()
		if <-a.done; a.err == nil {
			d.discard(a.conn)
		}
	}
	return a
}

func (a *localAttempt) outcome() (*connection, error) {
	if <-a.done; a.err != nil {
		return nil, a.err
	}
	return a.conn, nil
}

// dialLocal guards against servers that a probe kills or silences, by giving
// them a second process that is opened with the handshake.
func (d *dialer) dialLocal(ctx context.Context, open opening, started func(*connection)) (c *connection, err error) {
	first := d.startLocal(ctx, open)
	started(first.conn)
	if first.process == nil || d.skipProbe || d.launch.protocol != protocolAuto {
		return first.outcome()
	}
	defer func() { d.skipProbe = c == nil || !c.isModern() }()

	if !first.isSilenced() {
		if c, err := first.outcome(); err == nil || ctx.Err() != nil {
			return c, err
		}
		first.conn.close() // Now, as it may hold a port or a lock.
		second := d.startLocal(ctx, (*connection).initializeFirst)
		started(second.conn)
		return second.outcome()
	}

	// It may only be slow, so it stays in the race.
	winner, loser := first, d.startLocal(ctx, (*connection).initializeFirst)
	select {
	case <-winner.done:
	case <-loser.done:
		winner, loser = loser, winner
	}
	if winner.err != nil {
		return loser.outcome()
	}
	loser.abandon()
	return winner.outcome()
}

// isSilenced waits until the attempt ends, or until the server has read the
// probe and then answered nothing for long. One that has not read it is still
// starting, and a second copy could upset its installation. A wrapper such as
// docker reads at once, so the wait is short only if the server has complained.
func (a *localAttempt) isSilenced() bool {
	const step, patience = probePatience, 7 * probePatience
	written := len((&message{id: integer(1), method: methodInitialize, params: a.conn.initializeParams()}).json()) + 1
	for silence := time.Duration(0); silence < patience; {
		if closedWithin(a.done, step) || a.conn.probeAnswered.Load() {
			return false
		}
		if silence > 0 && a.conn.probeFaulted.Load() {
			break
		}
		if unreadInput(a.process.stdin, a.process.mark) <= written {
			silence += step
		}
	}
	return true
}
