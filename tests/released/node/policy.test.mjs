// Policy files, profiles, and the options that set a sandbox's environment.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { assertFields, shell, start, temporaryFolder } from "./support.mjs";

test("options override a policy file", async (t) => {
  const policyFile = join(temporaryFolder(), "policy.toml");
  writeFileSync(policyFile, 'version = 1\nid = "file"\nenv = { WORD = "file" }\n');
  const sb = await start(t, { policyFile, id: "option" });
  assert.deepEqual([sb.id, await shell(sb, "echo $WORD")], ["option", "file\n"]);
});

test("a profile of your own extends a built-in one", async (t) => {
  const review = { profile: "python-eval", envPassthrough: "RELEASED_GREETING" };
  const sb = await start(t, { version: 1, profile: "review", profiles: { review } });
  assert.equal(await shell(sb, "echo $RELEASED_GREETING"), "hello\n");
  const tools = sb.toolDefinitions().map((tool) => tool.name);
  assert.deepEqual([tools.includes("code_run"), tools.includes("shell_exec")], [true, false]);
});

test("undefined leaves an option unset", async (t) => {
  const sb = await start(t, { memory: undefined, workspace: undefined, approve: undefined });
  assert.equal(await shell(sb, "pwd"), "/workspace\n");
});

test("descriptive options reach the audit log", async (t) => {
  const sb = await start(t, { labels: { team: "blue" }, command: "make", args: ["test"] });
  const [{ policy }] = await sb.auditLog();
  assert.equal(policy.labels.team, "blue");
  assertFields(policy, { command: "make", args: ["test"] });
});

test("only named variables get in", async (t) => {
  const sb = await start(t, { env: { WORD: "set" }, envPassthrough: ["RELEASED_GREET*"] });
  assert.equal(await shell(sb, "echo $WORD,$RELEASED_GREETING,$RELEASED_KEY"), "set,hello,\n");
});

test("the workspace starts with the given files", async (t) => {
  const sb = await start(t, { files: { "folder/text": "é", bytes: Uint8Array.of(0xff) } });
  const { stdoutBytes } = await sb.run("cat folder/text bytes");
  assert.deepEqual(stdoutBytes, Buffer.of(0xc3, 0xa9, 0xff));
});
