// The event loop, signals, workers, and the process's exit.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import { Worker } from "node:worker_threads";

import { assertNoSleepers, open, program, scratch } from "./support.mjs";

const lastEvent = (log) => JSON.parse(readFileSync(log, "utf8").trim().split("\n").at(-1)).event;

test("the event loop runs while calls wait", async (t) => {
  const sb = await open(t);
  await sb.run("mkfifo pipe");
  const waiting = sb.run("cat pipe");
  const numbers = Array.from({ length: 300 }, (_, index) => `${index}`);
  const outputs = await Promise.all(numbers.map((number) => sb.run(["echo", number])));
  assert.deepEqual(outputs.map((output) => output.stdout.trim()), numbers);
  await sb.run("echo through > pipe");
  assert.equal((await waiting).stdout, "through\n");
});

test("a timer can abort a flood of output, and all that it started", async (t) => {
  const sb = await open(t);
  const stop = new AbortController();
  const onStdout = () => setTimeout(() => stop.abort("enough"), 50);
  const flood = sb.run("setsid sleep 1000 & yes", { onStdout, signal: stop.signal });
  assert.equal(await flood.catch((reason) => reason), "enough");
  await assertNoSleepers(sb);
  await assert.rejects(sb.run("touch ran", { signal: AbortSignal.abort() }), { name: "AbortError" });
  assert.equal((await sb.files.list()).length, 0);
});

test("a signal kills a spawned process, and denies a call that awaits approval", async (t) => {
  const stop = new AbortController();
  const approve = ({ tool }) => tool === "spawn" || new Promise(() => stop.abort());
  const sb = await open(t, { approve });
  const sleeper = await sb.spawn("sleep 1000", { signal: stop.signal });
  await assert.rejects(sb.run("true", { signal: stop.signal }), { name: "AbortError" });
  assert.equal((await sleeper.wait()).signal, 9);
});

test("an idle process exits, and completes its audit file", async () => {
  const log = join(scratch, "idle.jsonl");
  const printed = await program(`
    import { Pool, Sandbox } from "cagekit";
    globalThis.held = [await Pool.create({ size: 2 }), await Sandbox.create({ audit: () => {} })];
    const sb = (globalThis.sb = await Sandbox.create({ audit: ${JSON.stringify(log)} }));
    await sb.spawn("sleep 1000");
    sb.run("sleep 0.2; echo awaited").then((output) => process.stdout.write(output.stdout));`);
  assert.deepEqual([printed, lastEvent(log)], ["awaited\n", "closed"]);
});

test("a sandbox that is garbage collected closes", async () => {
  const printed = await program(
    `import { setTimeout } from "node:timers/promises";
    import { Sandbox } from "cagekit";
    let reason;
    await Sandbox.create({ audit: (record) => (reason = record.reason) }).then(() => null);
    while (!reason) await setTimeout(10, gc());
    console.log(reason);`,
    "--expose-gc",
  );
  assert.equal(printed, "dropped\n");
});

test("workers have their own sandboxes, and may be ended in mid-call", async (t) => {
  const sb = await open(t);
  const code = `
    const { parentPort, workerData: { path, audit } } = require("node:worker_threads");
    require(path).Sandbox.create({ audit }).then(async (sb) => {
      parentPort.postMessage((await sb.run("echo 42")).stdout);
      await sb.run("yes", { onStdout() {}, maxOutput: "1KiB" });
    });`;
  const path = createRequire(import.meta.url).resolve("cagekit");
  const work = async (index) => {
    const audit = join(scratch, `worker-${index}.jsonl`);
    const worker = new Worker(code, { eval: true, workerData: { path, audit } });
    assert.deepEqual(await once(worker, "message"), ["42\n"]);
    await worker.terminate();
    while (!readFileSync(audit, "utf8").includes('"closed"')) await sb.run("sleep 0.01");
  };
  await Promise.all([0, 1, 2, 3].map(work));
  assert.ok((await sb.run("true")).success);
});
