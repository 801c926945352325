// The options that show the host's files to a sandbox, or guard them.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { shell, start, temporaryFolder } from "./support.mjs";

const READ_ONLY = { code: /^(EROFS|EACCES)$/ };

/** Makes a host folder with one file in it. */
function hostFolder() {
  const folder = join(temporaryFolder(), "folder");
  mkdirSync(folder);
  writeFileSync(join(folder, "note"), "host");
  return folder;
}

test("a host folder is the workspace", async (t) => {
  const workspace = hostFolder();
  assert.equal(await shell(await start(t, { workspace }), "cat note; echo inside > new"), "host");
  assert.equal(readFileSync(join(workspace, "new"), "utf8"), "inside\n");
});

test("a mount is read-only unless it says otherwise", async (t) => {
  const source = hostFolder();
  const plain = await start(t, { mounts: [source] });
  assert.equal(await plain.files.readText(join(source, "note")), "host");
  await assert.rejects(plain.files.write(join(source, "new"), "inside"), READ_ONLY);

  const writable = await start(t, { mounts: [{ source, target: "/data", readonly: false }] });
  await shell(writable, "echo inside > /data/new");
  assert.equal(readFileSync(join(source, "new"), "utf8"), "inside\n");
});

test("a hidden file shows no content", async (t) => {
  const workspace = hostFolder();
  writeFileSync(join(workspace, "key.pem"), "dummy");
  const sb = await start(t, { workspace, hide: ["*.pem"] });
  assert.equal((await sb.run("cat key.pem note")).stdout, "host");
  assert.equal(readFileSync(join(workspace, "key.pem"), "utf8"), "dummy");
});

test("git hooks are guarded unless the policy lifts that", async (t) => {
  const workspace = hostFolder();
  execFileSync("git", ["init", "--quiet", workspace], { stdio: "pipe" });
  const script = "echo inside > new; mkdir -p .git/hooks; echo inside > .git/hooks/note";
  const guarded = await start(t, { workspace });
  await guarded.run(script);
  await guarded.close();
  assert.equal(existsSync(join(workspace, "new")), true);
  assert.equal(existsSync(join(workspace, ".git/hooks/note")), false);
  await shell(await start(t, { workspace, writableGitConfig: true }), script);
  assert.equal(readFileSync(join(workspace, ".git/hooks/note"), "utf8"), "inside\n");
});

test("a toolchain puts a program on the path", async (t) => {
  const program = join(hostFolder(), "released-greeter");
  writeFileSync(program, "#!/bin/sh\necho hello\n", { mode: 0o755 });
  assert.equal((await (await start(t)).run("released-greeter")).exitCode, 127);
  const sb = await start(t, { toolchains: [program] });
  assert.equal(await shell(sb, "released-greeter"), "hello\n");
});
