// Refusing calls before they run.

import assert from "node:assert/strict";
import { test } from "node:test";

import { PolicyDenied } from "cagekit";

import { assertFields, failure, shell, start } from "./support.mjs";

test("the approver sees each call, and only true allows it", async (t) => {
  const answers = { yes: true, no: false, why: "not today" };
  const calls = [];
  const approve = (call) => {
    calls.push(call);
    return answers[call.arguments.command[1]];
  };
  const sb = await start(t, { approve });
  assert.equal((await sb.run(["echo", "yes"])).stdout, "yes\n");
  assertFields(calls[0], { sandbox: sb.id, tool: "run" });
  await assert.rejects(sb.run(["echo", "no"]), PolicyDenied);
  assert.match((await failure(sb.run(["echo", "why"]), PolicyDenied)).message, /not today/);
});

test("the approver may be async, and its error denies the call", async (t) => {
  const approve = async (call) => {
    if (call.tool === "files.write") throw new Error("nobody answered");
    return true;
  };
  const sb = await start(t, { approve });
  await assert.rejects(sb.files.write("note", ""), PolicyDenied);
  assert.equal(await shell(sb, "ls"), "");
});

test("a denied command does not run", async (t) => {
  const sb = await start(t, { denyCommands: ["touch denied*"] });
  await assert.rejects(sb.run("touch denied.txt"), PolicyDenied);
  assert.equal(await shell(sb, "touch allowed.txt; ls"), "allowed.txt\n");
});
