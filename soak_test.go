// The soak: many clients through one daemon, while things break around them.
// For the long form: go test -run TestSoak -v -timeout 2h -soak 200000 .

package main

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var soakScripts = flag.Int("soak", 0, "run the soak with this many scripts")

const (
	soakClients = 50
	guestKey    = "the-key-of-the-soak's-guest"
)

func init() { roles["ledger"] = serveLedger }

// A mark tells one call from all others.
type mark struct{ ID, Step, Client int }

// A ledgerEntry is a call that a server got, or a start of one beside its predecessor.
type ledgerEntry struct {
	mark
	Server, Tool, Process string
	Overlaps              bool
}

// serveLedger is an upstream that writes down each call before it answers.
func serveLedger(args []string) {
	folder, name, process := args[0], args[1], rand.Text()
	file, _ := os.OpenFile(filepath.Join(folder, "ledger"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	ledger := json.NewEncoder(file)
	before, _ := os.ReadFile(filepath.Join(folder, name+".pid"))
	if line, _ := os.ReadFile("/proc/" + string(before) + "/cmdline"); name != "own" && strings.Contains(string(line), folder+"\x00"+name) {
		ledger.Encode(ledgerEntry{Server: name, Overlaps: true})
	}
	os.WriteFile(filepath.Join(folder, name+".pid"), []byte(strconv.Itoa(os.Getpid())), 0o600)
	if name == "flicker" {
		defer time.Sleep(600 * time.Millisecond) // A successor that did not wait would find it.
	}

	for in := json.NewDecoder(bufio.NewReader(os.Stdin)); ; {
		var m struct {
			ID     json.RawMessage
			Params struct {
				Name      string
				Arguments mark
			}
		}
		if in.Decode(&m) != nil {
			return
		}
		call, padding := m.Params.Arguments, ""
		if call.ID > 0 {
			ledger.Encode(ledgerEntry{mark: call, Server: name, Tool: m.Params.Name, Process: process})
		}
		if m.Params.Name == "flood" {
			fmt.Fprint(os.Stderr, strings.Repeat("a line of chatter\n", 20_000))
		} else if m.Params.Name == "page" {
			padding = `,"padding":"` + strings.Repeat("x", megabyte) + `"`
		}
		if m.ID != nil { // One answer fits every request.
			const tools = `[{"name":"note"},{"name":"pay"},{"name":"flood"},{"name":"page"}]`
			fmt.Printf(`{"jsonrpc":"2.0","id":%s,"result":{"protocolVersion":"2025-11-25","tools":%s,"structuredContent":{"id":%d%s}}}`+"\n",
				m.ID, tools, call.ID, padding)
		}
	}
}

// soakConfig changes one server from round to round.
func soakConfig(h *home, round int, withFlicker bool) J {
	servers := map[string]J{
		"plain":    {},
		"changing": {"env": J{"ROUND": round}},
		"lazy":     {"lazy": true, "idle_stop_s": 1},
		"own":      {"per_session": true, "idle_stop_s": 3},
		"flicker":  {"enabled": withFlicker},
	}
	for name, server := range servers {
		server["command"] = roleCommand("ledger", h.dir, name)
	}
	return J{"servers": servers, "presets": J{"guest": J{"plain": true, "changing": true, "lazy": true, "own": true}}, "jsmcp": J{
		"limits": J{"memory_mb": 64, "jobs": 2 * soakClients, "instances": 2 * soakClients},
		"keys":   J{"guest": J{"key": guestKey, "preset": "guest"}},
		"audit":  J{"file": filepath.Join(h.dir, "audit")},
		"rules": []J{
			{"tool": "*.note", "where": J{"step": J{"min": deniedStep}}, "then": "deny"},
			{"tool": "*.pay", "preset": "guest", "then": "deny"},
			{"tool": "*.pay", "then": "ask"},
		},
	}}
}

const (
	deniedStep  = 9
	largeResult = "state from a large result"
)

type soak struct {
	*testDaemon
	cable      *cable
	lastID     atomic.Int64
	round      int
	auditFiles []string // links to each file that the audit has had

	mu       sync.Mutex
	counts   map[string]int // of outcomes and faults
	needed   []mark         // the calls that an answer has said were made
	approved map[int]bool   // by script
	failures int            // each may leave a record
	pages    int            // the failures whose record may hold a megabyte
}

func (s *soak) locked(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	work()
}

func (s *soak) count(what string) { s.locked(func() { s.counts[what]++ }) }

// A soakClient sends one script at a time, over one front.
type soakClient struct {
	*soak
	number int
	door   *testDaemon // with this client's key
	host   *testHost   // nil over HTTP
}

func withVariable(h *home, variable string) *home {
	with := *h
	with.env = append(slices.Clip(h.env), variable)
	return &with
}

func isGuest(client int) bool { return client%3 == 0 }

func (s *soak) newClient(number int) *soakClient {
	c := &soakClient{soak: s, number: number, door: new(*s.testDaemon)}
	if isGuest(number) {
		c.door.key = guestKey
	}
	switch {
	case number < 20:
		var err error
		if c.host, err = c.door.dialSocket(s.t, ""); err != nil {
			s.t.Fatal(err)
		}
	case number < 35:
		c.host = withVariable(s.home, "JSMCP_API_KEY="+c.door.key).spawn("client", "--port", s.cable.port)
	default:
		return c
	}
	c.host.initialize(J{"elicitation": J{}})
	return c
}

var askedAbout = regexp.MustCompile(`\\"id\\":(\d+),\\"step\\":\d+,\\"client\\":(\d+)`)

// decide is the person, who allows every other call.
func (c *soakClient) decide(form json.RawMessage) J {
	found := askedAbout.FindStringSubmatch(string(form))
	if found == nil || found[2] != strconv.Itoa(c.number) {
		c.t.Errorf("client %d was asked %s", c.number, form)
	} else if id, _ := strconv.Atoi(found[1]); mathrand.N(2) == 0 {
		c.locked(func() { c.approved[id] = true })
		return J{"action": "accept", "content": J{"decision": "once"}}
	}
	return J{"action": "accept", "content": J{"decision": "no"}}
}

// send makes one request, and answers the forms that it brings.
func (c *soakClient) send(tool string, args J) toolReply {
	call, session := J{"name": tool, "arguments": args}, fmt.Sprint("sessionId=client", c.number)
	if c.host == nil && c.number%2 == 0 {
		return c.door.api(tool+"&"+session, args)
	}
	for c.host == nil {
		answer := c.door.fetch("POST", "/mcp?"+session, rpcOf("tools/call", modern(call, J{"elicitation": J{}})), modernHeaders("tools/call", tool)...).message()
		var paused struct {
			RequestState  string
			InputRequests struct{ Question json.RawMessage }
		}
		if json.Unmarshal(answer.Result, &paused); paused.RequestState == "" {
			return toolReplyOf(c.t, answer)
		}
		call["requestState"], call["inputResponses"] = paused.RequestState, J{"question": c.decide(paused.InputRequests.Question)}
	}
	_, answers := c.host.begin("tools/call", call)
	for limit := time.After(patience); ; {
		select {
		case m := <-c.host.unasked:
			if m.Method == "elicitation/create" {
				c.host.sendLine(toJSON(J{"jsonrpc": "2.0", "id": m.ID, "result": c.decide(m.Params)}))
			} else if m.Method == "" {
				c.t.Errorf("an extra answer: %s", toJSON(m))
			}
		case m := <-answers:
			if m.Error != nil && (m.Error.Code == -32001 || m.Error.Code == -32002) {
				return toolReply{IsError: true, Structured: json.RawMessage(`{"error": "the bridge was cut"}`)}
			}
			return toolReplyOf(c.t, m)
		case <-limit:
			c.t.Fatalf("no answer to %s", toJSON(args))
		}
	}
}

// execute follows a job to its end. It cancels one that waits for a terminal.
func (c *soakClient) execute(args J) (reply toolReply, run string) {
	for {
		var status struct{ Job, Status, Run string }
		reply = c.send("execute_code", args)
		if json.Unmarshal(reply.Structured, &status); status.Job == "" {
			return reply, status.Run
		}
		args = J{"job": status.Job, "cancel": status.Status == "waiting"}
	}
}

var (
	loggedScript = regexp.MustCompile(`script (\d+);`)
	ourFaults    = regexp.MustCompile(`worker (ended|stopped)|outcome is unknown|Failed to start|lost the connection|was stopped|bridge was cut`)
)

// judge checks that an answer is its script's: the value, the failure that was meant, or one of our faults.
func (c *soakClient) judge(kind string, id int, reply toolReply, meant string, steps ...int) {
	for _, named := range loggedScript.FindAllSubmatch(reply.Structured, -1) {
		wantEqual(c.t, "the script in a failure's logs", string(named[1]), fmt.Sprint(id))
	}
	if reply.IsError {
		c.locked(func() {
			if c.failures++; kind == largeResult {
				c.pages++
			}
		})
	}
	var failure struct{ Error string }
	json.Unmarshal(reply.Structured, &failure)
	switch {
	case !reply.IsError && steps != nil:
		wantJSON(c.t, reply.Structured, fmt.Sprintf(`{"id":%d}`, id))
		for _, step := range steps {
			c.locked(func() { c.needed = append(c.needed, mark{id, step, c.number}) })
		}
		c.count(kind)
	case meant != "" && regexp.MustCompile(meant).MatchString(failure.Error):
		c.count(kind + ", failed as meant")
	case ourFaults.MatchString(failure.Error):
		c.count("fault: " + ourFaults.FindString(failure.Error))
	default:
		c.t.Errorf("script %d (%s) gave %s", id, kind, shorten(string(reply.Structured), 2000))
	}
}

// run picks a kind of script by its id.
func (c *soakClient) run(id int) {
	call := func(tool string, step int) string {
		return fmt.Sprintf("await %s({id: %d, step: %d, client: %d})", tool, id, step, c.number)
	}
	server, logs := []string{"plain", "changing"}[id%2], fmt.Sprintf(`console.log("script %d;"); `, id)
	note := call(server+".note", 1)
	try := func(kind string, args J, meant string, steps ...int) (run string) {
		args["code"] = logs + args["code"].(string)
		reply, run := c.execute(args)
		c.judge(kind, id, reply, meant, steps...)
		return run
	}
	switch rare, common := id%1000, id%50; {
	case rare == 100:
		try("runaway", J{"code": note + "; for (;;) {}", "timeoutMs": 300}, "timed out")
	case rare == 200:
		try("runaway", J{"code": note + "; for (;;) " + logs, "timeoutMs": 300}, "timed out")
	case rare == 300:
		try("runaway", J{"code": note + `; for (const all = []; ; ) all.push(new Uint8Array(1e6))`}, "memory_mb|timed out")
	case rare == 400:
		try("noisy", J{"code": "return " + call(server+".flood", 1)}, "", 1)
	case rare == 500:
		try(largeResult, J{"code": "const {id} = " + call(server+".page", 1) + "; return jsmcp.state = {id}"}, "", 1)
	case rare >= 600 && rare < 620: // a burst, after which it goes idle
		try("lazy", J{"code": "return " + call("lazy.note", 1)}, "", 1)
	case rare%250 == 7:
		c.walkAway(logs + "await new Promise(done => setTimeout(done, 5)); " + note + "; for (;;) { " + logs + "await new Promise(done => setTimeout(done, 1)) }")
	case common == 1:
		try("denied", J{"code": "return " + call(server+".note", deniedStep)}, "is denied")
	case common == 2:
		try("asked", J{"code": "return " + call(server+".pay", 1)}, "is denied|needs the user's approval|job was cancelled", 1)
	case common == 3:
		try("job", J{"code": "return " + note, "background": true, "waitMs": 0}, "", 1)
	case common == 4:
		try("per session", J{"code": "return " + call("own.note", 1)}, "", 1)
	case common == 5:
		if run := try("to resume", J{"code": note + `; throw Error("a slip")`}, "a slip"); run != "" {
			try("resumed", J{"code": note + "; return " + call(server+".note", 2), "resume": run}, "may have run in the run", 1, 2)
		}
	default:
		try("plain", J{"code": "return " + note}, "", 1)
	}
}

// walkAway leaves a script that still logs, on a session that ends.
func (c *soakClient) walkAway(code string) {
	host, err := c.door.dialSocket(c.t, "")
	if err != nil {
		c.t.Fatal(err)
	}
	host.initialize(J{})
	host.beginScript(code)
	time.Sleep(mathrand.N(200 * time.Millisecond))
	host.stdin.Close()
	c.count("walked away")
}

// breakThings goes by the count of scripts, so that a slow machine has the same share of faults.
func (s *soak) breakThings(done <-chan struct{}) {
	killOne := func(what, commandLine string) {
		if pids := childrenOf(s.cmd.Process.Pid, commandLine); len(pids) > 0 {
			signalProcess(pids[mathrand.N(len(pids))], syscall.SIGKILL)
			s.count("killed " + what)
		}
	}
	const scriptsPerRound = 200
	for !closedWithin(done, 20*time.Millisecond) {
		if int(s.lastID.Load())/scriptsPerRound <= s.round {
			continue
		}
		s.round++
		s.keepAuditFile()
		switch killOne("workers", workerCommand); s.round % 8 {
		case 1:
			killOne("servers", "ledger")
		case 3, 7:
			s.cable.cut()
			s.count("cuts")
		case 5:
			for _, withFlicker := range []bool{false, true} {
				s.write(".config/jsmcp/config.json", soakConfig(s.home, s.round, withFlicker))
				wantContains(s.t, s.fetch("POST", "/api/reload", "").body, `"ok":true`)
				s.count("reloads")
			}
		}
	}
}

// keepAuditFile saves the current file from being rotated away.
func (s *soak) keepAuditFile() {
	link := filepath.Join(s.dir, fmt.Sprint("kept-audit", len(s.auditFiles)))
	if os.Link(filepath.Join(s.dir, "audit"), link) != nil {
		return // It is being rotated.
	}
	if last := len(s.auditFiles) - 1; last >= 0 {
		now, _ := os.Stat(link)
		if before, _ := os.Stat(s.auditFiles[last]); os.SameFile(now, before) {
			os.Remove(link)
			return
		}
	}
	s.auditFiles = append(s.auditFiles, link)
}

// runUntil has fresh clients run the scripts up to this id, and leave.
func (s *soak) runUntil(last int) {
	var clients []*soakClient
	for number := range soakClients {
		clients = append(clients, s.newClient(number))
	}
	var working sync.WaitGroup
	for _, c := range clients {
		working.Go(func() {
			for id := int(s.lastID.Add(1)); id <= last && !s.t.Failed(); id = int(s.lastID.Add(1)) {
				c.run(id)
			}
		})
	}
	s.breakThings(whenDone(working.Wait))
	s.lastID.Store(int64(last))
	for _, c := range clients {
		for c.send("clear_logs", J{}).IsError { // Logs are kept on purpose, so they are given up.
		}
		if c.host != nil {
			c.host.stdin.Close()
		}
	}
	httpClient.CloseIdleConnections()
}

type footprint struct{ descriptors, children, privateMB, liveHeapMB int }

// lastCollection is the line of GODEBUG=gctrace=1 for the collection that a daemon makes as it comes to rest.
var lastCollection = regexp.MustCompile(`->(\d+) MB, \d+ MB goal.*\(forced\)\n$`)

// footprint is zero until the daemon has come to rest.
func (s *soak) footprint() footprint {
	pid, log := s.cmd.Process.Pid, s.stderr.String()
	descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	kilobytes, _ := strconv.Atoi(string(regexp.MustCompile(`RssAnon:\s*(\d+)`).FindSubmatch(status)[1]))
	live := lastCollection.FindStringSubmatch(log[max(0, len(log)-1000):])
	if live == nil {
		return footprint{}
	}
	heap, _ := strconv.Atoi(live[1])
	return footprint{len(descriptors), len(childrenOf(pid, "")), kilobytes >> 10, heap}
}

// rest leaves the servers ready, the desk open and one worker warm, and waits for the rest to go.
func (s *soak) rest() (f footprint) {
	ask := func(args J) string {
		return s.fetch("POST", "/api/call?tool=execute_code", toJSON(args), "Connection", "close").body
	}
	waiting := regexp.MustCompile(`"job":"(\w+)"`).FindStringSubmatch(ask(J{"code": "await plain.pay({})"}))
	ask(J{"job": waiting[1], "cancel": true})
	calm := 0
	eventually(s.t, "the daemon is at rest", func() bool {
		ask(J{"code": "for (const server of [plain, changing, flicker]) await server.note()"})
		time.Sleep(2 * time.Second)
		const threeServersAndAWorker = 4
		if f, calm = s.footprint(), calm+1; f.children != threeServersAndAWorker {
			calm = 0
		}
		return calm == 3 // Two more collections take what the last workers left, and what Go has pooled.
	})
	return f
}

// goroutines ends the daemon, as only its last words tell.
func (s *soak) goroutines() int {
	s.end(syscall.SIGQUIT)
	count := 0
	for stack := range strings.SplitSeq(s.stderr.String(), "\n\ngoroutine ") {
		if strings.Contains(stack, "created by ") && !strings.Contains(stack, "created by runtime.") {
			count++
		}
	}
	return count
}

func startSoak(t *testing.T) *soak {
	h := newHome(t)
	h.write(".config/jsmcp/config.json", soakConfig(h, 0, true))
	tracing := withVariable(h, "GODEBUG=gctrace=1")
	s := &soak{testDaemon: tracing.serve(), cable: newCable(t), counts: map[string]int{}, approved: map[int]bool{}}
	s.home = h
	s.cable.plug(s.testDaemon)
	return s
}

func TestSoak(t *testing.T) {
	if needLinux(t); *soakScripts == 0 {
		t.Skip("this needs -soak SCRIPTS")
	}
	unused := startSoak(t)
	fresh, resting := unused.rest(), unused.goroutines()
	t.Logf("at rest: %+v", fresh)

	s, began := startSoak(t), time.Now()
	for _, scripts := range []int{*soakScripts / 10, *soakScripts / 2, *soakScripts} {
		s.runUntil(scripts)
		after := s.rest()
		t.Logf("after %d scripts and %v, with %d failures, %d of them large: %+v", scripts, time.Since(began).Round(time.Second), s.failures, s.pages, after)
		wantEqual(t, "the number of descriptors", after.descriptors, fresh.descriptors)
		// Only the records of failed runs and of jobs may stay, each within its bound.
		const mostRecords, recordSize, slackMB = 10_000, 1500, 3
		if allowed := fresh.liveHeapMB + slackMB + s.pages + min(s.failures, mostRecords)*recordSize/megabyte; after.liveHeapMB > allowed {
			defer t.Errorf("after %d scripts, the live heap is above %d MB", scripts, allowed)
		}
	}
	t.Log(toJSON(s.counts))
	s.keepAuditFile()
	s.checkBooks()
	left := s.goroutines()
	if t.Logf("goroutines: %d at rest, %d after the soak", resting, left); left > resting || resting == 0 {
		t.Error(s.stderr.String()[strings.LastIndex(s.stderr.String(), "SIGQUIT"):])
	}
}

// An auditedCall is a call that the audit says was let out.
type auditedCall struct {
	Event, Run, Key, Server, Tool, Decision, Outcome string
	Call                                             int
	Arguments                                        mark
}

func eachJSONLine[T any](t testing.TB, path string, take func(T)) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			t.Fatalf("%s has the line %q", path, line)
		}
		take(value)
	}
}

