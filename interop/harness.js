// What the interop tests share: the real binary, a home for it, and the pinned servers.

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { globSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import * as modern from "@modelcontextprotocol/client";
import * as modernStdio from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

/** The root of the checkout. */
export const root = dirname(import.meta.dirname);

/** The official client of each era of the protocol. */
export const eras = {
  legacy: { Client, Stdio: StdioClientTransport, HTTP: StreamableHTTPClientTransport, elicit: ElicitRequestSchema },
  modern: {
    Client: modern.Client, Stdio: modernStdio.StdioClientTransport, HTTP: modern.StreamableHTTPClientTransport,
    elicit: "elicitation/create", options: { versionNegotiation: { mode: { pin: "2026-07-28" } } },
  },
};

const scratch = realpathSync(mkdtempSync(join(tmpdir(), "jsmcp-interop-")));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true, maxRetries: 5 }));

/** The binary under test: $JSMCP_BIN, or a fresh build. */
export const jsmcp = process.env.JSMCP_BIN ?? build(".", join(scratch, "jsmcp"));

/**
 * Builds a Go program.
 * @param {string} program its package
 * @param {string} path where it goes
 * @param {{cwd?: string, env?: Record<string, string>}} [options]
 * @returns {string} that path
 */
export function build(program, path, { cwd = root, env } = {}) {
  execFileSync("go", ["build", "-o", path, program], { cwd, env: { ...process.env, ...env }, stdio: "inherit" });
  return path;
}

/**
 * The command line of a program from the pinned packages.
 * @param {string} name such as "mcp-server-memory"
 * @param {string[]} args
 * @returns {string[]}
 */
export function pinned(name, ...args) {
  return [process.execPath, join(import.meta.dirname, "node_modules", ".bin", name), ...args];
}

/** @returns {Promise<number>} a loopback port that was free a moment ago */
export function freePort() {
  return new Promise((resolve) => {
    const server = createServer().listen(0, "127.0.0.1", () => {
      const { port } = server.address();
      server.close(() => resolve(port));
    });
  });
}

/** One user's folders and environment. */
export class Home {
  /** The jsmcp that this user runs. */
  binary = jsmcp;

  /** @param {object} [config] the content of config.json */
  constructor(config) {
    this.dir = mkdtempSync(join(scratch, "home-"));
    /** @type {Record<string, string>} */
    this.env = { HOME: this.dir, PATH: process.env.PATH };
    if (config) this.configure(config);
  }

  /** @param {object} config */
  configure(config) {
    mkdirSync(join(this.dir, ".config", "jsmcp"), { recursive: true });
    writeFileSync(join(this.dir, ".config", "jsmcp", "config.json"), JSON.stringify(config));
  }

  /**
   * Runs one jsmcp command to its end.
   * @param {string[]} args
   * @returns {Promise<{code: number, stdout: string, stderr: string}>}
   */
  run(...args) {
    return new Promise((resolve) => {
      const child = execFile(this.binary, args, { env: this.env, cwd: this.dir, maxBuffer: Infinity }, (_, stdout, stderr) =>
        resolve({ code: child.exitCode, stdout, stderr }),
      );
      child.stdin.end();
    });
  }

  /**
   * Starts jsmcp under the official SDK's client, for the length of a test.
   * @param {import("node:test").TestContext} t
   * @param {{args?: string[], capabilities?: object, era?: keyof eras}} [options]
   * @returns {Promise<Client>}
   */
  async connect(t, { args = ["run"], capabilities = {}, era = "legacy" } = {}) {
    const sdk = eras[era];
    const client = new sdk.Client({ name: "interop", version: "1" }, { capabilities, ...sdk.options });
    t.after(() => client.close());
    await client.connect(new sdk.Stdio({ command: this.binary, args, env: this.env, cwd: this.dir, stderr: "ignore" }));
    return client;
  }

  /**
   * Starts a daemon on loopback, for the length of a test.
   * @param {import("node:test").TestContext} t
   * @returns {Promise<{port: string, url: URL, key: string}>}
   */
  async serve(t) {
    const commandLine = [this.binary, "server", "--bind", "127.0.0.1", "--port", "0"];
    const { match: [, port] } = await startServer(t, commandLine, this.env, /server listening on ws:\/\/127.0.0.1:(\d+)/);
    const key = readFileSync(join(this.dir, ".config", "jsmcp", "api-key.txt"), "utf8").trim();
    return { port, url: new URL(`http://127.0.0.1:${port}/mcp`), key };
  }
}

/**
 * Runs a script that must succeed.
 * @param {Client} client
 * @param {string} code
 * @param {object} [data]
 * @returns {Promise<any>} its structuredContent
 */
export async function execute(client, code, data) {
  const result = await client.callTool({ name: "execute_code", arguments: { code, data, timeoutMs: 60000 } });
  if (result.isError) throw new Error(JSON.stringify(result.structuredContent));
  return result.structuredContent;
}

/**
 * Starts a server for the length of a test, and waits until its stderr says that it is ready.
 * @param {import("node:test").TestContext} t
 * @param {string[]} commandLine
 * @param {Record<string, string>} env
 * @param {RegExp} ready
 * @returns {Promise<{match: RegExpMatchArray, stop: () => Promise<unknown>}>}
 */
export function startServer(t, [command, ...args], env, ready) {
  const child = spawn(command, args, { env, stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(child, "exit");
  const stop = () => (child.kill(), exited);
  t.after(stop);
  return new Promise((resolve, reject) => {
    createInterface(child.stderr).on("line", (line) => ready.test(line) && resolve({ match: line.match(ready), stop }));
    exited.then(() => reject(new Error(`${command} ended before it was ready`)));
  });
}

/**
 * Runs one scenario of the official conformance suite.
 * @param {string[]} args
 * @returns {Promise<{failed: boolean, log: string, checks: {id: string, status: string, errorMessage?: string}[]}>}
 */
export async function runConformance(...args) {
  const results = mkdtempSync(join(scratch, "conformance-"));
  const [node, ...rest] = pinned("conformance", ...args, "--output-dir", results);
  const options = { cwd: import.meta.dirname, env: { ...process.env, JSMCP_BIN: jsmcp }, maxBuffer: Infinity };
  const outcome = await new Promise((resolve) => execFile(node, rest, options, (error, out, log) => resolve({ failed: !!error, log: out + log })));
  const [saved] = globSync(join(results, "**", "checks.json"));
  return { ...outcome, checks: saved ? JSON.parse(readFileSync(saved, "utf8")) : [] };
}
