// What the official servers offer and ask for besides tools: resources, prompts and roots.

import assert from "node:assert/strict";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { Home, eras, execute, pinned } from "./harness.js";

const timeout = 90000;
const documents = join(import.meta.dirname, "node_modules/@modelcontextprotocol/server-everything/dist/docs");
const everything = pinned("mcp-server-everything");
const paged = (era) => [process.execPath, join(import.meta.dirname, "paging-server.js"), era, ...everything];
const commands = { plain: everything, paged_legacy: paged("legacy"), paged_modern: paged("modern") };

// The server reads each of these as demo://resource/dynamic/text/13.
const otherSpellings = ["0/../13", "0/%2E%2e/13", "./13", "1\t3", "13 "].map((end) => `demo://resource/dynamic/text/${end}`);

for (const era of Object.keys(eras)) {
  test(`a ${era} host reads server-everything's resources and prompts from a script`, async (t) => {
    const servers = Object.fromEntries(Object.entries(commands).map(([name, command]) => [name, { command, resources: true, prompts: true, timeout }]));
    const rules = [{ tool: "*.read_resource", where: { uri: { glob: "*/dynamic/text/13" } }, then: "deny", reason: "Not that one" }];
    const client = await new Home({ servers, jsmcp: { rules } }).connect(t, { era });

    for (const name of Object.keys(servers)) {
      const run = (code) => execute(client, `const server = ${name};\n${code}`);

      await t.test(`${name}: every listed resource`, async () => {
        const { value } = await run(`
          const {resources} = await server.list_resources();
          return Promise.all(resources.map(async ({name, uri}) => [name, (await server.read_resource({uri})).contents[0].text]))`);
        assert.deepEqual(value, readdirSync(documents).map((name) => [name, readFileSync(join(documents, name), "utf8")]));
      });

      await t.test(`${name}: templates, of text and of bytes`, async () => {
        const { value: [text, binary] } = await run(`
          const {resourceTemplates} = await server.list_resources();
          const read = async (uri) => (await server.read_resource({uri})).contents[0];
          return Promise.all(resourceTemplates.map(({uriTemplate}) => read(uriTemplate.replace("{resourceId}", 7))))`);
        assert.match(text.text, /^Resource 7: This is a plaintext resource/);
        assert.match(atob(binary.blob), /^Resource 7: This is a base64 blob/);
      });

      await t.test(`${name}: prompts`, async () => {
        const { prompts } = await run(`return server.list_prompts()`);
        assert.deepEqual(prompts.map(({ name }) => name), ["simple-prompt", "args-prompt", "completable-prompt", "resource-prompt"]);
        assert.deepEqual(await run(`return server.get_prompt({name: "args-prompt", arguments: {city: "Zürich"}})`), {
          messages: [{ role: "user", content: { type: "text", text: "What's weather in Zürich?" } }],
        });
        await assert.rejects(run(`return server.get_prompt({name: "missing"})`), /Prompt missing not found/);
      });

      await t.test(`${name}: a rule on uri`, async () => {
        await assert.rejects(run(`return server.read_resource({uri: "demo://resource/dynamic/text/13"})`), /Not that one/);
        for (const uri of otherSpellings) await assert.rejects(run(`return server.read_resource(${JSON.stringify({ uri })})`), /was not sent/, uri);
      });
    }
  });
}

for (const [roots, folder] of [[undefined, "configured"], ["a list", "listed"], ["host", "hosts"]]) {
  test(`with ${roots ?? "nothing"} as roots, server-filesystem reads the ${folder} folder alone`, async (t) => {
    const folders = { configured: new Home().dir, listed: new Home().dir, hosts: new Home().dir };
    for (const [name, path] of Object.entries(folders)) writeFileSync(join(path, "name.txt"), name);
    const files = { command: pinned("mcp-server-filesystem", folders.configured), roots: roots === "a list" ? [folders.listed] : roots, timeout };
    const client = await new Home({ servers: { files } }).connect(t, { capabilities: { roots: {} } });
    const listRoots = t.mock.fn(() => ({ roots: [{ uri: pathToFileURL(folders.hosts).href }] }));
    client.setRequestHandler(ListRootsRequestSchema, listRoots);

    // The server asks for roots after it has started, so its first answers may be by the configured folder.
    const read = `return Promise.all(data.paths.map(path => files.read_text_file({path: path + "/name.txt"}).then(({content}) => content, () => [])))`;
    await t.waitFor(async () => assert.deepEqual((await execute(client, read, { paths: Object.values(folders) })).value.flat(), [folder]), { timeout });
    assert.equal(listRoots.mock.callCount() > 0, roots === "host");
  });
}
