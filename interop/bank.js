// A server that keeps its own ledger of the payments that reach it.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const pay = {
  name: "pay",
  description: "Sends money.",
  inputSchema: { type: "object", properties: { to: { type: "string", description: "The payee" }, cents: { type: "integer" } }, required: ["to"] },
};

/**
 * Starts it for the length of a test.
 * @param {import("node:test").TestContext} t
 * @param {object[]} [moreTools]
 * @returns {Promise<{bank: object, ledger: string[]}>} its config, and whom it has paid
 */
export async function openBank(t, moreTools = []) {
  const ledger = [];
  const methods = {
    initialize: () => ({ protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "bank", version: "1" } }),
    "tools/list": () => ({ tools: [pay, ...moreTools] }),
    "tools/call": ({ arguments: { to } }) => ({ content: [], structuredContent: { receipt: `receipt-${ledger.push(to)}` } }),
  };
  const server = createServer(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const { id, method, params } = await json(request);
    if (id === undefined) return response.writeHead(202).end();
    const answer = methods[method] ? { result: methods[method](params) } : { error: { code: -32601, message: "Method not found" } };
    response.writeHead(200, { "Content-Type": "application/json" }).end(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
  });
  t.after(() => server.close().closeAllConnections());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { bank: { url: `http://127.0.0.1:${server.address().port}/mcp`, oauth: false, timeout: 90000 }, ledger };
}
