// The commands run, exec, status, reload, restart, audit and approve.

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

func runStdio(ctx context.Context, o *options) error {
	c, err := o.loadConfig()
	if err != nil {
		return err
	}
	logWarnings(c)
	hub, err := startHub(c, []string{o.presetOrDefault()}, false)
	if err != nil {
		return err
	}
	host := newHost(hub, newScope("", o.presetOrDefault(), "stdio"))
	serveStdio(ctx, host.peer, c.limits.message, func(grace context.Context) {
		hub.drain(grace)
		hub.shutDown()
	})
	return nil
}

func runExec(ctx context.Context, o *options) error {
	args, err := scriptArguments(ctx, o)
	if err != nil {
		return err
	}
	execute := execLocally
	if o.given("host") || o.given("port") || o.given("url") {
		if o.given("config") {
			return usageErrorf("a daemon has its own config, so --config cannot go with --host, --port or --url")
		}
		execute = execOnDaemon
	}
	result, err := execute(ctx, o, args)
	if err != nil {
		return err
	}
	flushLog()
	for _, notice := range noticesOf(result) {
		printConsole("", notice)
	}
	if result.isTrue("isError") {
		return scriptError(result)
	}
	value := valueOf(result)
	text, ok := asString(value)
	if !ok {
		text = string(value)
	}
	_, err = fmt.Println(text)
	return err
}

