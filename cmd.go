// The commands run, exec, status and check.

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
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
	host := newHost(hub, o.presetOrDefault(), sessionID{name: "stdio"})
	serveStdio(ctx, host.peer, c.limits.message, func(grace context.Context) {
		hub.drain(grace)
		hub.shutDown()
	})
	return nil
}

func runExec(ctx context.Context, o *options) error {
	args, err := o.scriptArguments(ctx)
	if err != nil {
		return err
	}
	execute := execLocally
	if o.given("host") || o.given("port") {
		if o.given("config") {
			return usageErrorf("a daemon has its own config, so --config cannot go with --host or --port")
		}
		execute = execOnDaemon
	}
	result, err := execute(ctx, o, args)
	if err != nil {
		return err
	}
	flushLog()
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
func (o *options) scriptArguments(ctx context.Context) (object, error) {
	code, err := []byte(o.operand), error(nil)
	switch {
	case (len(o.operands) > 0) == (o.file != ""):
		return nil, usageErrorf("exec takes one script: CODE, - for stdin, or -f FILE")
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
	args := object{{"code", quote(string(code))}, {"timeoutMs", integer(o.timeoutMs)}}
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
	sc := scope{preset: o.presetOrDefault(), session: sessionID{name: "exec"}, console: printConsole}
	return hub.call(ctx, sc, toolExecute, args)
}

// execOnDaemon uses a session of its own, to get this script's console lines and no others.
func execOnDaemon(ctx context.Context, o *options, args object) (object, error) {
	address := o.daemonAddress("exec-" + rand.Text())
	result, err := address.call(ctx, toolExecute, args)
	if err != nil {
		return nil, err
	}
	address.isLast = true // or results that nobody can reach would crowd out other sessions
	fetched, err := address.call(ctx, toolFetchLogs, nil)
	if err != nil {
		logf("the script's console output is lost: %v", err)
	}
	logs := fetched.child("structuredContent")
	if dropped := logs.get("dropped"); dropped != nil {
		printConsole("warn", fmt.Sprintf("(%s earlier lines were dropped: jsmcp.limits.log_kb)", dropped))
	}
	for line := range elements(logs.get("logs")) {
		printConsole("", asObject(line).text("message"))
	}
	return result, nil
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
		if r.Error != nil {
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
		lines = append(lines, strings.TrimSuffix("- "+t.Name+": "+oneLine(t.Description), ": "))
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
	address := o.daemonAddress("")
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

type checkReport struct {
	Servers  []serverReport `json:"servers"`
	Problems []problem      `json:"problems"`
}

func runCheck(ctx context.Context, o *options) error {
	report := &checkReport{Servers: []serverReport{}, Problems: []problem{}}
	c, err := o.loadConfig()
	if bad, ok := errors.AsType[*configError](err); ok {
		report.add(o, bad.problems...)
	} else if err != nil && o.json {
		report.add(o, problem{Severity: "error", File: o.config, Message: err.Error()})
	} else if err != nil {
		return err
	} else {
		report.add(o, c.warnings...)
		if err := report.checkServers(ctx, o, c); err != nil {
			return err
		}
	}
	if o.json {
		printJSON(report)
	}
	if c == nil || slices.ContainsFunc(report.Servers, func(r serverReport) bool { return !r.OK }) {
		return errReported
	}
	return nil
}

func (report *checkReport) add(o *options, problems ...problem) {
	report.Problems = append(report.Problems, problems...)
	if !o.json {
		for _, p := range problems {
			printIndented("", p.String())
		}
	}
}

func (report *checkReport) checkServers(ctx context.Context, o *options, c *config) error {
	name := o.presetOrDefault()
	if o.operand != "" {
		var err error
		if c, err = narrowed(c, name, o.operand); err != nil {
			return err
		}
	}
	muteLog() // The report has each failure and its stderr.
	hub, err := startHub(c, []string{name}, false)
	if err != nil {
		return err
	}
	defer hub.shutDown()
	servers := hub.view(name).servers
	states := awaitStarts(ctx, servers)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for i, server := range servers {
		s := states[i]
		r := serverReport{serverStatus: server.statusIn(s)}
		if r.OK {
			seen, _ := server.catalog(s.list)
			r.ToolCount, r.Protocol, r.StartMs = new(len(seen.tools)), s.conn.version, max(1, s.took.Milliseconds())
			report.add(o, doubtsAbout(c.path, server, s)...)
		}
		if r.OK && o.tools {
			result, _ := hub.listTools(ctx, name, object{{"server", quote(r.Name)}})
			r.addTools(result)
		}
		report.Servers = append(report.Servers, r)
	}
	if !o.json {
		printReports(report.Servers, o.operand != "")
		if len(servers) == 0 {
			fmt.Printf("The preset %q of %s has no servers.\n", name, c.path)
		}
	}
	return nil
}

// narrowed copies a config with one server in a preset, even one that it leaves out.
func narrowed(c *config, presetName, serverName string) (*config, error) {
	p, presetErr := c.preset(presetName)
	server, serverErr := c.server(serverName)
	if err := errors.Join(presetErr, serverErr); err != nil {
		return nil, err
	}
	only := grant{server: server.name, all: true}
	if i := slices.IndexFunc(p.grants, func(g grant) bool { return g.server == server.name }); i >= 0 {
		only = p.grants[i]
	}
	narrow := *c
	narrow.presets = map[string]*preset{presetName: {name: presetName, grants: []grant{only}}}
	return &narrow, nil
}

// doubtsAbout warns of what only a running server can show.
func doubtsAbout(file string, server *serverView, s *upstreamState) (warnings []problem) {
	warn := func(line int, format string, args ...any) {
		warnings = append(warnings, problem{Severity: "warning", File: file, Line: line, Message: fmt.Sprintf(format, args...)})
	}
	c := server.config
	for _, idle := range slices.Concat(
		unmatchedBlocks(c.naming, s.list.prefix, s.list.tools),
		unmatchedSelectors(c.naming, server.grant.only, s.list.prefix, s.list.tools),
	) {
		warn(idle.line, "the selector %s matches no tool of %s; jsmcp check %s --tools lists them", idle.source, c.name, c.name)
	}
	for _, reason := range s.listed.skipped {
		warn(c.line, "%s: left out: %s", c.name, server.upstream.secrets.mask(reason))
	}
	if s.took > c.timeout {
		warn(c.line, `%s took longer to start than its "timeout" of %d ms, so list_servers may show it as still starting; raise it if that lasts`,
			c.name, c.timeout.Milliseconds())
	}
	return warnings
}

// awaitStarts waits out each server's first start. A terminal is told which are slow.
func awaitStarts(ctx context.Context, servers []*serverView) []*upstreamState {
	states := make([]*upstreamState, len(servers))
	var starting sync.WaitGroup
	for i, server := range servers {
		starting.Go(func() { states[i] = server.upstream.settled(ctx) })
	}
	done, began := whenDone(starting.Wait), time.Now()
	info, err := os.Stderr.Stat()
	onTerminal := err == nil && info.Mode()&os.ModeCharDevice != 0
	const width = 79
	for !closedWithin(done, 250*time.Millisecond) {
		var slow []string
		for _, server := range servers {
			if s := server.upstream.state.Load(); s.phase == phaseStarting && s.attempt == 1 {
				slow = append(slow, server.config.name)
			}
		}
		if onTerminal {
			line := fmt.Sprintf("%.0f s: starting %s", time.Since(began).Seconds(), strings.Join(slow, ", "))
			fmt.Fprintf(os.Stderr, "\r%-*s", width, shorten(line, width))
		}
	}
	if onTerminal {
		fmt.Fprintf(os.Stderr, "\r%*s\r", width, "")
	}
	return states
}
