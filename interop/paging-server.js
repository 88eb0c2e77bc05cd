// server-everything's resources and prompts, one to a page, which it does not do itself, and in the era that is named.
// Usage: paging-server.js legacy|modern COMMAND...

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Server } from "@modelcontextprotocol/server";
import { StdioServerTransport, serveStdio } from "@modelcontextprotocol/server/stdio";

const [era, command, ...args] = process.argv.slice(2);
const everything = new Client({ name: "paging", version: "1" });
await everything.connect(new StdioClientTransport({ command, args }));

function build() {
  const server = new Server({ name: "paging", version: "1" }, { capabilities: { resources: {}, prompts: {} } });
  for (const [method, key] of [["resources/list", "resources"], ["resources/templates/list", "resourceTemplates"], ["prompts/list", "prompts"]]) {
    server.setRequestHandler(method, async ({ params }) => {
      const { [key]: all } = await everything.request({ method });
      const page = Number(params?.cursor ?? 0);
      return { [key]: [all[page]], nextCursor: page + 1 < all.length ? `${page + 1}` : undefined };
    });
  }
  server.setRequestHandler("resources/read", ({ params: { uri } }) => everything.readResource({ uri }));
  server.setRequestHandler("prompts/get", ({ params }) => everything.getPrompt({ name: params.name, arguments: params.arguments }));
  return server;
}

if (era === "modern") serveStdio(build, { legacy: "reject" });
else await build().connect(new StdioServerTransport());
