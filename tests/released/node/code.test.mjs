// Cells of code, and the packages that they import.

import assert from "node:assert/strict";
import { test } from "node:test";

import { InvalidArgument } from "cagekit";

import { assertFields, shell, start } from "./support.mjs";

test("cells share their state and report errors", async (t) => {
  const sb = await start(t);
  await sb.runCode("import sys; x = 6");
  const cell = await sb.runCode("print('out'); print('err', file=sys.stderr); x * 7");
  assertFields(cell, { success: true, value: "42", error: null, images: [] });
  assertFields(cell, { stdout: "out\n", stderr: "err\n", truncated: false });
  assertFields(cell, { timedOut: false, stateLost: false, limit: null, denials: [] });
  assert.equal(typeof cell.durationMs, "number");

  const failed = await sb.runCode("raise ValueError('wrong')");
  assert.equal(failed.success, false);
  assertFields(failed.error, { name: "ValueError", message: "wrong" });
  assert.match(failed.error.traceback, /ValueError/);

  assert.equal((await sb.runCode("print('x' * 5000)", { maxOutput: "1KiB" })).truncated, true);
  assert.equal((await sb.runCode("import os; os._exit(1)")).stateLost, true);
  for (const options of [{ timeout: "200ms" }, { timeoutMs: 200 }]) {
    assert.equal((await sb.runCode("import time; time.sleep(30)", options)).timedOut, true);
  }
});

test("a cell may be in another language", async (t) => {
  const sb = await start(t);
  assert.equal((await sb.runCode("[1, 2].length", { language: "node" })).value, "2");
  assert.equal((await sb.runCode("echo $((6 * 7))", { language: "bash" })).stdout, "42\n");
});

test("a figure comes back as an image", async (t) => {
  const sb = await start(t);
  const code = "import matplotlib.pyplot as plt; plt.plot([1, 2])";
  const { images } = await sb.runCode(code, { language: "python" });
  assert.deepEqual(images.map((image) => image.toString("latin1", 0, 4)), ["\x89PNG"]);
});

test("pip installs a package", async (t) => {
  const files = {
    "source/tiny.py": "answer = 42",
    "source/tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
    "source/tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
    "source/tiny-1.dist-info/RECORD": "",
  };
  const sb = await start(t, { files, env: { PIP_NO_INDEX: "1", PIP_FIND_LINKS: "/workspace" } });
  await shell(sb, "cd source; python3 -m zipfile -c ../tiny-1-py3-none-any.whl *");
  await assert.rejects(sb.install("--version", { manager: "pip" }), InvalidArgument);
  assert.equal((await sb.install("tiny")).success, true);
  assert.equal((await sb.runCode("import tiny; tiny.answer")).value, "42");
});

test("npm installs a package", async (t) => {
  const files = {
    "package/package.json": JSON.stringify({ name: "tiny", version: "1.0.0" }),
    "package/index.js": "exports.answer = 42",
  };
  const sb = await start(t, { files, env: { NPM_CONFIG_OFFLINE: "true" } });
  await shell(sb, "tar czf tiny.tgz package");
  assert.equal((await sb.install(["./tiny.tgz"], { manager: "npm" })).success, true);
  assert.equal((await sb.runCode("require('tiny').answer", { language: "node" })).value, "42");
});
