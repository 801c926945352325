// The table that Rust and Python run too. Its format is described in tests/conformance/cases.rs.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { CagekitError, Sandbox } from "cagekit";

import { backend } from "./support.mjs";

const cases = JSON.parse(readFileSync(new URL("../../tests/cases.json", import.meta.url)));

const camel = (name) => name.replace(/_([a-z])/g, (_, letter) => letter.toUpperCase());
const decodeHex = (value) => (value?.hex === undefined ? value : Buffer.from(value.hex, "hex"));

function toCamelCase(options = {}) {
  const entries = Object.entries(options).map(([name, value]) => [camel(name), decodeHex(value)]);
  if (options.secrets) {
    const secrets = Object.entries(options.secrets).map(([name, secret]) => [name, toCamelCase(secret)]);
    entries.push(["secrets", Object.fromEntries(secrets)]);
  }
  if (options.add) entries.push(["add", toCamelCase(options.add)]);
  return Object.fromEntries(entries);
}

/** In data, such as an audit record, a name keeps its spelling. */
function check(actual, expected, isData) {
  if (expected?.has !== undefined) {
    assert.ok(actual.includes(expected.has), actual);
  } else if (Array.isArray(expected)) {
    assert.equal(actual.length, expected.length);
    expected.forEach((item, index) => check(actual[index], item, isData));
  } else if (expected?.constructor === Object && expected.hex === undefined) {
    for (const [name, member] of Object.entries(expected)) {
      check(actual[isData ? name : camel(name)], member, isData);
    }
  } else {
    assert.deepEqual(actual, decodeHex(expected));
  }
}

async function resultOrExpectedError({ fails, says = "" }, call) {
  if (!fails) return call;
  const error = await call.then(assert.fail, (thrown) => thrown);
  assert.ok(error instanceof CagekitError && error.message.includes(says), error);
  assert.equal(error.code, fails);
}

for (const testCase of cases) {
  test(testCase.name, async () => {
    const starting = Sandbox.create({ ...backend, ...toCamelCase(testCase.options) });
    let sandbox = await resultOrExpectedError(testCase, starting);
    let snapshot;
    for (const step of testCase.steps ?? []) {
      const [name, part] = camel(step.call).split(".").reverse();
      const owner = part ? sandbox[part] : sandbox;
      const args = ["diff", "restore"].includes(name) ? [snapshot] : (step.args ?? []).map(decodeHex);
      const member = owner[name];
      const call = typeof member === "function" ? owner[name](...args, toCamelCase(step.with)) : member;
      const actual = await resultOrExpectedError(step, call);
      if ("gives" in step) check(actual, step.gives, ["auditLog", "enforcement"].includes(name));
      if (name === "snapshot") snapshot = actual;
      if (name === "fork") sandbox = actual;
    }
    await sandbox?.close();
  });
}