// scriptArguments builds the arguments of execute_code.
func scriptArguments(ctx context.Context, o *options) (object, error) {
	code, err := []byte(o.operand), error(nil)
	switch {
	case (len(o.operands) > 0) == (o.file+o.script != "") || o.file != "" && o.script != "":
		return nil, usageErrorf("exec takes one script: CODE, - for stdin, -f FILE or --script NAME")
	case o.timeoutMs < 1 || o.timeoutMs > maxTimeoutMs:
		return nil, usageErrorf("--timeout must be from 1 to %d", maxTimeoutMs)
	case o.operand == "-" || o.file == "-":
		select {
		case <-whenDone(func() { code, err = io.ReadAll(os.Stdin) }):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	case isScriptFile(o.operand):
		return nil, usageErrorf("%s is a file; to run it, write -f before it", o.operand)
	case o.file != "":
		code, err = os.ReadFile(o.file)
	}
	if err != nil {
		return nil, err
	}
	args := object{{"code", quote(string(code))}, {"script", quote(o.script)}, {"timeoutMs", integer(o.timeoutMs)}}
	if o.data != "" {
		if err := json.Unmarshal([]byte(o.data), new(json.RawMessage)); err != nil {
			return nil, usageErrorf("--data is not JSON: %v", err)
		}
		args = append(args, field{"data", []byte(o.data)})
	}
	return args, nil
}

func isScriptFile(operand string) bool {
	_, err := os.Stat(operand)
	return err == nil && strings.HasSuffix(operand, "js")
}

func execLocally(ctx context.Context, o *options, args object) (object, error) {
	c, err := o.loadConfig()
	if errors.Is(err, errNoConfig) {
		c, err = emptyConfig(), nil
	}
	if err != nil {
		return nil, err
	}
	logWarnings(c)
	hub, err := startHub(c, []string{o.presetOrDefault()}, false)
	if err != nil {
		return nil, err
	}
	defer hub.shutDown()
	defer hub.drain(ctx) // Calls that were not awaited end by the script's deadline.
	sc, f := newScope("", o.presetOrDefault(), "exec"), &front{console: printConsole}
	return seeThrough(ctx, args, func(ctx context.Context, args object) (object, error) { return hub.call(ctx, sc, f, toolExecute, args) })
}

// execOnDaemon uses a session of its own, to get this script's console lines and no others.
func execOnDaemon(ctx context.Context, o *options, args object) (object, error) {
	address := addressOf(o, "exec-"+rand.Text())
	result, err := seeThrough(ctx, args, func(ctx context.Context, args object) (object, error) { return address.call(ctx, toolExecute, args) })
	if err != nil {
		return nil, err
	}
	fetched, err := address.endSession(ctx, toolFetchLogs)
	if err != nil {
		logf("the script's console output is lost: %v", err)
	}
	logs := fetched.child("structuredContent")
	if dropped := logs.get("dropped"); dropped != nil {
		printConsole("warn", fmt.Sprintf("(%s earlier lines were dropped: jsmcp.limits.log_kb)", dropped))
	}
	for line := range elements(logs.get("logs")) {
		if text := asObject(line).text("message"); !slices.Contains(noticesOf(result), text) {
			printConsole("", text)
		}
	}
	return result, nil
}

// seeThrough follows a script that has become a job, and puts its questions to the terminal.
func seeThrough(ctx context.Context, args object, execute func(context.Context, object) (object, error)) (object, error) {
	result, err := execute(ctx, args)
	var person *terminal
	for result.child("_meta").isTrue(metaJob) {
		var status jobStatus
		result.child("structuredContent").decode(&status)
		args = object{{"job", quote(status.Job)}}
		for _, call := range status.Waiting {
			if person == nil {
				person = ownTerminal()
			}
			if err := person.settle(ctx, call); err != nil {
				logf("%v", err)
			}
		}
		if result, err = execute(ctx, args); ctx.Err() != nil {
			return execute(context.WithoutCancel(ctx), args.with("cancel", jsonTrue))
		}
	}
	return result, err
}

func noticesOf(result object) []string {
	texts := textsOf(result)
	return texts[min(1, len(texts)):]
}

func printConsole(_, text string) { fmt.Fprintln(os.Stderr, inertLines(text)) }

// scriptError words a failure report for a person. Its logs were printed already.
func scriptError(result object) error {
	var report failureReport
	if result.child("structuredContent").decode(&report); report.Message == "" {
		report.Message = reasonOf(result, nil)
	}
	lines := []string{report.Message}
	if report.Line > 0 {
		lines = append(lines, fmt.Sprintf("  at line %d, column %d", report.Line, report.Column))
	}
	for _, call := range report.Calls {
		line := fmt.Sprintf("  %s of %s.%s: %s %s", plural(call.Count, "call"), call.Server, call.Tool, call.Outcome, call.Args)
		lines = append(lines, strings.TrimRight(line, " "))
	}
	return errors.New(strings.Join(lines, "\n"))
}

type serverReport struct {
	serverStatus
	Tools *[]toolListing `json:"tools,omitempty"` // nil unless asked for

	// Only check knows these.
	ToolCount *int   `json:"toolCount,omitempty"`
	Protocol  string `json:"protocol,omitempty"`
	StartMs   int64  `json:"startMs,omitempty"`
}

// addTools takes the tools from a result of list_tools({server}).
func (r *serverReport) addTools(result object) {
	tools := []toolListing{}
	if result.isTrue("isError") {
		r.OK, r.Error = false, &serverError{Message: reasonOf(result, nil)}
	} else {
		json.Unmarshal(result.child("structuredContent").get("tools"), &tools)
	}
	r.Tools = &tools
}

func printJSON(v any) {
	var out bytes.Buffer
	json.Indent(&out, encode(v), "", "  ")
	fmt.Println(&out)
}

// printReports leaves out the name and the headings for a server that was asked for by name.
func printReports(reports []serverReport, named bool) {
	for _, r := range reports {
		state, heading, lines := "ok", "tools", r.toolLines()
		if r.Idle {
			state = "ok, idle"
		} else if r.Error != nil {
			state, heading, lines = "error: "+oneLine(r.Error.Message), "stderr", nil
			if r.Error.Stderr != "" {
				lines = strings.Split(inertLines(r.Error.Stderr), "\n")
			}
		}
		if named && r.Error == nil && lines != nil {
			printIndented("", lines...)
			continue
		}
		if !named {
			state = r.Name + ": " + state
		}
		printIndented("", state)
		if r.ToolCount != nil {
			printIndented("  ", fmt.Sprintf("%s, protocol %s, started in %d ms", plural(*r.ToolCount, "tool"), r.Protocol, r.StartMs))
		}
		if lines != nil {
			printIndented("  ", heading+":")
			printIndented("    ", lines...)
		}
	}
}

func (r serverReport) toolLines() (lines []string) {
	if r.Tools == nil {
		return nil
	}
	for _, t := range *r.Tools {
		name := t.Name
		if t.Rules != "" {
			name += " (" + t.Rules + ")"
		}
		lines = append(lines, strings.TrimSuffix("- "+name+": "+oneLine(t.Description), ": "))
	}
	if lines == nil {
		return []string{"No tools."}
	}
	return lines
}

func printIndented(indent string, lines ...string) {
	for _, line := range lines {
		fmt.Println(indent + inert(line))
	}
}

type statusReport struct {
	Servers []serverReport `json:"servers"`
}

func runStatus(ctx context.Context, o *options) error {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*minStartLimit, errors.New("it took two minutes"))
	defer cancel()
	address := addressOf(o, "")
	result, err := address.call(ctx, toolListServers, nil)
	if err != nil {
		return err
	}
	var report statusReport
	if result.child("structuredContent").decode(&report); report.Servers == nil {
		return fmt.Errorf("the daemon gave no list of servers: %s", shorten(reasonOf(result, nil), 300))
	}
	if o.operand != "" {
		if report.Servers, err = onlyServer(report.Servers, o.operand); err != nil {
			return err
		}
	}
	for i, server := range report.Servers {
		if o.tools && server.OK {
			result, err := address.call(ctx, toolListTools, object{{"server", quote(server.Name)}})
			if err != nil {
				result = errorResult(err)
			}
			report.Servers[i].addTools(result)
		}
	}
	switch {
	case o.json:
		printJSON(report)
	case len(report.Servers) == 0:
		fmt.Println("The daemon's preset has no servers.")
	default:
		printReports(report.Servers, o.operand != "")
	}
	return nil
}

