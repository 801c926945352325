// The guards on host folders, above all with the package in the project's own node_modules.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync, cpSync, mkdirSync, mkdtempSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { open, scratch } from "./support.mjs";

const layouts = {
  npm: "node_modules/cagekit",
  pnpm: "node_modules/.pnpm/cagekit/node_modules/cagekit",
};

const rewrites = [
  "echo >> node_modules/cagekit/dist/index.js",
  "echo >> node_modules/cagekit/package.json",
  "echo > node_modules/.bin/node",
  "mv node_modules/cagekit node_modules/old",
];

function install(folder) {
  const project = mkdtempSync(join(scratch, "project-"));
  for (const name of ["dist", "package.json"]) {
    cpSync(join(import.meta.dirname, "..", name), join(project, folder, name), { recursive: true });
  }
  chmodSync(join(project, folder, "dist/cli.js"), 0o755);
  if (folder !== layouts.npm) symlinkSync(folder.replace("node_modules/", ""), join(project, layouts.npm));
  mkdirSync(join(project, "node_modules/.bin"));
  symlinkSync("../cagekit/dist/cli.js", join(project, "node_modules/.bin/cagekit"));
  return project;
}

for (const [manager, folder] of Object.entries(layouts)) {
  test(`the package is read-only as ${manager} installs it`, async (t) => {
    const cwd = install(folder);
    for (const script of rewrites) {
      const argv = ["run", "--", "sh", "-c", script];
      const result = spawnSync("node_modules/.bin/cagekit", argv, { cwd, encoding: "utf8" });
      assert.ok([1, 2].includes(result.status), script);
      assert.match(result.stderr, /cagekit's own installation/, script);
    }
    // As a control, this process can make the same changes, since it runs another installation.
    const control = await open(t, { workspace: cwd });
    for (const script of rewrites) await control.run(script, { check: true });
  });
}

test("protect is an option", async (t) => {
  const workspace = mkdtempSync(join(scratch, "project-"));
  writeFileSync(join(workspace, "kept"), "old");
  const sandbox = await open(t, { workspace, protect: "kept" });
  assert.match((await sandbox.run("echo new > kept")).stderr, /Read-only/);
});

test("a download warns of what it left out", async (t) => {
  const sandbox = await open(t, { protect: "kept", files: { kept: "theirs" } });
  const warned = once(process, "warning");
  await sandbox.files.download(".", mkdtempSync(join(scratch, "out-")));
  assert.match((await warned)[0].message, /left out .*"kept"/);
});

test("a close warns of the git settings that it left out", async (t) => {
  const workspace = mkdtempSync(join(scratch, "repository-"));
  assert.equal(spawnSync("git", ["init", "--quiet", workspace]).status, 0);
  const sandbox = await open(t, { workspace });
  await sandbox.run("git config core.pager planted");
  const warned = once(process, "warning");
  await sandbox.close();
  assert.match((await warned)[0].message, /harmless ones do: "core.pager"/);
});
