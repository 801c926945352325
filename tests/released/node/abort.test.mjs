// Cancelling calls with an AbortSignal.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Pool, Sandbox } from "cagekit";

import { shell, start, temporaryFolder } from "./support.mjs";

test("aborting a call ends its command and keeps the sandbox", async (t) => {
  const sb = await start(t);
  const controller = new AbortController();
  const options = { signal: controller.signal, onStdout: () => controller.abort() };
  const running = sb.run("echo $$ > pid; echo ready; exec sleep 1000", options);
  await assert.rejects(running, { name: "AbortError" });
  const waitForItsEnd = "while kill -0 $(cat pid); do sleep 0.01; done; echo gone";
  assert.equal(await shell(sb, waitForItsEnd), "gone\n");
});

test("aborting kills a process that has already started", async (t) => {
  const sb = await start(t);
  const controller = new AbortController();
  const child = await sb.spawn(["sleep", "1000"], { signal: controller.signal });
  controller.abort();
  assert.equal((await child.wait()).signal, 9);
});

test("each call that takes a signal obeys it", async (t) => {
  const sb = await start(t, { files: { note: "a" } });
  const pool = await Pool.create({ size: 1 });
  t.after(() => pool.close());
  const snapshot = await sb.snapshot();
  const child = await sb.spawn("true");
  const job = await sb.processes.start("true");
  const hostFile = join(temporaryFolder(), "note");
  writeFileSync(hostFile, "a");

  const calls = [
    async (options) => (await Sandbox.create(options)).close(),
    async (options) => (await Pool.create({ size: 1, ...options })).close(),
    async (options) => (await pool.acquire(options)).close(),
    async (options) => (await sb.fork(options)).close(),
    (options) => sb.run("true", options),
    (options) => sb.spawn("true", options),
    (options) => child.wait(options),
    (options) => sb.processes.read(job.id, options),
    (options) => sb.runCode("true", { language: "bash", ...options }),
    (options) => sb.callTool("file_list", {}, options),
    (options) => sb.snapshot(options),
    (options) => sb.diff(snapshot, options),
    (options) => sb.restore(snapshot, options),
    (options) => sb.files.read("note", options),
    (options) => sb.files.readText("note", options),
    (options) => sb.files.write("note", "a", options),
    (options) => sb.files.list(".", options),
    (options) => sb.files.stat("note", options),
    (options) => sb.files.edit("note", "a", "b", options),
    (options) => sb.files.search("b", options),
    (options) => sb.files.upload(hostFile, "note", options),
    (options) => sb.files.download("note", hostFile, options),
    (options) => sb.files.remove("note", options),
  ];
  const aborted = { signal: AbortSignal.abort(new RangeError("cancelled")) };
  for (const call of calls) {
    await assert.rejects(call(aborted), RangeError, String(call));
    await call({ signal: new AbortController().signal });
  }
  await assert.rejects(sb.install("tiny", aborted), RangeError);
});
