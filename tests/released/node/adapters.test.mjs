// The adapters for agent frameworks. Each is called directly, with no model.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";

import { assertFields, PNG, start } from "./support.mjs";

const SHELL_ONLY = { tools: "shell_exec", denyCommands: "touch" };
const ALLOWED = { command: "echo $((6 * 7))" };
const REFUSED = { command: "touch note" };

const paint = {
  name: "paint",
  description: "Paints a pixel.",
  inputSchema: { type: "object", properties: {} },
  call: () => ({ text: "painted", images: [PNG] }),
};

const loaders = { import: (name) => import(name), require: createRequire(import.meta.url) };

const toolCall = (name, args) => ({ type: "tool_call", id: "1", name, args });

for (const [way, load] of Object.entries(loaders)) {
  test(`with ${way}, the AI SDK gets the policy's tools`, async (t) => {
    const { tools } = await load("cagekit/ai");
    const sb = await start(t, SHELL_ONLY);
    const byName = tools(sb);
    assert.deepEqual(Object.keys(byName), ["shell_exec"]);
    const tool = byName.shell_exec;
    const context = { toolCallId: "1", messages: [] };
    const output = await tool.execute(ALLOWED, context);
    assert.match(output.text, /42/);
    assert.deepEqual([output.details.exit_code, output.images], [0, []]);
    assertFields(await tool.toModelOutput({ output }), { type: "text", value: output.text });
    // A tool error has no code in this framework, so it is known by the text for the model.
    const refusal = await sb.callTool("shell_exec", REFUSED);
    await assert.rejects(tool.execute(REFUSED, context), { message: refusal.text });
    const abortSignal = AbortSignal.abort(new RangeError("cancelled"));
    await assert.rejects(tool.execute(ALLOWED, { ...context, abortSignal }), RangeError);
  });

  test(`with ${way}, the AI SDK gets images`, async (t) => {
    const { tools } = await load("cagekit/ai");
    const tool = tools(await start(t, { customTools: [paint] })).paint;
    const output = await tool.execute({}, { toolCallId: "1", messages: [] });
    assertFields(output, { text: "painted", images: [PNG.toString("base64")] });
    assert.ok(JSON.stringify(await tool.toModelOutput({ output })).includes(output.images[0]));
  });

  test(`with ${way}, LangChain gets the policy's tools`, async (t) => {
    const { tools } = await load("cagekit/langchain");
    const list = tools(await start(t, SHELL_ONLY));
    assert.deepEqual(list.map((tool) => tool.name), ["shell_exec"]);
    const [tool] = list;
    assert.match(await tool.invoke(ALLOWED), /42/);
    assert.equal((await tool.invoke(toolCall(tool.name, ALLOWED))).status, "success");
    assert.equal((await tool.invoke(toolCall(tool.name, REFUSED))).status, "error");
  });

  test(`with ${way}, LangChain gets images`, async (t) => {
    const { tools } = await load("cagekit/langchain");
    const list = tools(await start(t, { customTools: [paint] }));
    const tool = list.find(({ name }) => name === "paint");
    const { content } = await tool.invoke(toolCall("paint", {}));
    assert.equal(content.find(({ type }) => type === "image").data, PNG.toString("base64"));
  });
}
