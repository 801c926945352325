// The package's own `cagekit` command, and its MCP server with the official TypeScript client.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { test } from "node:test";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

import { scratch } from "./support.mjs";

const cli = join(import.meta.dirname, "../dist/cli.js");
const token = "a-canary-that-is-the-token";

test("the command passes on a signal, and gives the exit code", async () => {
  for (const signal of ["INT", "TERM", "USR1"]) {
    const script = `trap 'exit 9' ${signal}; echo; while :; do sleep 0.1; done`;
    const child = spawn(process.execPath, [cli, "run", "-w", scratch, "--", "sh", "-c", script]);
    await once(child.stdout, "data");
    child.kill(`SIG${signal}`);
    assert.deepEqual(await once(child, "exit"), [9, null]);
  }
});

const transports = {
  stdio: async () => new StdioClientTransport({ command: process.execPath, args: [cli, "mcp"] }),
  async http(t) {
    const server = spawn(process.execPath, [cli, "mcp", "--http", "0"], { env: { CAGEKIT_TOKEN: token } });
    t.after(() => server.kill());
    let stderr = "";
    while (!stderr.endsWith("\n")) stderr += (await once(server.stderr, "data"))[0];
    const requestInit = { headers: { authorization: `Bearer ${token}` } };
    return new StreamableHTTPClientTransport(new URL(stderr.trim().split(" ").at(-1)), { requestInit });
  },
};

for (const [name, transport] of Object.entries(transports)) {
  test(`${name}: an MCP client calls tools, hears of progress, and cancels`, async (t) => {
    const client = new Client({ name: "test", version: "1" });
    await client.connect(await transport(t));
    const sh = (command, options) => client.callTool({ name: "shell_exec", arguments: { command } }, options);
    assert.ok((await client.listTools()).tools.some((tool) => tool.name === "code_run"));
    assert.ok((await sh("rm -rf /")).isError);

    const cancelling = new AbortController();
    const onprogress = ({ progress }) => progress > 1 && cancelling.abort();
    await assert.rejects(sh("touch began; sleep 1000", { onprogress, signal: cancelling.signal }));
    const after = await sh("while grep -qx sleep /proc/[0-9]*/comm; do :; done; ls");
    assert.match(after.content[0].text, /began/);

    const code = "import matplotlib.pyplot as p; p.plot([1])";
    const { content } = await client.callTool({ name: "code_run", arguments: { code } });
    assert.deepEqual([content[1].mimeType, content[1].data.slice(0, 5)], ["image/png", "iVBOR"]);
    await client.close();
  });
}
