// The classes against the Rust API. scripts/lib/binding_api.py says how the two correspond.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";

import { checker, declaredType, exportedSymbol } from "./declarations.mjs";

const script = join(import.meta.dirname, "../../scripts/lib/binding_api.py");
const api = JSON.parse(execFileSync("python3", [script], { encoding: "utf8" }));

const camelCase = (name) => name.replace(/_([a-z])/g, (_, letter) => letter.toUpperCase());

/** The types of a class's public members by name, both static ones and those of an instance. */
function membersOf(className) {
  const classType = checker.getTypeOfSymbol(exportedSymbol(className));
  const members = new Map([["constructor", classType]]);
  for (const symbol of [...classType.getProperties(), ...declaredType(className).getProperties()]) {
    // This leaves out `prototype`, private members, and symbols such as `Symbol.dispose`.
    if (symbol.name === "prototype" || !/^[a-z]/.test(symbol.name)) continue;
    members.set(symbol.name === "create" ? "constructor" : symbol.name, checker.getTypeOfSymbol(symbol));
  }
  return members;
}

/** The names of a method's parameters, and of the members of its `options`. */
function optionsOf(methodType) {
  const [signature] = [...methodType.getCallSignatures(), ...methodType.getConstructSignatures()];
  return signature.parameters.flatMap((parameter) => {
    if (parameter.name !== "options") return [parameter.name];
    const options = checker.getTypeOfSymbol(parameter).getNonNullableType();
    return options.getProperties().map((member) => member.name);
  });
}

for (const [className, expected] of Object.entries(api)) {
  test(`${className} has the calls and the options that Rust has`, () => {
    const members = membersOf(className);
    const expectedNames = ["constructor", ...Object.keys(expected).map(camelCase)];
    assert.deepEqual(new Set(members.keys()), new Set(expectedNames));

    for (const [member, options] of Object.entries(expected)) {
      for (const option of options.map(camelCase)) {
        assert.ok(optionsOf(members.get(camelCase(member))).includes(option), `${member}(${option})`);
      }
    }
  });
}
