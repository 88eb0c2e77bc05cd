// The released build, made from this repository's history, works with today's in either role.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { Home, build, execute, jsmcp, pinned, root } from "./harness.js";

const source = new Home().dir;
execFileSync("git", ["archive", "--output", join(source, "source.tar"), "d59bbbf"], { cwd: root });
execFileSync("tar", ["-xf", "source.tar"], { cwd: source });
const released = build(".", join(source, "jsmcp"), { cwd: source });

for (const [name, client, server] of [
  ["the released client, status and exec work with today's server", released, jsmcp],
  ["today's client, status and exec work with the released server", jsmcp, released],
]) {
  test(name, async (t) => {
    const home = new Home({ servers: { everything: { command: pinned("mcp-server-everything"), timeout: 90000 } } });
    home.binary = server;
    const { port } = await home.serve(t);
    home.binary = client;

    const args = ["client", "default", "--port", port, "--session-id", "kept"];
    const host = await home.connect(t, { args });
    const call = async (name, args) => (await host.callTool({ name, arguments: args })).structuredContent;
    assert.deepEqual((await host.listTools()).tools.map((tool) => tool.name), ["list_servers", "list_tools", "execute_code", "fetch_logs", "clear_logs"]);
    assert.deepEqual(await call("list_servers"), { servers: [{ name: "everything", ok: true }] });
    assert.match((await call("list_tools", { tools: ["get_sum"] })).servers[0].tools[0], /everything\.get_sum\(/);
    const sum = `console.log("adding"); jsmcp.state.n = 1; return everything.get_sum({a: data.a, b: 1})`;
    assert.deepEqual(await execute(host, sum, { a: 2 }), { value: "The sum of 2 and 1 is 3." });
    assert.deepEqual((await call("fetch_logs")).logs.map((line) => line.message), ["adding"]);
    assert.deepEqual(await call("clear_logs"), { cleared: 0 });
    assert.partialDeepStrictEqual(await call("execute_code", { code: `await everything.echo({message: "a"});\nthrow new Error("halt")` }), {
      error: "halt", line: 2, calls: [{ server: "everything", tool: "echo", outcome: "ok", count: 1 }],
    });
    assert.deepEqual(await execute(await home.connect(t, { args }), "return jsmcp.state"), { n: 1 });

    assert.partialDeepStrictEqual(await home.run("status", "--port", port), { code: 0, stdout: "everything: ok\n" });
    const { servers } = JSON.parse((await home.run("status", "--json", "--tools", "--port", port)).stdout);
    assert.partialDeepStrictEqual(servers, [{ name: "everything", ok: true, tools: [{ name: "get-sum" }] }]);

    assert.deepEqual(await home.run("exec", sum, "--data", '{"a": 4}', "--port", port), { code: 0, stdout: "The sum of 4 and 1 is 5.\n", stderr: "adding\n" });
    const failed = await home.run("exec", `throw new Error("halt")`, "--port", port);
    assert.equal(failed.code, 1);
    assert.match(failed.stderr, /halt/);

    home.env.JSMCP_API_KEY = "wrong";
    assert.equal((await home.run("status", "--port", port)).code, 1);
  });
}