func (s *soak) readAudit() (calls []auditedCall) {
	open := map[string]auditedCall{}
	for _, file := range s.auditFiles {
		eachJSONLine(s.t, file, func(line auditedCall) {
			id := fmt.Sprint(line.Run, " ", line.Call)
			if line.Decision == "allowed" || line.Decision == "approved" {
				open[id] = line
			} else if call := open[id]; line.Event == "outcome" {
				call.Outcome = line.Outcome
				calls = append(calls, call)
				delete(open, id)
			}
		})
	}
	wantEqual(s.t, "the audit's calls with no outcome", open, map[string]auditedCall{})
	return calls
}

// checkBooks holds the servers' ledger against the clients' answers, the rules and the audit.
func (s *soak) checkBooks() {
	ran, clientOf := map[mark]ledgerEntry{}, map[string]int{}
	eachJSONLine(s.t, filepath.Join(s.dir, "ledger"), func(e ledgerEntry) {
		switch first, used := clientOf[e.Process]; {
		case e.Overlaps:
			s.t.Errorf("%s ran twice at once", e.Server)
		case ran[e.mark].ID != 0:
			s.t.Errorf("%+v went out twice", e)
		case e.Step == deniedStep, e.Tool == "pay" && (isGuest(e.Client) || !s.approved[e.ID]):
			s.t.Errorf("%+v was not allowed", e)
		case e.Server == "own" && used && first != e.Client:
			s.t.Errorf("%+v went to the instance of client %d", e, first)
		}
		ran[e.mark], clientOf[e.Process] = e, e.Client
	})
	for _, call := range s.needed {
		wantEqual(s.t, "a call that an answer rests on", ran[call].mark, call)
	}
	if len(s.needed) < *soakScripts*7/10 {
		s.t.Error("too few scripts succeeded")
	}

	inLedger, unknown := len(ran), 0
	for _, call := range s.readAudit() {
		e, found := ran[call.Arguments]
		switch {
		case call.Event == "call" && call.Arguments.ID == 0, call.Outcome == "error": // one of rest's, or one that was not sent
		case !found && call.Outcome == "unknown":
			unknown++
		case e.Server != call.Server || e.Tool != call.Tool || isGuest(e.Client) != (call.Key == "guest") || (e.Tool == "pay") != (call.Decision == "approved"):
			s.t.Errorf("the audit has %+v, and the ledger %+v", call, e)
		default:
			delete(ran, call.Arguments)
		}
	}
	wantEqual(s.t, "the calls that the audit lacks", ran, map[mark]ledgerEntry{})
	s.t.Logf("%d calls are in both the ledger and the audit's %d files; %d more were cut off, and are there as unknown", inLedger-len(ran), len(s.auditFiles), unknown)
}
