// The audit log, and where it goes.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { AuditFailed } from "cagekit";

import { assertFields, shell, start, temporaryFolder } from "./support.mjs";

test("the log is a chain of records", async (t) => {
  const sb = await start(t);
  await shell(sb, "true");
  const records = await sb.auditLog();
  const call = records.find((record) => record.event === "call");
  assertFields(call, { tool: "run", decision: "allowed" });
  assert.equal(records.find((record) => record.event === "outcome").call, call.seq);
  let previous = null;
  for (const [index, record] of records.entries()) {
    assertFields(record, { seq: index + 1, sandbox: sb.id, previous });
    assert.ok(record.version >= 1);
    assert.match(record.time, /Z$/);
    previous = record.hash;
  }
});

test("the log goes to a file of lines", async (t) => {
  const audit = join(temporaryFolder(), "log.jsonl");
  const sb = await start(t, { audit });
  await sb.close();
  const lines = readFileSync(audit, "utf8").trim().split("\n");
  assert.deepEqual(lines.map((line) => JSON.parse(line)), await sb.auditLog());
});

test("the log goes to a database", async (t) => {
  const audit = join(temporaryFolder(), "log.db");
  const sb = await start(t, { audit });
  await sb.close();
  assert.equal((await sb.auditLog())[0].event, "created");
  assert.equal(readFileSync(audit).toString("latin1", 0, 15), "SQLite format 3");
});

test("a key is a value or a variable", async (t) => {
  const keyId = async (auditKey) => (await (await start(t, { auditKey })).auditLog())[0].key_id;
  const fromVariable = await keyId({ fromEnv: "RELEASED_KEY" });
  assert.equal(await keyId({ value: "dummy-key-from-the-host" }), fromVariable);
  assert.notEqual(await keyId({ value: "another-dummy-key-of-ours" }), fromVariable);
  assert.equal(await keyId(undefined), undefined);
});

test("a callback gets every record, and can refuse a call", async (t) => {
  const records = [];
  const audit = async (record) => {
    if (record.tool === "files.write") throw new Error("the collector is down");
    records.push(record);
  };
  const sb = await start(t, { audit });
  await assert.rejects(sb.files.write("note", ""), AuditFailed);
  assert.equal(await shell(sb, "ls"), "");
  await sb.close();
  assert.deepEqual(records, await sb.auditLog());
});
