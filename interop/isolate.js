// Importing this runs the test file anew where loopback is the only network, and where no process outlives it.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { jsmcp } from "./harness.js";

if (process.pid !== 1) {
  const user = process.getuid() === 0 ? [] : ["--map-current-user", "--keep-caps"];
  const command = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  const options = { stdio: "inherit", env: { ...process.env, JSMCP_BIN: jsmcp } };
  const { status, error } = spawnSync("unshare", [...user, "--net", "--pid", "--mount-proc", "--kill-child", ...command], options);
  assert.ifError(error);
  process.exit(status ?? 1);
}

execFileSync("ip", ["link", "set", "lo", "up"]);
const links = JSON.parse(execFileSync("ip", ["-json", "link", "show", "up"]));
assert.deepEqual(links.map((link) => link.ifname), ["lo"]);
