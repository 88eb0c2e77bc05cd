// Waiting: for a bounded time, or for a turn.

package main

import (
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"
)

// closedWithin waits for done, and reports whether it came in time.
func closedWithin(done <-chan struct{}, limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-done:
		return true
	case <-timer.C:
		return false
	}
}

// pause sleeps, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	closedWithin(ctx.Done(), d)
	return ctx.Err() == nil
}

// whenDone runs wait in the background, and closes the channel when it returns.
func whenDone(wait func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		wait()
		close(done)
	}()
	return done
}

// A backoff spaces out the attempts at something that keeps ending.
type backoff struct{ failures int }

// next returns the delay after an attempt that began at this time: a second,
// doubling up to about a minute, and back to a second after one that lasted.
func (b *backoff) next(began time.Time) time.Duration {
	if time.Since(began) > 90*time.Second {
		b.failures = 0
	}
	delay := time.Second << min(b.failures, 6)
	b.failures++
	return delay + rand.N(delay/5)
}

// wake leaves a signal in a channel with room for one.
func wake(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func closeFiles(files ...*os.File) {
	for _, file := range files {
		file.Close()
	}
}

// turns bound how many scripts or servers of one kind run. A key with none running
// always gets one, and of those that wait, the key with the fewest goes first.
type turns struct {
	most func() int // asked each time, so that a reload keeps what is taken

	mu      sync.Mutex
	taken   int
	byKey   map[string]int
	waiting []*turnWanted
}

type turnWanted struct {
	key     string
	granted chan struct{}
}

func newTurns(most func() int) *turns { return &turns{most: most, byKey: map[string]int{}} }

func (t *turns) tryTake(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.claim(key)
}

func (t *turns) claim(key string) bool {
	if t.taken >= t.most() && t.byKey[key] > 0 {
		return false
	}
	t.taken++
	t.byKey[key]++
	return true
}

// take reports whether a turn came before ctx ended.
func (t *turns) take(ctx context.Context, key string) bool {
	wanted := &turnWanted{key, make(chan struct{})}
	t.update(func() { t.waiting = append(t.waiting, wanted) })
	select {
	case <-wanted.granted:
	case <-ctx.Done():
		t.update(func() {
			t.waiting = slices.DeleteFunc(t.waiting, func(other *turnWanted) bool { return other == wanted })
		})
	}
	return isClosed(wanted.granted)
}

func (t *turns) giveBack(key string) {
	t.update(func() {
		t.taken--
		t.byKey[key]--
	})
}

// update makes a change, and then grants the turns that are free.
func (t *turns) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for change(); len(t.waiting) > 0; {
		next := slices.MinFunc(t.waiting, func(a, b *turnWanted) int { return t.byKey[a.key] - t.byKey[b.key] })
		if !t.claim(next.key) {
			return
		}
		close(next.granted)
		t.waiting = slices.DeleteFunc(t.waiting, func(other *turnWanted) bool { return other == next })
	}
}
