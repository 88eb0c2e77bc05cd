// Two sessions of one daemon in front of @playwright/mcp, with Debian's chromium.

import "./isolate.js";
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { Home, execute, pinned } from "./harness.js";

const timeout = 90000;
const chromium = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const command = pinned("playwright-mcp", "--headless", "--isolated", "--executable-path", chromium, ...(process.getuid() === 0 ? ["--no-sandbox"] : []));

/**
 * Has two sessions each open a page of their own name.
 * @param {import("node:test").TestContext} t
 * @param {object} settings of the server
 */
async function openTwoPages(t, settings) {
  const open = new Set(); // Each page holds a request for as long as it is shown.
  const site = createServer((request, response) => {
    const [, name, held] = request.url.split("/");
    if (!held) return response.writeHead(200, { "Content-Type": "text/html" }).end(`<title>${name}</title><script>fetch("/${name}/held")</script>`);
    open.add(name);
    response.on("close", () => open.delete(name));
  });
  t.after(() => site.close().closeAllConnections());
  await once(site.listen(0, "127.0.0.1"), "listening");

  const home = new Home({ servers: { browser: { command, cwd: new Home().dir, timeout, ...settings } } });
  const { port } = await home.serve(t);
  const sessions = [];
  for (const name of ["first", "second"]) {
    const session = await home.connect(t, { args: ["client", "--port", port] });
    await execute(session, "await browser.browser_navigate(data)", { url: `http://127.0.0.1:${site.address().port}/${name}` });
    sessions.push(session);
  }
  return { sessions, pagesBecome: (...names) => t.waitFor(() => assert.deepEqual([...open].sort(), names), { timeout }) };
}

const titleIn = async (session) => (await execute(session, `return browser.browser_evaluate({function: "() => document.title"})`)).value.match(/"(\w+)"/)[1];

test("with per_session each keeps its own page, which closes when it leaves", async (t) => {
  const { sessions: [first, second], pagesBecome } = await openTwoPages(t, { per_session: true });
  assert.deepEqual([await titleIn(first), await titleIn(second)], ["first", "second"]);
  await pagesBecome("first", "second");
  await first.close();
  await pagesBecome("second");
  assert.equal(await titleIn(second), "second");
});

test("without it they share one page", async (t) => {
  const { sessions: [first] } = await openTwoPages(t, {});
  assert.equal(await titleIn(first), "second");
});
