import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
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

/** Starts the package's own `cagekit serve` on loopback, and puts its token in `CAGEKIT_TOKEN`. */
export async function serve() {
  process.env.CAGEKIT_TOKEN = "a-canary-that-is-the-token";
  const folder = mkdtempSync(join(scratch, "server-"));
  const argv = [join(import.meta.dirname, "../dist/cli.js"), "serve", "--port", "0", "--data", join(folder, "data")];
  const env = { PATH: "/usr/bin:/bin", HOME: folder, CAGEKIT_TOKEN: process.env.CAGEKIT_TOKEN };
  const server = spawn(process.execPath, argv, { cwd: folder, env, stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(server, "exit");

  let log = "";
  const url = await new Promise((resolve, reject) => {
    server.stderr.on("data", (chunk) => {
      log += chunk;
      const announced = /serving at (\S+)\s/.exec(log);
      if (announced) resolve(announced[1]);
    });
    server.on("close", () => reject(new Error(log)));
  });
  const stop = async () => {
    server.kill();
    await exited;
  };
  return { url, process: server, stop };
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
