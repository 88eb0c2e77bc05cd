// What a daemon and its callers stand on: the key, WebSocket framing, and HTTP
// bodies that nobody can make slow or large for free.

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"
)

// requestPatience is how long a request's headers, and the start of its body, may take.
const requestPatience = 10 * time.Second

// A statusError refuses a request with an HTTP status and {error}.
type statusError struct {
	status int
	text   string
}

func (e *statusError) Error() string { return e.text }

func refuse(status int, format string, args ...any) error {
	return &statusError{status, fmt.Sprintf(format, args...)}
}

const (
	apiKeyHeader   = "X-JSMCP-API-Key"
	apiKeyVariable = "JSMCP_API_KEY"
)

func apiKeyPath() (string, error) {
	folder, err := configFolder()
	return filepath.Join(folder, "api-key.txt"), err
}

// ensureAPIKey returns the stored key. Of several daemons that find none, one creates it.
func ensureAPIKey() (string, error) {
	path, err := apiKeyPath()
	if err != nil {
		return "", err
	}
	if err := createAPIKey(path); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", fmt.Errorf("cannot create the API key: %w; make the folder writable, or put a long random key in that file", err)
	}
	return readAPIKey(path)
}

func createAPIKey(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	key := make([]byte, 32)
	rand.Read(key)
	_, err = file.WriteString(base64.RawURLEncoding.EncodeToString(key) + "\n")
	return errors.Join(err, file.Sync(), file.Close())
}

