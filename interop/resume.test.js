// Repair in front of the official servers, judged by what they stored.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Home, pinned } from "./harness.js";

const timeout = 90000;
const names = Array.from({ length: 100 }, (_, n) => `order ${n}`);
const orders = names.map((name, n) => (n === 50 ? { name } : { name, note: " Paid " }));

/**
 * Two writes for each order. Sent twice, the first leaves a second line, and the second creates nothing.
 * @param {string} note how the script reads an order's note
 */
const script = (note) => `
  const created = [];
  for (const order of data.orders) {
    const observations = [${note}];
    await files.edit_file({path: data.journal, edits: [{oldText: "END", newText: order.name + "\\nEND"}]});
    const {entities} = await memory.create_entities({entities: [{name: order.name, entityType: "order", observations}]});
    created.push(...entities.map(entity => entity.name));
  }
  return created`;

test("a script that fails halfway through 200 writes is corrected and resumed", async (t) => {
  const home = new Home();
  const [journal, store] = [join(home.dir, "journal.txt"), join(home.dir, "memory.jsonl")];
  writeFileSync(journal, "END");
  home.configure({
    servers: {
      files: { command: pinned("mcp-server-filesystem", home.dir), timeout },
      memory: { command: pinned("mcp-server-memory"), env: { MEMORY_FILE_PATH: store }, timeout },
    },
  });
  const client = await home.connect(t);
  const run = (args) => client.callTool({ name: "execute_code", arguments: { ...args, data: { orders, journal }, timeoutMs: timeout } }, undefined, { timeout });
  const lines = (path) => readFileSync(path, "utf8").trim().split("\n");
  const written = () => ({ journal: lines(journal).slice(0, -1), memory: lines(store).map((line) => JSON.parse(line).name) });

  const { isError, structuredContent: failure } = await run({ code: script("order.note.trim()") });
  assert.ok(isError);
  assert.equal(failure.line, 4);
  assert.match(failure.hint, /resume/);
  assert.deepEqual(written(), { journal: names.slice(0, 50), memory: names.slice(0, 50) });

  const repaired = await run({ code: script(`order.note?.trim() ?? "none"`), resume: failure.run });
  assert.deepEqual(written(), { journal: names, memory: names });
  assert.deepEqual(repaired.structuredContent, { value: names });
  assert.match(repaired.content.at(-1).text, /\b100 calls\b/);
});
