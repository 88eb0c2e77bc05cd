// Snippets of the kind that models write give the same answers in jsmcp as in this Node.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import { Home, execute } from "./harness.js";

const snippets = readFileSync(join(import.meta.dirname, "javascript.txt"), "utf8").split("\n").filter((line) => line && !line.startsWith("#"));
const AsyncFunction = (async () => {}).constructor;
globalThis.require = createRequire(import.meta.url);

/**
 * Engines word their errors differently, so a snippet that expects one catches it and returns its name.
 * @param {string} snippet statements that return, or one expression
 */
const asScript = (snippet) => `const value = await (async () => ${/(^|[;}] )return [^]*$/.test(snippet) && !/^[[(]/.test(snippet) ? `{ ${snippet} }` : `(${snippet})`})();
  return JSON.stringify([value], (_, v) => v === undefined || typeof v === "bigint" || typeof v === "number" && !isFinite(v) ? "<" + v + ">" : v)`;

for (const zone of ["UTC", "America/New_York", "Europe/Berlin"]) {
  test(`${snippets.length} snippets, in ${zone}`, async (t) => {
    assert.ok(snippets.length >= 150);
    const home = new Home({ servers: {} });
    home.env.TZ = process.env.TZ = zone;
    const client = await home.connect(t);
    const differences = [];
    for (const snippet of snippets) {
      const node = await new AsyncFunction(`"use strict"; ${asScript(snippet)}`)();
      const ours = await execute(client, asScript(snippet)).then(({ value }) => value, String);
      if (ours !== node) differences.push(`${snippet}\n  jsmcp: ${ours}\n  Node:  ${node}`);
    }
    assert.equal(differences.length, 0, differences.join("\n"));
  });
}
