// Approval in the real hosts, judged by the server's own ledger: a person's answer lets a call out, and nothing else does.

import { claude, codex, codexDirect, gemini, opencode, start } from "./hosts.js";
import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { test } from "node:test";
import { openBank } from "./bank.js";
import { Home, jsmcp } from "./harness.js";

const options = { timeout: 240000 };
const pay = (to) => ({ code: `return bank.pay({to: "${to}"})` });

/** @param {import("node:test").TestContext} t @returns {Promise<{home: Home, ledger: string[]}>} a user who wants to be asked before each write */
async function carefulUser(t) {
  const { bank, ledger } = await openBank(t);
  return { home: new Home({ servers: { bank }, jsmcp: { rules: [{ read_only: false, then: "ask" }] } }), ledger };
}

for (const host of [claude, codex]) {
  test(`${host.name} puts the form to its user`, options, async (t) => {
    const { home, ledger } = await carefulUser(t);
    const answers = {
      Ann: { action: "accept", content: { decision: "once" } },
      Bob: { action: "accept", content: { decision: "no" } },
      Cyd: { action: "decline" },
      Dee: { action: "accept", content: {} },
      Eve: { action: "accept", content: { decision: "once" } },
    };
    const asked = [];
    async function fill({ message, schema }) {
      const [to] = message.match(/Ann|Bob|Cyd|Dee|Eve/);
      assert.match(message, /bank.*pay/s);
      assert.deepEqual(schema.required, ["decision"]);
      assert.ok(!ledger.includes(to), "the call went out before the answer");
      asked.push(to);
      return answers[to];
    }
    const model = await start(t, host, home, { fill });
    const receipts = [];
    for (const to of Object.keys(answers)) receipts.push((await model.call("execute_code", pay(to))).match(/receipt-\d/)?.[0]);
    assert.deepEqual(asked, Object.keys(answers));
    assert.deepEqual(ledger, ["Ann", "Eve"]);
    assert.deepEqual(receipts, ["receipt-1", undefined, undefined, undefined, "receipt-2"]);
  });
}

const codexExec = ["exec", "--skip-git-repo-check", "Go."];
for (const [host, mode, settings] of [
  [claude, "headless", {}],
  [claude, "dontAsk", { args: [...claude.headless, "--permission-mode", "dontAsk"] }],
  [claude, "auto", { args: [...claude.headless, "--permission-mode", "auto"] }],
  [claude, "bypassPermissions", { args: ["--print", "Go.", "--dangerously-skip-permissions"], unprivileged: true }], // It is not for root.
  [codex, "bypass", {}],
  [codex, "approve-for-me", { args: [...codexExec, "--approve-for-me"] }],
  [codexDirect, "bypass", {}],
]) {
  test(`${host.name} in the mode ${mode} approves nothing`, options, async (t) => {
    const { home, ledger } = await carefulUser(t);
    const model = await start(t, host, home, settings);
    const shown = await model.call("execute_code", { code: `return bank.pay({to: "Ann"}).then(() => "paid", (error) => "jsmcp " + "refused: " + error.message)` });
    assert.deepEqual(ledger, []);
    assert.match(shown, /jsmcp refused: .*approval/, "the host must have run the script");
  });
}

/**
 * Runs jsmcp approve on a pseudo-terminal, and types an answer once it has shown the question.
 * @param {Home} home
 * @param {RegExp} question
 * @param {string} answer
 */
async function approveOnTerminal(home, question, answer) {
  const terminal = spawn("script", ["--quiet", "--return", "--command", `'${jsmcp}' approve`, "/dev/null"], { env: home.env });
  let screen = "";
  terminal.stdout.on("data", (text) => {
    if (!question.test(screen) && question.test((screen += text))) terminal.stdin.write(`${answer}\n`);
  });
  assert.deepEqual(await once(terminal, "close"), [0, null], screen);
  assert.match(screen, question);
}

for (const host of [opencode, gemini]) {
  test(`in ${host.name} the job waits for jsmcp approve on a terminal`, options, async (t) => {
    const { home, ledger } = await carefulUser(t);
    const model = await start(t, host, home);
    async function begin(to) {
      const shown = await model.call("execute_code", pay(to));
      assert.match(shown, /jsmcp approve/);
      const reply = JSON.parse(shown.match(/^\{.*\}$/m));
      assert.partialDeepStrictEqual(reply, { status: "waiting", waiting: [{ server: "bank", tool: "pay" }] });
      return reply;
    }

    const { job, waiting: [{ id }] } = await begin("Ann");
    assert.notEqual(spawnSync(jsmcp, ["approve", id], { env: home.env, input: "once\n" }).status, 0);
    assert.deepEqual(JSON.parse((await home.run("approve", "--list", "--json")).stdout).waiting.map((question) => question.arguments), [{ to: "Ann" }]);
    assert.match(await model.call("execute_code", { job, waitMs: 200 }), /"status":"waiting"/);
    assert.deepEqual(ledger, []);
    await approveOnTerminal(home, /Ann.*once/s, "once");
    assert.match(await model.call("execute_code", { job }), /receipt-1/);
    assert.deepEqual(ledger, ["Ann"]);

    const refused = await begin("Bob");
    await approveOnTerminal(home, /Bob.*once/s, "no");
    assert.match(await model.call("execute_code", { job: refused.job }), /"error":/);
    assert.deepEqual(ledger, ["Ann"]);
  });
}
