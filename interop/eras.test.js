// The official clients of both eras, on every front, before an upstream that is only modern.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { Home, eras, execute, freePort, jsmcp, startServer } from "./harness.js";

const upstream = [process.execPath, join(import.meta.dirname, "modern-server.js")];

for (const [era, sdk] of Object.entries(eras)) {
  for (const front of ["run", "client", "URL and key"]) {
    test(`a ${era} host, by ${front}`, async (t) => {
      const port = await freePort();
      await startServer(t, [...upstream, `${port}`], {}, /ready/);
      const home = new Home({ servers: { local: { command: upstream, timeout: 90000 }, remote: { url: `http://127.0.0.1:${port}/mcp` } } });
      const daemon = front !== "run" && (await home.serve(t));
      const transport = front === "URL and key"
        ? new sdk.HTTP(daemon.url, { requestInit: { headers: { Authorization: `Bearer ${daemon.key}` } } })
        : new sdk.Stdio({ command: jsmcp, args: daemon ? ["client", "--port", daemon.port] : ["run"], env: home.env, stderr: "ignore" });

      const client = new sdk.Client({ name: "interop", version: "1" }, { capabilities: { elicitation: {} }, ...sdk.options });
      const questions = [];
      client.setRequestHandler(sdk.elicit, ({ params }) => {
        questions.push(params.message);
        return { action: "accept", content: { sure: true } };
      });
      t.after(() => client.close());
      await client.connect(transport);
      assert.equal((await client.listTools()).tools.length, 5);
      assert.match(client.getInstructions(), /local, remote/);

      for (const server of ["local", "remote"]) {
        const code = `return [await ${server}.greet({place: "Zürich"}), await ${server}.confirm(), await ${server}.grow()]`;
        assert.deepEqual(await execute(client, code), { value: ["hello Zürich", "sure: true", "grown"] });
        assert.equal(questions.shift(), `The MCP server "${server}" asks: Sure?`);
        await t.waitFor(async () => assert.deepEqual(await execute(client, `return ${server}.later()`), { value: "here" }), { timeout: 60000 });
      }
    });
  }
}