// readAPIKey waits a moment for an empty file, which a daemon may just have created.
func readAPIKey(path string) (string, error) {
	for range 100 {
		text, err := readSmallFile(path)
		if err != nil {
			return "", fmt.Errorf("cannot read %s: %w", path, err)
		}
		if strings.TrimSpace(text) != "" {
			return checkAPIKey(text, path)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return "", fmt.Errorf("%s is empty; delete it, and jsmcp server makes a new key", path)
}

func checkAPIKey(text, source string) (string, error) {
	key := strings.TrimSpace(text)
	if !isPlainASCII(key) {
		return "", fmt.Errorf("%s must hold the key alone, as one line of ASCII (Windows often saves UTF-16)", source)
	}
	return key, nil
}

const socketProtocol = "mcp"

// stallLimit is how long a reader may take no data before it counts as gone.
const stallLimit = 30 * time.Second

type socketStream struct {
	conn   *websocket.Conn
	limit  int
	buffer []byte
	heard  atomic.Bool // something has come since watch last looked
}

func newSocketStream(conn *websocket.Conn, limit int) *socketStream {
	conn.SetReadLimit(-1) // Its limit would end the connection, and ours fails one request.
	return &socketStream{conn: conn, limit: limit, buffer: make([]byte, 16<<10)}
}

func (s *socketStream) read() ([]byte, error) {
	_, body, err := s.conn.Reader(context.Background())
	if err != nil {
		return nil, err
	}
	return readLimited(s.limit, func() ([]byte, bool, error) {
		n, err := body.Read(s.buffer)
		s.heard.Store(true)
		if err == io.EOF {
			return s.buffer[:n], false, nil
		}
		return s.buffer[:n], true, err
	})
}

// write sends a large message in fragments, so that pings get through on a slow link.
func (s *socketStream) write(text []byte) error {
	const fragment = 64 << 10
	if !utf8.Valid(text) {
		text = bytes.ToValidUTF8(text, []byte("\uFFFD")) // The other side would have to hang up.
	}
	stalled := time.AfterFunc(stallLimit, func() { s.conn.CloseNow() })
	defer stalled.Stop()
	if len(text) <= fragment {
		return s.conn.Write(context.Background(), websocket.MessageText, text)
	}
	body, err := s.conn.Writer(context.Background(), websocket.MessageText)
	if err != nil {
		return err
	}
	for piece := range slices.Chunk(text, fragment) {
		if _, err := body.Write(piece); err != nil {
			return err
		}
		stalled.Reset(stallLimit)
	}
	return body.Close()
}

func (s *socketStream) flush() error { return nil }

// carry serves a peer until the socket or the peer closes, and then closes the other.
func (s *socketStream) carry(p *peer) {
	reading := whenDone(func() {
		p.readFrom(s)
		p.close(errClosed)
	})
	p.writeTo(s)
	p.close(errClosed)
	s.conn.Close(websocket.StatusGoingAway, "")
	<-reading
}

// watch closes a peer whose other side has gone silent. It counts pings rather
// than time, so that waking from sleep does not look like silence.
func (s *socketStream) watch(p *peer) {
	const interval, mostMissed = 3 * time.Second, 4
	for missed := 0; missed < mostMissed; missed++ {
		round, cancel := context.WithTimeout(p.ctx, interval)
		answered := s.conn.Ping(round) == nil
		<-round.Done()
		cancel()
		if p.ctx.Err() != nil {
			return
		}
		if s.heard.Swap(false) || answered {
			missed = -1
		}
	}
	p.close(errors.New("it stopped answering pings"))
	s.conn.CloseNow()
}

// transferTime is what size bytes may take: a link must carry 32 kB a second.
func transferTime(size int) time.Duration { return time.Duration(size>>15) * time.Second }

// A pacedBody fails once it falls behind transferTime.
type pacedBody struct {
	io.Reader
	control *http.ResponseController
	began   time.Time
	size    int
}

func (b *pacedBody) Read(into []byte) (int, error) {
	b.control.SetReadDeadline(b.began.Add(requestPatience + transferTime(b.size)))
	n, err := b.Reader.Read(into)
	b.size += n
	return n, err
}

func writeJSON(w http.ResponseWriter, status int, body []byte) error {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	return writePaced(w, body)
}

func writePaced(w http.ResponseWriter, text []byte) error {
	control := http.NewResponseController(w)
	control.SetWriteDeadline(time.Now().Add(stallLimit + transferTime(len(text))))
	defer control.SetWriteDeadline(time.Time{})
	_, err := w.Write(text)
	return errors.Join(err, control.Flush())
}

// keepAliveInterval keeps proxies and clients from giving up on a long script.
const keepAliveInterval = 15 * time.Second

// An exchange is the answer to one POST: JSON if the response is all there is
// to say, and otherwise a stream of events.
type exchange struct {
	w         http.ResponseWriter
	mayStream bool

	mu        sync.Mutex
	streaming bool
	over      bool // w may not be used again
}

func (x *exchange) send(_ context.Context, m *message) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch {
	case x.over:
		return notSentError{errClosed}
	case m.isResponse() && !x.streaming:
		x.over = true
		if m.err != nil && isAbsent(m.id) {
			return writeJSON(x.w, http.StatusBadRequest, m.json())
		}
		return writeJSON(x.w, http.StatusOK, m.json())
	}
	return x.stream(eventOf(m.json()))
}

// stream is called with mu held.
func (x *exchange) stream(text []byte) error {
	if !x.mayStream || x.over {
		return notSentError{errors.New("the host takes no event stream")}
	}
	if !x.streaming {
		x.streaming = true
		x.w.Header().Set("Content-Type", eventStreamType)
		x.w.Header().Set("Cache-Control", "no-cache")
		x.w.Header().Set("X-Accel-Buffering", "no")
	}
	return writePaced(x.w, text)
}

// eventOf blanks line breaks, which valid JSON holds only between its tokens.
func eventOf(text []byte) []byte {
	for i, c := range text {
		if c == '\n' || c == '\r' {
			text[i] = ' '
		}
	}
	return append(append([]byte("event: message\ndata: "), text...), "\n\n"...)
}

// wait returns when nothing more is owed, or the host has gone.
func (x *exchange) wait(ctx context.Context, answered <-chan struct{}) {
	for {
		select {
		case <-answered:
			return
		case <-ctx.Done():
			return
		case <-time.After(keepAliveInterval):
			x.mu.Lock()
			x.stream([]byte(":\n\n"))
			x.mu.Unlock()
		}
	}
}

// end takes w away from late senders, and reports whether anything was written.
func (x *exchange) end() (written bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	written, x.over = x.over || x.streaming, true
	return written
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

// logWriter takes what net/http has to say.
type logWriter struct{}

func (logWriter) Write(text []byte) (int, error) {
	logf("%s", strings.TrimSpace(string(text)))
	return len(text), nil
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

// checkSessionName allows the characters that a URL never escapes.
func checkSessionName(what, name string) error {
	if name == "" || len(name) > 128 || url.QueryEscape(name) != name {
		return fmt.Errorf("%s must be 1 to 128 of the characters A-Za-z0-9._~-", what)
	}
	return nil
}
