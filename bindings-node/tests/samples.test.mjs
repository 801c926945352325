// Type-checks and runs each TypeScript sample of the manual, guides included. Each runs by itself.
import assert from "node:assert/strict";
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";

import ts from "typescript";

import { program, serve } from "./support.mjs";

// Goes in front of the samples that use a `model` of the reader's own.
const MOCK_MODEL = `
  import { MockLanguageModelV3 } from "ai/test";
  const answer = { finishReason: {}, content: [], usage: { inputTokens: {}, outputTokens: {} }, warnings: [] };
  const model = new MockLanguageModelV3({ doGenerate: answer as never });
`;

// A sample that names this server runs against one that the tests have started.
const SAMPLE_SERVER = "http://localhost:8700";
const server = await serve();
after(server.stop);

const top = join(import.meta.dirname, "../..");
const docs = readdirSync(join(top, "docs"), { recursive: true })
  .filter((name) => name.endsWith(".md"))
  .map((name) => `docs/${name}`);

const samples = [];
for (const page of ["README.md", "bindings-node/README.md", ...docs]) {
  const text = readFileSync(join(top, page), "utf8");
  for (const [, code] of text.matchAll(/^```ts\n(.*?)^```/gms)) {
    samples.push({ page, code });
  }
}
assert.notEqual(samples.length, 0);

// The samples are written inside the package, so that imports of `cagekit` and the frameworks resolve.
const folder = join(top, "bindings-node/build");
mkdirSync(folder, { recursive: true });
after(() => rmSync(folder, { recursive: true }));

const paths = samples.map(({ code }, index) => {
  const path = join(folder, `sample-${index}.mts`);
  writeFileSync(path, (/\bmodel\b/.test(code) ? MOCK_MODEL : "") + code);
  return path;
});
const project = ts.createProgram(paths, {
  strict: true,
  skipLibCheck: true,
  module: ts.ModuleKind.Node20,
  target: ts.ScriptTarget.ES2022,
});

for (const [index, { page }] of samples.entries()) {
  test(`a sample in ${page}`, async () => {
    const source = project.getSourceFile(paths[index]);
    const typeErrors = ts.getPreEmitDiagnostics(project, source).map((error) => error.messageText);
    assert.deepEqual(typeErrors, []);

    let script = "throw new Error('nothing was emitted')";
    project.emit(source, (_, text) => (script = text));
    await program(script.replaceAll(SAMPLE_SERVER, server.url));
  });
}
