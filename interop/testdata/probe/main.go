// Probe is an MCP server that tells how it was started. With CHILD set to an address, it
// and a child that ignores stdin each hold a connection to that address for as long as they live.
package main

import (
	"encoding/json"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
)

func main() {
	if address := os.Getenv("CHILD"); address != "" {
		lifeline, err := net.Dial("tcp", address)
		if err != nil {
			log.Fatal(err)
		}
		if slices.Contains(os.Args, "child") {
			io.Copy(io.Discard, lifeline)
			return
		}
		defer lifeline.Close()
		self, _ := os.Executable()
		if err := exec.Command(self, "child").Start(); err != nil {
			log.Fatal(err)
		}
	}
	results := map[string]any{
		"initialize": json.RawMessage(`{"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}`),
		"tools/list": json.RawMessage(`{"tools": [{"name": "args", "inputSchema": {"type": "object"}}]}`),
		"tools/call": map[string]any{"content": []any{}, "structuredContent": map[string]any{"args": os.Args[1:]}},
	}
	for in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var request struct {
			ID     json.RawMessage
			Method string
		}
		if in.Decode(&request) != nil {
			return
		}
		if request.ID != nil {
			out.Encode(map[string]any{"jsonrpc": "2.0", "id": request.ID, "result": results[request.Method]})
		}
	}
}
