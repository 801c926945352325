// Worker threads, and the exit of the process that owns a sandbox.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import { Worker } from "node:worker_threads";

import { temporaryFolder } from "./support.mjs";

const packagePath = createRequire(import.meta.url).resolve("cagekit");

test("a worker thread has a sandbox of its own", async () => {
  const program = `
    const { parentPort, workerData } = require("node:worker_threads");
    require(workerData).Sandbox.create().then(async (sb) => {
      const { stdout } = await sb.run("echo worker");
      await sb.close();
      parentPort.postMessage(stdout);
    });
  `;
  const worker = new Worker(program, { eval: true, workerData: packagePath });
  assert.deepEqual(await once(worker, "message"), ["worker\n"]);
});

test("an idle sandbox lets the process exit, and is closed then", () => {
  const audit = join(temporaryFolder(), "log.jsonl");
  const program = `
    const [, packagePath, audit] = process.argv;
    require(packagePath).Sandbox.create({ audit }).then((sb) => (globalThis.kept = sb));
  `;
  execFileSync(process.execPath, ["-e", program, packagePath, audit], { timeout: 300_000 });
  const lastLine = readFileSync(audit, "utf8").trim().split("\n").at(-1);
  assert.equal(JSON.parse(lastLine).event, "closed");
});
