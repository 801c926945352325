// The manual's TypeScript samples: each must have the right types, and run.
import assert from "node:assert/strict";
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";

import ts from "typescript";

import { program } from "./support.mjs";

const MODEL = `
  import { MockLanguageModelV3 } from "ai/test";
  const answer = { finishReason: {}, content: [], usage: { inputTokens: {}, outputTokens: {} }, warnings: [] };
  const model = new MockLanguageModelV3({ doGenerate: answer as never });
`;

const top = join(import.meta.dirname, "../..");
const docs = readdirSync(join(top, "docs")).map((name) => `docs/${name}`);
const samples = ["README.md", "bindings-node/README.md", ...docs].flatMap((page) =>
  [...readFileSync(join(top, page), "utf8").matchAll(/^```ts\n(.*?)^```/gms)].map(([, code]) => [page, code]),
);
assert.notEqual(samples.length, 0);

// Inside the package, where its own name and the frameworks' resolve.
const folder = join(top, "bindings-node/build");
mkdirSync(folder, { recursive: true });
after(() => rmSync(folder, { recursive: true }));

const paths = samples.map(([, code], index) => {
  const path = join(folder, `sample-${index}.mts`);
  writeFileSync(path, (/\bmodel\b/.test(code) ? MODEL : "") + code);
  return path;
});
const project = ts.createProgram(paths, {
  strict: true,
  skipLibCheck: true,
  module: ts.ModuleKind.Node20,
  target: ts.ScriptTarget.ES2022,
});

for (const [index, [page]] of samples.entries()) {
  test(`a sample in ${page}`, async () => {
    const source = project.getSourceFile(paths[index]);
    assert.deepEqual(ts.getPreEmitDiagnostics(project, source).map((it) => it.messageText), []);
    let script = "throw new Error('nothing was emitted')";
    project.emit(source, (_, text) => (script = text));
    await program(script);
  });
}
