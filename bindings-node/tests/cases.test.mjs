// The table that Rust and Python run too. Its format is described in tests/conformance/cases.rs.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { CagekitError, Sandbox } from "cagekit";

import { backend } from "./support.mjs";

const cases = JSON.parse(readFileSync(new URL("../../tests/cases.json", import.meta.url)));

const camel = (name) => name.replace(/_([a-z])/g, (_, letter) => letter.toUpperCase());
const decoded = (value) => (value?.hex === undefined ? value : Buffer.from(value.hex, "hex"));

function respelled(options = {}) {
  const entries = Object.entries(options).map(([name, value]) => [camel(name), decoded(value)]);
  if (options.secrets) {
    const secrets = Object.entries(options.secrets).map(([name, it]) => [name, respelled(it)]);
    entries.push(["secrets", Object.fromEntries(secrets)]);
  }
  if (options.add) entries.push(["add", respelled(options.add)]);
  return Object.fromEntries(entries);
}

/** In data, such as an audit record, a name keeps its spelling. */
function check(found, wanted, isData) {
  if (wanted?.has !== undefined) {
    assert.ok(found.includes(wanted.has), found);
  } else if (Array.isArray(wanted)) {
    assert.equal(found.length, wanted.length);
    wanted.forEach((item, index) => check(found[index], item, isData));
  } else if (wanted?.constructor === Object && wanted.hex === undefined) {
    for (const [name, member] of Object.entries(wanted)) {
      check(found[isData ? name : camel(name)], member, isData);
    }
  } else {
    assert.deepEqual(found, decoded(wanted));
  }
}

async function outcome({ fails, says = "" }, call) {
  if (!fails) return call;
  const error = await call.then(assert.fail, (thrown) => thrown);
  assert.ok(error instanceof CagekitError && error.message.includes(says), error);
  assert.equal(error.code, fails);
}

for (const it of cases) {
  test(it.name, async () => {
    let sandbox = await outcome(it, Sandbox.create({ ...backend, ...respelled(it.options) }));
    let kept;
    for (const step of it.steps ?? []) {
      const [name, part] = camel(step.call).split(".").reverse();
      const owner = part ? sandbox[part] : sandbox;
      const args = ["diff", "restore"].includes(name) ? [kept] : (step.args ?? []).map(decoded);
      const member = owner[name];
      const call = typeof member === "function" ? owner[name](...args, respelled(step.with)) : member;
      const found = await outcome(step, call);
      if ("gives" in step) check(found, step.gives, ["auditLog", "enforcement"].includes(name));
      if (name === "snapshot") kept = found;
      if (name === "fork") sandbox = found;
    }
    await sandbox?.close();
  });
}
