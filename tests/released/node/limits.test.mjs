// The options that limit what a sandbox may use.

import assert from "node:assert/strict";
import { test } from "node:test";

import { ConfigError } from "cagekit";

import { assertFields, shell, start } from "./support.mjs";

test("the memory limit is named", async (t) => {
  const sb = await start(t, { memory: "64MiB" });
  assert.equal((await sb.run(["python3", "-c", "b'x' * 2**20"])).success, true);
  // It sleeps because a host without cgroups only notices the memory at its next look.
  const hog = "import time; held = b'x' * 2**27; time.sleep(1000)";
  assertFields(await sb.run(["python3", "-c", hog]), { limit: "memory", success: false });
});

test("the disk limit is named", async (t) => {
  const sb = await start(t, { disk: 8 * 2 ** 20 });
  assert.equal((await sb.run("head -c 1000000 /dev/zero > small")).success, true);
  assert.equal((await sb.run("head -c 9000000 /dev/zero > large")).limit, "disk");
});

test("the process limit is named", async (t) => {
  const sb = await start(t, { processes: 8 });
  assert.equal((await sb.run("true | true")).success, true);
  const output = await sb.run("for _ in $(seq 30); do sleep 1000 & done; wait");
  assert.equal(output.limit, "processes");
});

test("the CPU limit is applied", async (t) => {
  const sb = await start(t, { cpus: 1 });
  assert.notEqual(sb.enforcement.cpus.level, "absent");
  assert.equal((await sb.auditLog())[0].policy.cpus, 1);
});

test("the policy sets each call's default bounds", async (t) => {
  for (const options of [{ callTimeout: "50ms" }, { callTimeoutMs: 50 }]) {
    assert.equal((await (await start(t, options)).run("sleep 30")).timedOut, true);
  }
  const sb = await start(t, { maxOutput: "1KiB" });
  assert.equal((await sb.run("seq 5000")).truncated, true);
  assert.equal((await sb.run("seq 5")).truncated, false);
});

test("a denied system call fails", async (t) => {
  const script = "touch file; ln -s file link; ls";
  const sb = await start(t, { denySyscalls: ["symlink", "symlinkat"] });
  assert.equal(await shell(sb, script), "file\n");
  assert.equal(await shell(await start(t), script), "file\nlink\n");
});

test("a required protection must be enforced", async (t) => {
  const sb = await start(t, { landlockMode: "bare", require: "syscalls" });
  assert.equal(sb.enforcement.syscalls.level, "enforced");
  // Which protections bare mode only approximates depends on the host and on the release.
  for (const name of ["process_isolation", "memory", "processes", "disk"]) {
    const starting = start(t, { landlockMode: "bare", require: ["syscalls", name] });
    if (sb.enforcement[name].level === "enforced") {
      assert.equal((await starting).enforcement[name].level, "enforced");
    } else {
      await assert.rejects(starting, ConfigError);
    }
  }
});
