// What the package says when its addon does not load.
import assert from "node:assert/strict";
import { cpSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { program, scratch } from "./support.mjs";

const ADDON = `cagekit.${process.platform}-${process.arch}.node`;

// A Node that is linked against musl reports no version of glibc.
const AS_ON_MUSL = "process.report.getReport = () => ({ header: {} });";

function copyWithoutAddon() {
  const folder = mkdtempSync(join(scratch, "package-"));
  const filter = (path) => !path.endsWith(".node");
  cpSync(join(import.meta.dirname, "../dist"), folder, { recursive: true, filter });
  return folder;
}

function copyWithBrokenAddon() {
  const folder = copyWithoutAddon();
  writeFileSync(join(folder, ADDON), "not a library");
  return folder;
}

function importError(folder, prelude = "") {
  const entry = JSON.stringify(join(folder, "index.js"));
  return program(`${prelude} await import(${entry}).catch((error) => console.log(String(error)));`);
}

test("on musl, the error names musl and the cure", async () => {
  const error = await importError(copyWithBrokenAddon(), AS_ON_MUSL);
  assert.match(error, /^BackendUnavailable: .*this Node uses musl.*on a system with glibc/);
});

test("on glibc, a damaged addon is not blamed on musl", async () => {
  const error = await importError(copyWithBrokenAddon());
  assert.match(error, /^BackendUnavailable: .*cannot be loaded \(.*\); install the package again/);
});

test("the loader's error is the cause", async () => {
  const entry = JSON.stringify(join(copyWithBrokenAddon(), "index.js"));
  const code = await program(`await import(${entry}).catch((error) => console.log(error.cause.code));`);
  assert.match(code, /^ERR_DLOPEN_FAILED$/m);
});

test("a missing addon names the platform", async () => {
  const error = await importError(copyWithoutAddon());
  assert.match(error, new RegExp(`no addon for ${process.platform}-${process.arch}; build it`));
});
