// Each framework's own agent loop, with a scripted model.
import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";

import { open } from "./support.mjs";

const CALLS = [
  ["file_write", { path: "main.py", content: "print(6 * 7)" }],
  ["shell_exec", { command: "rm -rf /" }],
  ["shell_exec", { command: "python3 main.py" }],
  ["code_run", { code: "import matplotlib.pyplot as p; p.plot([1])" }],
];

const loaders = { import: (name) => import(name), require: createRequire(import.meta.url) };

for (const [loader, load] of Object.entries(loaders)) {
  test(`${loader}: an AI SDK agent works, and is told of a refusal`, async (t) => {
    const [{ generateText, stepCountIs }, { MockLanguageModelV3 }, { tools }] = await Promise.all(
      ["ai", "ai/test", "cagekit/ai"].map((name) => load(name)),
    );
    const steps = CALLS.map(([toolName, args], index) => (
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
    const settings = { model, prompt: "Go.", tools: tools(await open(t)), stopWhen: stepCountIs(9) };
    assert.equal((await generateText(settings)).text, "done");
    const { prompt } = model.doGenerateCalls.at(-1);
    const replies = prompt.filter(({ role }) => role === "tool").map(({ content }) => content[0].output);
    assert.deepEqual(replies.map(({ type }) => type), ["text", "error-text", "text", "content"]);
    assert.match(replies[1].value, /refused/);
    assert.match(replies[2].value, /42/);
    assert.match(replies[3].value[1].data, /^iVBOR/);
  });

  test(`${loader}: a LangChain agent works, and is told of a refusal`, async (t) => {
    const [{ createAgent, FakeToolCallingModel }, { tools }] = await Promise.all(
      ["langchain", "cagekit/langchain"].map((name) => load(name)),
    );
    const toolCalls = [...CALLS.map(([name, args], index) => [{ name, args, id: `call-${index}` }]), []];
    const agent = createAgent({ model: new FakeToolCallingModel({ toolCalls }), tools: tools(await open(t)) });
    const { messages } = await agent.invoke({ messages: "Go." });
    const replies = messages.filter(({ type }) => type === "tool");
    assert.deepEqual(replies.map(({ status }) => status), ["success", "error", "success", "success"]);
    assert.match(replies[1].text, /refused/);
    assert.match(replies[2].text, /42/);
    assert.match(replies[3].content[1].data, /^iVBOR/);
  });
}
