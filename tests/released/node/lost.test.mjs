// A sandbox that is killed from outside.
//
// Each test file runs in its own process, so the only descendants of this one are that sandbox's.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";

import { SandboxLost } from "cagekit";

import { shell, start } from "./support.mjs";

/** Runs an action on a process or a thread, which may have ended already. */
function unlessGone(action) {
  try {
    action();
  } catch (error) {
    if (error.code !== "ENOENT" && error.code !== "ESRCH") throw error;
  }
}

function descendants(pid) {
  const found = [];
  for (const thread of readdirSync(`/proc/${pid}/task`)) {
    unlessGone(() => {
      const children = readFileSync(`/proc/${pid}/task/${thread}/children`, "utf8").match(/\d+/g);
      for (const child of children ?? []) found.push(Number(child), ...descendants(child));
    });
  }
  return found;
}

function killDescendants() {
  for (const pid of descendants(process.pid)) unlessGone(() => process.kill(pid, "SIGKILL"));
}

test("a killed sandbox is lost", async (t) => {
  const sb = await start(t);
  assert.equal(await shell(sb, "echo alive"), "alive\n");
  await assert.rejects(async () => {
    await sb.run("echo ready; sleep 1000", { onStdout: killDescendants });
    // The first call may report only that its command was killed.
    await sb.run("true");
  }, SandboxLost);
  assert.equal(sb.isClosed, true);
});
