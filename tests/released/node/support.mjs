// Helpers for a program that was written against the first release of the Node package.
//
// Every later release must pass these tests unchanged. Add files here, and never edit one.
// They run in a folder whose `node_modules` has `cagekit`, TypeScript and the agent frameworks.

import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { Sandbox } from "cagekit";

const scratch = mkdtempSync(join(tmpdir(), "cagekit-released-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

// These settings keep the tests away from the caller's stores, proxies and tracing services.
process.env.HOME = join(scratch, "home");
mkdirSync(process.env.HOME);
for (const kind of ["cache", "config", "data", "state"]) {
  process.env[`XDG_${kind.toUpperCase()}_HOME`] = join(process.env.HOME, kind);
}
for (const name of Object.keys(process.env)) {
  if (/_PROXY$|^LANGCHAIN_|^LANGSMITH_/i.test(name)) delete process.env[name];
}
process.env.RELEASED_GREETING = "hello";
process.env.RELEASED_KEY = "dummy-key-from-the-host";

/** An image of one pixel. */
export const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==",
  "base64",
);

/** Makes an empty folder, which is removed when the process exits. */
export function temporaryFolder() {
  return mkdtempSync(join(scratch, "folder-"));
}

/** Starts a sandbox, and closes it when the test `t` ends. */
export async function start(t, options) {
  const sandbox = await Sandbox.create(options);
  t.after(() => sandbox.close());
  return sandbox;
}

/** Runs a script that must succeed, and gives its standard output. */
export async function shell(sandbox, script) {
  return (await sandbox.run(script, { check: true })).stdout;
}

/** Compares only the expected fields, because a later release may add others. */
export function assertFields(actual, expected) {
  for (const [name, value] of Object.entries(expected)) {
    assert.deepEqual({ [name]: actual[name] }, { [name]: value });
  }
}

/** Gives the error that a call must fail with, after checking its class. */
export async function failure(call, errorClass) {
  await assert.rejects(call, errorClass);
  return call.catch((error) => error);
}

/** Waits for a condition. The deadline only keeps a broken release from hanging the tests. */
export async function eventually(condition) {
  const deadline = performance.now() + 120_000;
  while (!condition()) {
    assert.ok(performance.now() < deadline, "the condition never came true");
    await sleep(10);
  }
}
