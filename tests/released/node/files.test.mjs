// The methods of `sandbox.files`.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { InvalidArgument } from "cagekit";

import { assertFields, shell, start, temporaryFolder } from "./support.mjs";

const paths = (entries) => entries.map((entry) => entry.path);

test("a file is written and read", async (t) => {
  const { files } = await start(t);
  await files.write("new/note", "é1");
  await files.write("new/note", Buffer.from("23"), { append: true });
  assert.deepEqual(await files.read("new/note"), Buffer.from("é123"));
  assert.deepEqual(await files.read("new/note", { offset: 2, length: 2 }), Buffer.from("12"));
  assert.equal(await files.readText("/workspace/new/note"), "é123");
});

test("stat describes a file, a folder and a link", async (t) => {
  const sb = await start(t);
  await sb.files.write("folder/note", "abc", { mode: 0o640 });
  await shell(sb, "touch -d @1000000000 folder/note; ln -s folder/note link; mkfifo pipe");
  const expected = { kind: "file", size: 3, mode: 0o640, modified: new Date(1e12) };
  assertFields(await sb.files.stat("folder/note"), expected);
  assert.equal((await sb.files.stat("folder")).kind, "directory");
  assert.equal((await sb.files.stat("link")).kind, "file");
  assert.equal((await sb.files.stat("link", { followLinks: false })).kind, "symlink");
  assert.equal((await sb.files.stat("pipe")).kind, "other");
});

test("a folder is listed", async (t) => {
  const { files } = await start(t, { files: { "top/inner/note": "abc" } });
  const top = await files.list();
  assert.deepEqual(paths(top), ["top"]);
  assert.equal(top.truncated, false);
  assert.deepEqual(paths(await files.list("top")), ["inner"]);
  assert.deepEqual(paths(await files.list("top", { recursive: true })), ["inner", "inner/note"]);
});

test("a full folder is removed only on request", async (t) => {
  const { files } = await start(t, { files: { note: "", "folder/note": "" } });
  await files.remove("note");
  await assert.rejects(files.remove("folder"), { code: "ENOTEMPTY" });
  await files.remove("folder", { recursive: true });
  assert.deepEqual(paths(await files.list()), []);
});

test("an edit replaces one match or all", async (t) => {
  const { files } = await start(t, { files: { note: "one two two" } });
  assert.equal(await files.edit("note", "one", "1"), 1);
  await assert.rejects(files.edit("note", "two", "2"), InvalidArgument);
  assert.equal(await files.edit("note", "two", "2", { replaceAll: true }), 2);
  assert.equal(await files.readText("note"), "1 2 2");
});

test("a search finds lines and names", async (t) => {
  const contents = { "a.txt": "hay\nNeedle\n", "src/b.py": "needle\nneedle\n" };
  const { files } = await start(t, { files: contents });
  assertFields((await files.search("N.edle"))[0], { path: "a.txt", line: 2, text: "Needle" });
  assert.equal((await files.search("needle", { ignoreCase: true })).length, 3);
  assert.equal((await files.search("needle", { ignoreCase: true, path: "src" })).length, 2);
  assertFields(await files.search("needle", { maxMatches: 1 }), { length: 1, truncated: true });
  assert.deepEqual(paths(await files.search("", { glob: "*.py" })), ["src/b.py"]);
});

test("files and folders are uploaded and downloaded", async (t) => {
  const sb = await start(t);
  const source = temporaryFolder();
  const destination = temporaryFolder();
  writeFileSync(join(source, "note"), "abc");
  await sb.files.upload(source, "folder");
  await sb.files.upload(join(source, "note"), "single");
  assert.equal(await shell(sb, "cat folder/note single"), "abcabc");
  await sb.files.download("folder", join(destination, "folder"));
  await sb.files.download("single", join(destination, "single"));
  assert.equal(readFileSync(join(destination, "folder/note"), "utf8"), "abc");
  assert.equal(readFileSync(join(destination, "single"), "utf8"), "abc");
});
