// The error classes. The tests of each feature raise those that are not raised here.

import assert from "node:assert/strict";
import { constants } from "node:os";
import { test } from "node:test";

import * as cagekit from "cagekit";

import { assertFields, failure, start } from "./support.mjs";

const CODES = `
  AuditFailed BackendUnavailable ConfigError Exhausted InvalidArgument PolicyDenied SandboxClosed
  SandboxLost SnapshotFailed ToolFailed
`;

test("each code is a class", () => {
  for (const code of CODES.trim().split(/\s+/)) {
    const error = new cagekit[code]("a message");
    assert.ok(error instanceof cagekit.CagekitError && error instanceof Error, code);
    assertFields(error, { name: code, code, message: "a message" });
  }
});

test("a program can make the errors that have more fields", async (t) => {
  assert.equal(new cagekit.CagekitError("a message", "Custom").code, "Custom");
  const fileError = new cagekit.FileError("a message", "ENOENT", -2, "note");
  assertFields(fileError, { message: "a message", code: "ENOENT", errno: -2, path: "note" });
  const output = await (await start(t)).run("exit 3");
  const commandFailed = new cagekit.CommandFailed("a message", output);
  assert.ok(commandFailed instanceof cagekit.CagekitError);
  assertFields(commandFailed, { message: "a message", code: "CommandFailed", output });
});

test("a file error looks like Node's own", async (t) => {
  const sb = await start(t);
  const error = await failure(sb.files.read("missing"), cagekit.FileError);
  assert.ok(error instanceof cagekit.CagekitError);
  assertFields(error, { code: "ENOENT", errno: -constants.errno.ENOENT, path: "missing" });
});

test("a wrong option is a ConfigError", async (t) => {
  const wrongValue = await failure(start(t, { memory: "1MiB" }), cagekit.ConfigError);
  const unknown = await failure(start(t, { noSuchOption: true }), TypeError);
  assert.ok(unknown instanceof cagekit.ConfigError && unknown instanceof cagekit.CagekitError);
  assert.match(unknown.message, /noSuchOption/);
  assert.deepEqual([wrongValue.code, unknown.code], ["ConfigError", "ConfigError"]);
});

test("a wrong argument is an InvalidArgument or a TypeError", async (t) => {
  const sb = await start(t);
  await assert.rejects(sb.run("true", { timeout: "soon" }), cagekit.InvalidArgument);
  assert.match((await failure(sb.run(7), TypeError)).message, /cmd/);
});

test("a sandbox runs out of forwarded ports", async (t) => {
  const sb = await start(t);
  assert.ok((await sb.forward(1024)).port > 0);
  const forwardAll = async () => {
    for (let port = 1025; port < 65536; port++) await sb.forward(port);
  };
  await assert.rejects(forwardAll, cagekit.Exhausted);
});
