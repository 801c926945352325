// Deadlines, idleness, audit pages, denials, and checks of options.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { ConfigError, InvalidArgument, Sandbox, SandboxClosed } from "cagekit";

import { open } from "./support.mjs";

/** Waits until the sandbox has closed itself. */
async function closingReason(sb) {
  for (let tries = 0; tries < 6000; tries++) {
    const lastRecord = (await sb.auditLog()).at(-1);
    if (lastRecord.event === "closed") return lastRecord.reason;
    await setTimeout(10);
  }
  assert.fail("the sandbox is still open");
}

test("closeAfter sets a deadline that can be moved", async (t) => {
  const sb = await open(t);
  assert.equal(sb.closesAt, null);
  for (const [delay, seconds] of [["2h", 7200], [3600, 3600], [{ delayMs: 600_000 }, 600]]) {
    const before = Date.now();
    await sb.closeAfter(delay);
    const setAt = sb.closesAt.getTime() - seconds * 1000;
    assert.ok(before <= setAt && setAt <= Date.now());
  }

  await sb.closeAfter("10ms");
  assert.equal(await closingReason(sb), "deadline");
  assert.equal(sb.closesAt, null);
  await assert.rejects(sb.closeAfter(1), SandboxClosed);
});

test("a wrong delay is refused", async (t) => {
  const sb = await open(t);
  for (const delay of [undefined, null, new Date(), { delayMs: "1s" }, { ms: 5 }]) {
    await assert.rejects(sb.closeAfter(delay), { name: "TypeError", message: /`delay(Ms)?`/ });
  }
  for (const delay of [-1, "soon", "400d"]) await assert.rejects(sb.closeAfter(delay), InvalidArgument);
  assert.equal(sb.closesAt, null);
});

test("keepBusy holds off the idle timeout until it is disposed of", async (t) => {
  const sb = await open(t, { idleTimeout: "2s" });
  const busy = sb.keepBusy();
  const other = sb.keepBusy();
  other.release();
  other.release();
  await setTimeout(3000);
  assert.ok(!sb.isClosed);

  busy[Symbol.dispose]();
  assert.equal(await closingReason(sb), "idle_timeout");
  // This keeps `busy` referenced until here, so the garbage collector cannot have released it.
  busy.release();
});

test("audit pages add up to the log", async (t) => {
  const sb = await open(t);
  for (let count = 0; count < 3; count++) await sb.run("true");
  await sb.close();

  const pages = [await sb.auditPage(1, 3)];
  while (pages.at(-1).length > 0) pages.push(await sb.auditPage(pages.at(-1).at(-1).seq + 1, 3));
  assert.deepEqual(pages.map((page) => page.length), [3, 3, 2, 0]);
  assert.deepEqual(pages.flat(), await sb.auditLog());
  await assert.rejects(sb.auditPage(1), { name: "TypeError", message: /`maxRecords`/ });
});

test("a watch collects the denials of a spawned process", async (t) => {
  const sb = await open(t);
  const lookUp = async (host) => (await sb.spawn(["getent", "hosts", host])).wait();

  await lookUp("before.test");
  const watch = sb.watchDenials();
  await lookUp("first.test");
  assert.deepEqual([...watch].map((denial) => denial.host), ["first.test"]);
  await lookUp("second.test");
  assert.deepEqual(watch.take().map((denial) => denial.host), ["second.test"]);
  assert.deepEqual([...watch], []);

  // An iteration that stops early leaves the rest in the watch.
  await lookUp("third.test");
  await lookUp("fourth.test");
  const [third] = watch;
  assert.equal(third.host, "third.test");
  assert.deepEqual(watch.take().map((denial) => denial.host), ["fourth.test"]);
});

test("options are checked without starting anything", async (t) => {
  const records = [];
  const call = (_, context) => context.resolvedPolicy.id;
  const options = {
    id: "checked",
    memory: "256MiB",
    network: "a.test",
    secrets: { KEY: { value: "a-canary-value", sendTo: "a.test" } },
    tools: ["file_read", "whoami"],
    customTools: [{ name: "whoami", description: "", inputSchema: { type: "object" }, call }],
    audit: (record) => records.push(record),
  };
  const policy = await Sandbox.checkOptions(options);
  const definitions = await Sandbox.toolDefinitionsFor(options);
  assert.deepEqual([policy.memory, policy.processes, records], ["256MiB", 512, []]);
  assert.doesNotMatch(JSON.stringify(policy), /a-canary-value/);

  const sb = await open(t, options);
  assert.deepEqual([sb.resolvedPolicy, sb.toolDefinitions()], [policy, definitions]);
  assert.equal((await sb.callTool("whoami")).text, "checked");
  for (const wrong of [{ memroy: "1GiB" }, { tools: "no_such_tool" }]) {
    await assert.rejects(Sandbox.checkOptions(wrong), (error) => error instanceof ConfigError);
  }
});

test("a name that the user chose keeps its spelling", async () => {
  const secrets = { sendTo: { value: "a-canary-value", sendTo: "a.test" } };
  const policy = await Sandbox.checkOptions({ network: "a.test", add: { secrets } });
  assert.deepEqual(Object.keys(policy.secrets), ["sendTo"]);
});

test("listeners can get the exact bytes", async (t) => {
  const sb = await open(t);
  const stdout = [];
  const stderr = [];
  await sb.run(String.raw`printf '\377a'; printf '\376' >&2`, {
    onStdoutBytes: (bytes) => stdout.push(...bytes),
    onStderrBytes: (bytes) => stderr.push(...bytes),
  });
  assert.deepEqual([stdout, stderr], [[0xff, 0x61], [0xfe]]);
  await assert.rejects(sb.run("true", { onStdout() {}, onStdoutBytes() {} }), /keep one/);
});

test("folders are made and renamed", async (t) => {
  const sb = await open(t);
  await sb.files.makeDir("a/b");
  await sb.files.rename("a", "c/d");
  assert.equal((await sb.files.stat("c/d/b")).kind, "directory");
  await assert.rejects(sb.files.rename("a", "e"), { code: "ENOENT" });
});
