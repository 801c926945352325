// The tools that a model calls, built in and custom.

import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { assertFields, PNG, start } from "./support.mjs";

const BUILT_IN_TOOLS = `
  shell_exec file_read file_write file_list file_edit file_search code_run package_install
  http_request process_start process_list process_read process_kill
`;

const inputSchema = { type: "object", properties: { text: { type: "string" } } };

const definitionOf = (sb, name) => sb.toolDefinitions().find((tool) => tool.name === name);

test("the built-in tools are defined", async (t) => {
  const sb = await start(t);
  for (const name of BUILT_IN_TOOLS.trim().split(/\s+/)) {
    assert.ok(definitionOf(sb, name)?.description, name);
  }
  assert.ok("command" in definitionOf(sb, "shell_exec").inputSchema.properties);
});

test("arguments are an object, or JSON, or absent", async (t) => {
  const sb = await start(t, { files: { note: "saved" } });
  const result = await sb.callTool("shell_exec", { command: "echo $((6 * 7))" });
  assert.match(result.text, /42/);
  assertFields(result, { isError: false, images: [] });
  assert.equal(result.details.exit_code, 0);
  assert.match((await sb.callTool("file_read", '{"path": "note"}')).text, /saved/);
  assert.match((await sb.callTool("file_list")).text, /note/);
});

test("a tool outside the policy is refused", async (t) => {
  const sb = await start(t, { tools: ["file_list"] });
  assert.deepEqual(sb.toolDefinitions().map((tool) => tool.name), ["file_list"]);
  assert.equal((await sb.callTool("file_list")).isError, false);
  const refused = await sb.callTool("shell_exec", { command: "true" });
  assert.deepEqual([refused.isError, refused.details.error], [true, "PolicyDenied"]);
});

test("a custom tool works in the sandbox", async (t) => {
  const shout = {
    name: "shout",
    description: "Shouts a text.",
    inputSchema,
    async call(args, context) {
      await context.files.write(`${context.workdir}/note`, args.text);
      const child = await context.spawn(["cat", "note"]);
      return (await context.run("tr a-z A-Z", { stdin: await text(child.stdout) })).stdout;
    },
  };
  const sb = await start(t, { customTools: [shout] });
  assertFields(definitionOf(sb, "shout"), { description: "Shouts a text.", inputSchema });
  assertFields(await sb.callTool("shout", { text: "hi" }), { text: "HI", isError: false });
});

test("a custom tool may be an instance, and can report or throw an error", async (t) => {
  const answer = { text: "no", isError: true, details: ["why"], images: [PNG] };
  class Check {
    name = "check";
    description = "Rejects a text.";
    inputSchema = inputSchema;
    #answer = answer;

    call(args) {
      if (args.text === undefined) throw new Error("give a text");
      return this.#answer;
    }
  }
  const sb = await start(t, { customTools: [new Check()] });
  assertFields(await sb.callTool("check", { text: "hi" }), answer);
  const thrown = await sb.callTool("check", {});
  assert.deepEqual([thrown.isError, thrown.details.error], [true, "ToolFailed"]);
  assert.match(thrown.text, /give a text/);
});