// onlyServer picks a server by either spelling of its name.
func onlyServer(servers []serverReport, name string) ([]serverReport, error) {
	var names []string
	for _, server := range servers {
		names = append(names, server.Name)
	}
	i := slices.Index(names, globalNameFor(name))
	if i < 0 {
		return nil, fmt.Errorf("the daemon's preset has no server %q.%s", shorten(name, 100), didYouMean(name, names))
	}
	return servers[i : i+1], nil
}

func runReload(ctx context.Context, o *options) error {
	answer, err := addressOf(o, "").post(ctx, "/api/reload", url.Values{}, nil, "lines")
	var report reloadReport
	answer.decode(&report)
	if printIndented("", report.Lines...); err == nil && !report.OK {
		return errReported
	}
	return err
}

func runRestart(ctx context.Context, o *options) error {
	if o.operand == "" {
		return usageErrorf("restart needs a server: jsmcp restart SERVER")
	}
	answer, err := addressOf(o, "").post(ctx, "/api/restart", url.Values{"server": {o.operand}}, nil, "name")
	if err != nil {
		return err
	}
	var report serverReport
	answer.decode(&report)
	if printReports([]serverReport{report}, false); !report.OK {
		return errReported
	}
	return nil
}

func runAudit(_ context.Context, o *options) error {
	c, err := loadConfig(o.config)
	if errors.Is(err, errNoConfig) {
		c, err = emptyConfig(), nil
	}
	if err != nil {
		return err
	} else if o.count < 1 {
		return usageErrorf("-n must be 1 or more")
	}
	path := cmp.Or(c.audit.file, dataPath("audit.jsonl"))
	lines, err := lastAuditLines(path, o.count)
	if c.audit.file == "" {
		logf("the audit is off; turn it on with jsmcp.audit: true")
	}
	for _, text := range lines {
		var line auditLine
		if json.Unmarshal(text, &line); o.json {
			fmt.Printf("%s\n", visible(bytes.TrimSpace(text)))
		} else {
			fmt.Println(line)
		}
	}
	return err
}

func isTerminal(file *os.File) bool {
	info, err := file.Stat()
	null, _ := os.Stat(os.DevNull)
	return err == nil && info.Mode()&os.ModeCharDevice != 0 && !os.SameFile(info, null)
}

