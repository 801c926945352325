// Checks the published types against what the addon takes and returns.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import * as cagekit from "cagekit";
import ts from "typescript";

import { checker, declaredType, entry, project } from "./declarations.mjs";
import { open } from "./support.mjs";

const read = (path) => readFileSync(join(import.meta.dirname, path), "utf8");
const members = (name) => declaredType(name).getProperties().map((member) => member.name);
/** An object that has every member of a type, each as `undefined`. */
const unset = (name) => Object.fromEntries(members(name).map((member) => [member, undefined]));

/** Whether a value has a type, with no member missing and none extra. */
function conforms(value, type) {
  if (type.isUnion()) return type.types.some((part) => conforms(value, part));
  if (type.isLiteral()) return value === type.value;
  if (checker.isArrayType(type)) {
    return Array.isArray(value) && value.every((item) => conforms(item, checker.getTypeArguments(type)[0]));
  }
  if (type.intrinsicName) return [typeof value, String(value)].includes(type.intrinsicName);
  if (["Buffer", "Date"].includes(type.symbol.name)) return value instanceof globalThis[type.symbol.name];
  if (value?.constructor !== Object) return false;
  const typeOf = (name) => {
    const member = type.getProperty(name);
    return member ? checker.getTypeOfSymbol(member) : type.getStringIndexType();
  };
  const names = [...Object.keys(value), ...type.getProperties().map((member) => member.name)];
  return names.every((name) => typeOf(name) && conforms(value[name], typeOf(name)));
}

test("the types stand by themselves, and have no any", () => {
  assert.deepEqual(ts.getPreEmitDiagnostics(project).map((problem) => problem.messageText), []);
  for (const file of readdirSync(join(entry, "..")).filter((name) => name.includes(".d."))) {
    assert.doesNotMatch(read(`../dist/${file}`).replace(/\/\*\*.*?\*\//gs, ""), /\bany\b/, file);
  }
});

test("the options are the keys of the schema, and the addon knows each", async (t) => {
  const snake = (name) => name.replace(/Ms$/, "").replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  const { properties, $defs } = JSON.parse(read("../../docs/policy.schema.json"));
  assert.deepEqual(new Set(members("Policy").map(snake)), new Set(Object.keys(properties)));
  assert.deepEqual(new Set(members("Additions").map(snake)), new Set(Object.keys($defs.Additions.properties)));
  const sb = await open(t, { ...unset("Options"), add: unset("Additions") });
  await sb.run("true", unset("RunOptions"));
  await sb.spawn("true", unset("SpawnOptions"));
  await sb.runCode("1", unset("CodeOptions"));
  await assert.rejects(sb.run("true", unset("SpawnOptions")), /pty/);
});

test("a program that reads a label gets a string", () => {
  for (const name of ["Policy", "Additions"]) {
    const labels = checker.getTypeOfSymbol(declaredType(name).getProperty("labels")).getNonNullableType();
    assert.equal(checker.typeToString(labels.getStringIndexType()), "string", name);
  }
});

test("every error code has its class", () => {
  const codes = [...read("../../cagekit-core/src/error.rs").matchAll(/Self::\w+.* => "(\w+)",/g)];
  assert.ok(codes.length > 10);
  for (const [, code] of codes) assert.equal(new cagekit[code]("why").code, code);
});

test("results have the types that they declare", async (t) => {
  const calls = [];
  const sb = await open(t, { approve: (call) => calls.push(call) > 0 });
  const snapshot = await sb.snapshot();
  const job = await sb.processes.start("echo a | tee a");
  const results = {
    Output: await sb.run("getent hosts denied.test"),
    CodeOutput: await sb.runCode("1 / 0"),
    JobOutput: await sb.processes.read(job.id, { waitMs: 60_000 }),
    Job: await sb.processes.kill(job.id),
    FileInfo: await sb.files.stat("."),
    Match: (await sb.files.search(""))[0],
    Address: await sb.forward(80),
    Snapshot: snapshot,
    Diff: await sb.diff(snapshot),
    ToolResult: await sb.callTool("file_list"),
    ToolDefinition: sb.toolDefinitions()[0],
    AuditRecord: (await sb.auditLog())[0],
    Status: sb.enforcement.disk,
    Call: calls[0],
  };
  for (const [name, value] of Object.entries(results)) assert.ok(conforms(value, declaredType(name)), name);
  assert.ok(!conforms({ ...results.Output, exitCode: "0" }, declaredType("Output")));
  assert.ok(!conforms({ ...results.Output, more: 1 }, declaredType("Output")));
});
