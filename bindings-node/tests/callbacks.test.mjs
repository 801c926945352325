// Each callback, as a plain function and as one that returns a promise.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { AuditFailed, PolicyDenied } from "cagekit";

import { assertNoSleepers, open } from "./support.mjs";

const styles = {
  sync: (callback) => callback,
  async: (callback) => (...values) => setTimeout(1).then(() => callback(...values)),
};

for (const [name, style] of Object.entries(styles)) {
  test(`${name}: output arrives whole, and what a listener throws ends the command`, async (t) => {
    const sb = await open(t);
    const pieces = [];
    const output = await sb.run("seq 50000", { onStdout: style((piece) => pieces.push(piece)) });
    assert.equal(pieces.join(""), output.stdout);
    const onStderr = style(() => assert.fail("mine"));
    await assert.rejects(sb.run("echo >&2; sleep 1000", { onStderr }), { message: "mine" });
    await assertNoSleepers(sb);
  });

  test(`${name}: only true approves, in a fork too`, async (t) => {
    const answers = { true: true, false: false, why: "not today", one: 1 };
    const approve = ({ tool, arguments: { command } }) =>
      tool === "fork" || (command === "throw" ? assert.fail("mine") : answers[command]);
    const fork = await (await open(t, { approve: style(approve) })).fork();
    assert.ok((await fork.run("true")).success);
    const reasons = { false: "denied", why: "not today", one: "number", forgot: "nothing", throw: "mine" };
    for (const [command, reason] of Object.entries(reasons)) {
      const isDenial = (error) => error instanceof PolicyDenied && error.message.includes(reason);
      await assert.rejects(fork.run(command), isDenial);
    }
  });

  test(`${name}: the audit callback gets every record, and can refuse`, async (t) => {
    const records = [];
    const keep = (record) => (record.tool === "files.write" ? assert.fail() : records.push(record));
    const sb = await open(t, { audit: style(keep) });
    await (await sb.spawn("true")).wait();
    await assert.rejects(sb.files.write("a", "a"), AuditFailed);
    assert.equal((await sb.run("ls")).stdout, "");
    await sb.close();
    assert.deepEqual([records.length, records], [6, await sb.auditLog()]);
  });

  test(`${name}: a custom tool works through its context`, async (t) => {
    const count = async ({ text }, sandbox) => {
      const { stdout } = await sandbox.run(["wc", "-c"], { stdin: text });
      return { text: stdout, details: { some_key: 1 } };
    };
    const customTools = [{ name: "count", description: "Counts.", inputSchema: { type: "object" }, call: style(count) }];
    const sb = await open(t, { customTools });
    const counted = await sb.callTool("count", { text: "abc" });
    assert.deepEqual(counted, { text: "3\n", isError: false, details: { some_key: 1 }, images: [] });
    const failed = await sb.callTool("count", { text: 7 });
    assert.ok(failed.isError && failed.text.includes("`stdin`"));
  });
}

test("a call's options cannot replace the approver", async (t) => {
  const sb = await open(t, { approve: () => false });
  await assert.rejects(sb.run("true", { approve: () => true }), TypeError);
  await assert.rejects(sb.run("true"), PolicyDenied);
});

test("cancelling a tool's call ends what its context does", async (t) => {
  const cancelling = new AbortController();
  const contextCalls = [];
  const call = (_, sandbox) => {
    const first = sandbox.run("echo; sleep 1000", { onStdout: () => cancelling.abort() });
    contextCalls.push(first, first.catch(() => sandbox.run("touch late")));
    return first;
  };
  const sb = await open(t, { customTools: [{ name: "slow", description: "", inputSchema: {}, call }] });
  await assert.rejects(sb.callTool("slow", {}, { signal: cancelling.signal }), { name: "AbortError" });
  for (const contextCall of contextCalls) await assert.rejects(contextCall, /cancelled/);
  await assertNoSleepers(sb);
  assert.equal((await sb.run("ls")).stdout, "");
});

test("a listener that is busy does not put the timeout off", async (t) => {
  const sb = await open(t);
  const onStdout = () => assertNoSleepers(sb);
  const script = "sleep 1000 & until grep -qx sleep /proc/$!/comm; do :; done; echo; wait";
  assert.ok((await sb.run(script, { timeout: "1s", onStdout })).timedOut);
});