func runApprove(ctx context.Context, o *options) error {
	if !o.list && (o.json || !isTerminal(os.Stdin)) {
		return errors.New("only a person at a terminal may approve a call; jsmcp approve --list shows what waits")
	}
	person := &terminal{bufio.NewReader(os.Stdin), os.Stdout}
	for answered := 0; ; answered++ {
		waiting, err := waitingCalls(ctx, o.operand)
		switch {
		case err != nil:
			return err
		case o.json:
			fmt.Printf("%s\n", visible(encode(waitingList{waiting})))
			return nil
		case len(waiting) == 0 && answered == 0 && o.operand != "":
			return fmt.Errorf("no question %q waits; jsmcp approve --list shows those that do", o.operand)
		case len(waiting) == 0:
			fmt.Println("No call waits.")
			return nil
		case o.list:
			for _, call := range waiting {
				printIndented("", fmt.Sprintf("%s %s.%s %s", call.ID, call.Server, call.Tool, visible(call.Arguments)))
			}
			return nil
		}
		if err := person.ask(ctx, waiting[0]); err != nil || o.operand != "" {
			return err
		}
		pause(ctx, 300*time.Millisecond) // The script may have a next question.
	}
}

// waitingCalls returns the one with this id, or all if it is "".
func waitingCalls(ctx context.Context, id string) ([]waitingCall, error) {
	answers, err := callDesks(ctx, methodWaiting, nil)
	waiting := []waitingCall{}
	for _, answer := range answers {
		var list waitingList
		answer.decode(&list)
		waiting = append(waiting, list.Waiting...)
	}
	return slices.DeleteFunc(waiting, func(call waitingCall) bool { return id != "" && call.ID != id }), err
}

// A terminal is where a person answers. Its in is nil if there is none.
type terminal struct {
	in  *bufio.Reader
	out io.Writer
}

// ownTerminal looks past a stdin that is a script or a pipe.
func ownTerminal() *terminal {
	if isTerminal(os.Stdin) {
		return &terminal{bufio.NewReader(os.Stdin), os.Stderr}
	} else if tty, err := os.OpenFile(terminalDevice, os.O_RDWR, 0); err == nil && isTerminal(tty) {
		return &terminal{bufio.NewReader(tty), os.Stderr}
	}
	return &terminal{}
}

// settle answers a question of exec's own script. With no terminal, the answer is no.
func (t *terminal) settle(ctx context.Context, call waitingCall) error {
	flushLog()
	waiting, err := waitingCalls(ctx, call.ID)
	switch {
	case len(waiting) == 0:
		return cmp.Or(err, fmt.Errorf("%s.%s waits for jsmcp approve, by the user who runs the daemon", call.Server, call.Tool))
	case t.in == nil:
		err = errors.New("there is no terminal to ask on")
	default:
		err = t.ask(ctx, waiting[0])
	}
	if err != nil {
		sendDecision(ctx, call, decisionNo)
	}
	return err
}

func (t *terminal) ask(ctx context.Context, call waitingCall) error {
	fmt.Fprintf(t.out, "%s\n\n%s\n", call.describe(0), decisionsHelp)
	for {
		fmt.Fprintf(t.out, "Allow %s? [%s] ", inert(call.Server+"."+call.Tool), strings.Join(decisions, "/"))
		var line string
		var err error
		select {
		case <-whenDone(func() { line, err = t.in.ReadString('\n') }):
		case <-ctx.Done():
			return errors.New("no answer was given")
		}
		if err != nil {
			return errors.New("no answer was given")
		} else if decision := strings.ToLower(strings.TrimSpace(line)); slices.Contains(decisions, decision) {
			return sendDecision(ctx, call, decision)
		}
	}
}

func sendDecision(ctx context.Context, call waitingCall, decision string) error {
	taken, err := callDesks(ctx, methodDecide, object{{"id", quote(call.ID)}, {"decision", quote(decision)}})
	if err == nil && len(taken) == 0 {
		return errors.New("that question no longer waits, so the answer changed nothing")
	}
	return err
}
