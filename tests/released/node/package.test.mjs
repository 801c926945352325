// The package's exports, with `import` and with `require`, and its command.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { test } from "node:test";

import * as imported from "cagekit";

import { shell } from "./support.mjs";

const require = createRequire(import.meta.url);

const EXPORTS = `
  AuditFailed BackendUnavailable CagekitError CommandFailed ConfigError Exhausted FileError
  InvalidArgument PolicyDenied Pool Sandbox SandboxClosed SandboxLost SnapshotFailed SnapshotStore
  ToolFailed
`;

test("import and require give the same classes", () => {
  const required = require("cagekit");
  for (const name of EXPORTS.trim().split(/\s+/)) {
    assert.equal(typeof imported[name], "function", name);
    assert.equal(required[name], imported[name], name);
  }
});

test("a sandbox from require runs a command", async () => {
  const sb = await require("cagekit").Sandbox.create();
  assert.equal(await shell(sb, "echo $((6 * 7))"), "42\n");
  await sb.close();
});

test("the package brings the command", () => {
  const { bin, version } = require("cagekit/package.json");
  const command = join(dirname(require.resolve("cagekit/package.json")), bin.cagekit);
  const printed = execFileSync(process.execPath, [command, "--version"], { encoding: "utf8" });
  assert.ok(printed.includes(version), printed);
});
