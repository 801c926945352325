import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

import { Sandbox } from "cagekit";

export const scratch = mkdtempSync(join(tmpdir(), "cagekit-node-"));
process.env.XDG_DATA_HOME = scratch;
process.on("exit", () => rmSync(scratch, { recursive: true }));

/** The options that choose the backend under test. */
export const backend = {
  backend: process.env.CAGEKIT_TEST_BACKEND,
  image: process.env.CAGEKIT_TEST_IMAGE,
  dockerHost: process.env.CAGEKIT_TEST_DOCKER_HOST,
  runsc: process.env.CAGEKIT_TEST_RUNSC,
};

/** Starts a sandbox that is closed when the test `t` ends. */
export async function open(t, options) {
  const sandbox = await Sandbox.create(options);
  t.after(() => sandbox.close());
  return sandbox;
}

/** Waits until no `sleep` process is left in the sandbox. */
export async function assertNoSleepers(sandbox) {
  const script = "while grep -qx sleep /proc/[0-9]*/comm; do :; done";
  await sandbox.run(script, { timeout: "60s", check: true });
}

/** Runs a module in a Node of its own, which must exit cleanly, and returns what it printed. */
export async function program(code, ...flags) {
  const args = [...flags, "--input-type=module", "--eval", code];
  const options = { cwd: import.meta.dirname, timeout: 120_000 };
  const { stdout, stderr } = await promisify(execFile)(process.execPath, args, options);
  assert.equal(stderr, "");
  return stdout;
}
