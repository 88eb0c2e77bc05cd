// The least that a host can be: JSON-RPC to a process or over a WebSocket, and a look at its memory on Linux.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, readdirSync } from "node:fs";
import { createInterface } from "node:readline";

/**
 * @param {string[]} commandLine
 * @param {Record<string, string>} [env]
 */
export function launch([command, ...args], env = {}) {
  return spawn(command, args, { env: { PATH: process.env.PATH, ...env }, stdio: ["pipe", "pipe", "ignore"] });
}

/** @param {import("node:child_process").ChildProcess} child */
export async function stop(child) {
  child.kill();
  await once(child, "exit");
}

export class Host {
  /** @type {Map<number, (message: any) => void>} */
  #waiting = new Map();
  #lastId = 0;
  /** @type {(text: string) => void} */
  #send;

  /**
   * Starts a command, and shakes hands.
   * @param {string[]} commandLine
   * @param {Record<string, string>} [env]
   */
  static async start(commandLine, env) {
    const host = new Host();
    const began = performance.now();
    host.process = launch(commandLine, env);
    host.#send = (text) => host.process.stdin.write(text + "\n");
    createInterface(host.process.stdout).on("line", (line) => host.#receive(line));
    await host.#shakeHands();
    host.startMs = performance.now() - began;
    return host;
  }

  /**
   * Connects to a daemon on this machine, and shakes hands.
   * @param {number} port
   * @param {string} key
   */
  static async connect(port, key) {
    const host = new Host();
    const socket = new WebSocket(`ws://127.0.0.1:${port}/mcp`, { protocols: ["mcp"], headers: { "X-JSMCP-API-Key": key } });
    await new Promise((resolve, reject) => Object.assign(socket, { onopen: resolve, onerror: reject }));
    host.#send = (text) => socket.send(text);
    socket.onmessage = ({ data }) => host.#receive(data);
    await host.#shakeHands();
    return host;
  }

  async #shakeHands() {
    await this.request("initialize", { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "bench", version: "1" } });
    this.#send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`);
  }

  /** @param {string} text */
  #receive(text) {
    const message = JSON.parse(text);
    this.#waiting.get(message.id)?.(message);
  }

  /**
   * @param {string} method
   * @param {object} params
   */
  async request(method, params) {
    const id = ++this.#lastId;
    const answer = new Promise((resolve) => this.#waiting.set(id, resolve));
    this.#send(JSON.stringify({ jsonrpc: "2.0", id, method, params }));
    const { result, error } = await answer;
    this.#waiting.delete(id);
    if (error || result.isError) throw new Error(JSON.stringify(error ?? result));
    return result;
  }

  /**
   * Resolves as a script's call does: to the structured content, or else the text.
   * @param {string} name
   * @param {object} args
   */
  async call(name, args) {
    const result = await this.request("tools/call", { name, arguments: args });
    return result.structuredContent ?? result.content[0].text;
  }

  /**
   * The proportional set size in MB, of the process and its descendants.
   * @param {boolean} withUpstreams
   * @param {number | string} pid
   * @returns {number}
   */
  memory(withUpstreams = false, pid = this.process.pid) {
    const read = (file) => readFileSync(`/proc/${pid}/${file}`, "utf8");
    try {
      if (!withUpstreams && read("cmdline").includes("upstream.js")) return 0;
      const children = readdirSync(`/proc/${pid}/task`).flatMap((thread) => read(`task/${thread}/children`).match(/\d+/g) ?? []);
      return children.reduce((sum, child) => sum + this.memory(withUpstreams, child), read("smaps_rollup").match(/^Pss: +(\d+)/m)[1] / 1024);
    } catch {
      return 0; // It has just ended.
    }
  }

  stop() {
    return stop(this.process);
  }
}
