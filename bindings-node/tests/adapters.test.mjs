// Each framework's own agent loop, with a scripted model.
import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";

import { Sandbox } from "cagekit";

import { open, serve } from "./support.mjs";

const CALLS = [
  ["file_write", { path: "main.py", content: "print(6 * 7)" }],
  ["shell_exec", { command: "rm -rf /" }],
  ["shell_exec", { command: "python3 main.py" }],
  ["code_run", { code: "import matplotlib.pyplot as p; p.plot([1])" }],
];

const loaders = { import: (name) => import(name), require: createRequire(import.meta.url) };

/** Makes the calls, and returns the schemas and the replies that the model was sent. */
async function runAiAgent(load, sandbox, calls) {
  const [{ generateText, stepCountIs }, { MockLanguageModelV3 }, { tools }] = await Promise.all(
    ["ai", "ai/test", "cagekit/ai"].map((name) => load(name)),
  );
  const steps = calls.map(([toolName, args], index) => (
    { type: "tool-call", toolCallId: `${index}`, toolName, input: JSON.stringify(args) }
  ));
  const model = new MockLanguageModelV3({
    doGenerate: async () => ({
      finishReason: { unified: steps.length ? "tool-calls" : "stop" },
      content: [steps.shift() ?? { type: "text", text: "done" }],
      usage: { inputTokens: {}, outputTokens: {} },
      warnings: [],
    }),
  });
  const settings = { model, prompt: "Go.", tools: tools(sandbox), stopWhen: stepCountIs(9) };
  assert.equal((await generateText(settings)).text, "done");
  const { prompt, tools: offered } = model.doGenerateCalls.at(-1);
  const replies = prompt.filter(({ role }) => role === "tool").map(({ content }) => content[0].output);
  return { offered: offered.map(({ inputSchema }) => inputSchema), replies };
}

/** Makes the calls, and returns the tools' messages. */
async function runLangChainAgent(load, sandbox, calls) {
  const [{ createAgent, FakeToolCallingModel }, { tools }] = await Promise.all(
    ["langchain", "cagekit/langchain"].map((name) => load(name)),
  );
  const toolCalls = [...calls.map(([name, args], index) => [{ name, args, id: `call-${index}` }]), []];
  const agent = createAgent({ model: new FakeToolCallingModel({ toolCalls }), tools: tools(sandbox) });
  const { messages } = await agent.invoke({ messages: "Go." });
  return messages.filter(({ type }) => type === "tool");
}

for (const [loader, load] of Object.entries(loaders)) {
  test(`${loader}: an AI SDK agent works, and is told of a refusal`, async (t) => {
    const { replies } = await runAiAgent(load, await open(t), CALLS);
    assert.deepEqual(replies.map(({ type }) => type), ["text", "error-text", "text", "content"]);
    assert.match(replies[1].value, /refused/);
    assert.match(replies[2].value, /42/);
    assert.match(replies[3].value[1].data, /^iVBOR/);
  });

  test(`${loader}: a LangChain agent works, and is told of a refusal`, async (t) => {
    const replies = await runLangChainAgent(load, await open(t), CALLS);
    assert.deepEqual(replies.map(({ status }) => status), ["success", "error", "success", "success"]);
    assert.match(replies[1].text, /refused/);
    assert.match(replies[2].text, /42/);
    assert.match(replies[3].content[1].data, /^iVBOR/);
  });
}

test("both frameworks work on a sandbox that is on a server", async (t) => {
  const { url, stop } = await serve();
  t.after(stop);
  const sandbox = await Sandbox.connect(url);
  const calls = CALLS.slice(0, 3);

  const { replies } = await runAiAgent(loaders.import, sandbox, calls);
  assert.deepEqual(replies.map(({ type }) => type), ["text", "error-text", "text"]);
  assert.match(replies[2].value, /42/);
  const messages = await runLangChainAgent(loaders.import, sandbox, calls);
  assert.deepEqual(messages.map(({ status }) => status), ["success", "error", "success"]);
  assert.match(messages[2].text, /42/);
  await sandbox.close();
});

const DOT = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC";
const SHOW = `display({"image/png": "${DOT}"}, raw=True)`;
const EVERY_TOOL = {
  tools: ["default", "browser"],
  files: { note: "a", "dot.png": Buffer.from(DOT, "base64") },
};
const IMAGE_CALLS = [
  ["file_edit", { path: "note", edits: [{ old: "a", new: "b" }, { old: "b", new: "c", replace_all: true }] }],
  ["file_read", { path: "dot.png" }],
  ["code_run", { code: SHOW }],
  ["browser_screenshot", {}],
  ["code_run", { code: `${SHOW}\n1 / 0` }],
];

test("the AI SDK takes every schema, and passes images to the model", async (t) => {
  const sandbox = await open(t, EVERY_TOOL);
  const { offered, replies: [edited, ...shown] } = await runAiAgent(loaders.import, sandbox, IMAGE_CALLS);
  assert.deepEqual(offered, sandbox.toolDefinitions().map(({ inputSchema }) => inputSchema));
  assert.equal(edited.type, "text");
  assert.equal(await sandbox.files.readText("note"), "c");
  // The SDK's errors are only text.
  assert.deepEqual(shown.map(({ type }) => type), ["content", "content", "content", "error-text"]);
  for (const { value } of shown.slice(0, 3)) assert.match(value[1].data, /^iVBOR/);
});

test("LangChain takes every schema, and passes images to the model", async (t) => {
  const sandbox = await open(t, EVERY_TOOL);
  const [edited, ...shown] = await runLangChainAgent(loaders.import, sandbox, IMAGE_CALLS);
  assert.equal(typeof edited.content, "string");
  assert.equal(await sandbox.files.readText("note"), "c");
  assert.deepEqual(shown.map(({ status }) => status), ["success", "success", "success", "error"]);
  for (const { contentBlocks } of shown) assert.match(contentBlocks[1].data, /^iVBOR/);
});
