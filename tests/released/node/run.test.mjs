// Running a command to its end.

import assert from "node:assert/strict";
import { test } from "node:test";

import { CommandFailed } from "cagekit";

import { assertFields, failure, shell, start } from "./support.mjs";

test("the output describes a success", async (t) => {
  const sb = await start(t);
  const output = await sb.run("echo out; echo err >&2");
  assertFields(output, { success: true, exitCode: 0, signal: null });
  assertFields(output, { stdout: "out\n", stdoutBytes: Buffer.from("out\n") });
  assertFields(output, { stderr: "err\n", stderrBytes: Buffer.from("err\n") });
  assertFields(output, { truncated: false, timedOut: false, limit: null, denials: [] });
  assert.equal(typeof output.durationMs, "number");
});

test("a failure is a result unless it is checked", async (t) => {
  const sb = await start(t);
  assertFields(await sb.run("exit 3", { check: false }), { success: false, exitCode: 3 });
  assertFields(await sb.run("kill -TERM $$"), { exitCode: 143, signal: 15 });
  const error = await failure(sb.run("echo out; exit 3", { check: true }), CommandFailed);
  assertFields(error.output, { exitCode: 3, stdout: "out\n" });
});

test("an array is not read by a shell", async (t) => {
  const sb = await start(t);
  assert.equal((await sb.run(["echo", "$HOME; false"])).stdout, "$HOME; false\n");
});

test("a command takes input, variables and a folder", async (t) => {
  const sb = await start(t);
  const options = { stdin: "in ", env: { WORD: "a", UNSET: undefined }, cwd: "/tmp" };
  assert.equal((await sb.run("cat; echo $WORD$UNSET $PWD", options)).stdout, "in a /tmp\n");
  const { stdoutBytes } = await sb.run("cat", { stdin: Uint8Array.of(255, 0), cwd: undefined });
  assert.deepEqual(stdoutBytes, Buffer.of(255, 0));
});

test("a timeout is a result", async (t) => {
  const sb = await start(t);
  for (const options of [{ timeout: 0.02 }, { timeout: "20ms" }, { timeoutMs: 50 }]) {
    assertFields(await sb.run("sleep 30", options), { timedOut: true, success: false });
  }
  // A bare number is in seconds. In milliseconds, this one would end the command.
  assert.equal((await sb.run("sleep 0.1", { timeout: 60 })).success, true);
});

test("long output is cut in the middle, but listeners get all", async (t) => {
  const sb = await start(t);
  for (const maxOutput of [1024, "1KiB"]) {
    const heard = { stdout: "", stderr: "" };
    const output = await sb.run("seq 5000; echo err >&2", {
      maxOutput,
      onStdout: (text) => (heard.stdout += text),
      onStderr: async (text) => (heard.stderr += text),
    });
    assert.equal(output.truncated, true);
    assert.match(output.stdout, /^1\n2\n.*\n5000\n$/s);
    assert.doesNotMatch(output.stdout, /\n2500\n/);
    assert.deepEqual(heard, { stdout: await shell(sb, "seq 5000"), stderr: "err\n" });
  }
});

test("what a listener throws reaches the caller", async (t) => {
  const sb = await start(t);
  const onStdout = () => Promise.reject(new RangeError("enough"));
  await assert.rejects(sb.run("echo ready; sleep 1000", { onStdout }), RangeError);
  assert.equal(await shell(sb, "echo alive"), "alive\n");
});
