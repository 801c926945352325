// Runs cells of JavaScript for cagekit. The protocol is described in frames.rs.
// The host sends this file ahead of the first cell, and the command line calls its function.
/** @param {(specifier: string, options?: ImportCallOptions) => Promise<Record<string, unknown>>} importModule */
// eslint-disable-next-line no-unused-vars
function serveCells(importModule) {
  // The driver keeps its own references, in case a cell replaces or redeclares these.
  const { Buffer, Error, Map, Number, Object, Promise, Reflect, String, Symbol, SyntaxError } =
    globalThis;
  const { process, setImmediate } = globalThis;
  const { stringify } = JSON;
  const globals = globalThis;
  const requireModule = require;
  const { writeSync } = require("fs");
  const { inspect } = require("util");
  const { isNativeError, isUint8Array } = require("util").types;
  const { runInThisContext } = require("vm");
  const session = new (require("inspector").Session)();
  // A write to a pipe is atomic up to 4096 bytes, so no other process's output can split a frame.
  const MAX_FRAME_BYTES = 4000;
  const REQUESTS = 7;
  const STDOUT = 8;
  const STDERR = 9;
  // Deno and Jupyter's other kernels ask a value for its rich forms with this method.
  const RICH_FORMS = Symbol.for("Jupyter.display");
  const BINARY_TYPE = /^image\/(png|jpeg|gif|webp)$/;
  /** @type {(error: unknown) => void} */
  let interrupt = () => {};
  /** @type {string | undefined} The running cell's marker. */
  let marker;
  /** @type {[string, string | Uint8Array][]} What was displayed since the last cell ended. */
  const waitingFrames = [];

  // Evaluated code reaches the driver through this global, which no cell can replace.
  /** @type {{ start?: () => void, value?: unknown, load: typeof load }} */
  const handoff = { load };
  Object.defineProperty(globals, "__cagekit", { value: handoff });

  /** @type {(fd: number, kind: string, content: string | Uint8Array) => void} */
  function send(fd, kind, content) {
    const data = Buffer.from(content);
    if (marker === undefined) {
      waitingFrames.push([kind, data]);
      return;
    }
    // Empty data still makes one frame.
    for (let start = 0; start < (data.length || 1); start += MAX_FRAME_BYTES) {
      const chunk = data.subarray(start, start + MAX_FRAME_BYTES);
      const header = `\x1e${marker}${kind}${chunk.length.toString(16).padStart(4, "0")}`;
      writeSync(fd, Buffer.concat([Buffer.from(header), chunk]));
    }
  }

  /** @type {(forms: Record<string, unknown>, isValue?: boolean) => void} */
  function sendResult(forms, isValue = false) {
    send(STDOUT, "R", isValue ? "value" : "");
    for (const [type, data] of Object.entries(forms)) {
      send(STDOUT, "M", type);
      if (isUint8Array(data)) {
        send(STDOUT, "d", data);
      } else if (type === "application/json" || type.endsWith("+json")) {
        send(STDOUT, "d", stringify(data) ?? "null");
      } else {
        send(STDOUT, "d", Buffer.from(String(data), BINARY_TYPE.test(type) ? "base64" : "utf8"));
      }
    }
    send(STDOUT, "r", "");
  }

  /** @type {(value: any, text: string) => Record<string, unknown>} */
  function formsOf(value, text) {
    if (isUint8Array(value) && Buffer.from(value.subarray(0, 4)).toString("latin1") === "\x89PNG") {
      return { "text/plain": `<PNG image of ${value.length} bytes>`, "image/png": value };
    }
    const hasRichForms = typeof value?.[RICH_FORMS] === "function";
    return { "text/plain": text, ...(hasRichForms ? value[RICH_FORMS]() : {}) };
  }

  /** @type {(value: any, options?: { raw?: boolean }) => void} */
  function display(value, options) {
    sendResult(options?.raw ? value : formsOf(value, inspect(value, { depth: 4 })));
  }

  // Imports a module for a cell, and checks that it has the names that the cell asks for.
  /** @type {(specifier: string, options?: ImportCallOptions, names?: string[]) => Promise<unknown>} */
  async function load(specifier, options, names = []) {
    const exported = await importModule(specifier, options);
    const missing = names.find((name) => !(name in exported));
    if (missing !== undefined) {
      throw new SyntaxError(`The module '${specifier}' has no export named '${missing}'`);
    }
    return exported;
  }

  // Writes an `import` statement as a declaration that awaits the module.
  /** @type {(node: any) => string} */
  function importAsDeclaration(node) {
    const nameOf = (/** @type {any} */ key) => key.name ?? key.value;
    const attributes = new Map();
    for (const { key, value } of node.attributes ?? []) attributes.set(nameOf(key), value.value);
    const options = attributes.size
      ? stringify({ with: Object.fromEntries(attributes) })
      : "void 0";
    const names = [];
    const bindings = [];
    const declarations = [];
    for (const { type, imported, local } of node.specifiers) {
      if (type === "ImportNamespaceSpecifier") {
        declarations.push(local.name);
      } else {
        const name = imported ? nameOf(imported) : "default";
        names.push(name);
        bindings.push(`${stringify(name)}: ${local.name}`);
      }
    }
    declarations.push(`{ ${bindings.join(", ")} }`);
    const call = `await __cagekit.load(${node.source.raw}, ${options}, ${stringify(names)})`;
    return `let ${declarations.map((target) => `${target} = ${call}`).join(", ")};`;
  }

  // The inspector evaluates scripts, which can neither import nor export. This rewrites both, with
  // the parser that Node has for its own REPL. The lines keep their numbers.
  /** @type {(code: string) => string} */
  function withoutModuleSyntax(code) {
    if (!/\b(import|export)\b/.test(code)) return code;
    let tree;
    try {
      tree = requireModule("internal/deps/acorn/acorn/dist/acorn").parse(code, {
        ecmaVersion: "latest",
        allowAwaitOutsideFunction: true,
        allowImportExportEverywhere: true,
      });
    } catch (error) {
      // Without an `import` statement, the engine describes the syntax error better.
      if (!/^\s*(import|export)\s/m.test(code)) return code;
      if (isNativeError(error)) error.stack = String(error);
      throw error;
    }

    /** @type {[number, number, string][]} */
    const replacements = [];
    const pending = [tree];
    while (pending.length > 0) {
      const node = pending.pop();
      if (node.type === "ImportDeclaration") {
        const lineEnds = code.slice(node.start, node.end).replace(/[^\n]/g, "");
        replacements.push([node.start, node.end, importAsDeclaration(node) + lineEnds]);
      } else if (node.type === "ImportExpression") {
        replacements.push([node.start, node.start + "import".length, "__cagekit.load"]);
      } else if (node.type?.startsWith("Export") && node.declaration) {
        replacements.push([node.start, node.declaration.start, ""]);
      }
      for (const child of Object.values(node)) {
        if (child !== null && typeof child === "object") pending.push(child);
      }
    }
    for (const [start, end, text] of replacements.sort((a, b) => b[0] - a[0])) {
      code = code.slice(0, start) + text + code.slice(end);
    }
    return code;
  }

  // Turns the inspector's description of a value back into the value itself.
  /** @type {(remote: import("inspector").Runtime.RemoteObject) => unknown} */
  function fromRemoteObject(remote) {
    if (!remote.objectId) {
      return remote.unserializableValue
        ? runInThisContext(remote.unserializableValue)
        : remote.value;
    }
    const functionDeclaration = "function () { 'use strict'; __cagekit.value = this }";
    session.post("Runtime.callFunctionOn", { objectId: remote.objectId, functionDeclaration });
    return handoff.value;
  }

  // The inspector's REPL mode has top-level await, and lets a cell declare a name again.
  /** @type {(code: string) => Promise<unknown>} */
  function evaluate(code) {
    return new Promise((resolve, reject) => {
      interrupt = reject;
      /** @type {import("inspector").Runtime.EvaluateParameterType & { replMode: boolean }} */
      const options = { expression: code, replMode: true, awaitPromise: true, objectGroup: "cell" };
      handoff.start = () =>
        session.post("Runtime.evaluate", options, (error, answer) => {
          if (error) {
            reject(error);
          } else if (answer.exceptionDetails) {
            reject(fromRemoteObject(answer.result));
          } else {
            resolve(fromRemoteObject(answer.result));
          }
        });
      // The cell is started through `vm`, because only `breakOnSigint` can stop a busy loop.
      runInThisContext("__cagekit.start()", { breakOnSigint: true });
    });
  }

  /** @type {(thrown: unknown) => void} */
  function sendError(thrown) {
    let parts = ["Error", "", ""];
    try {
      const { name, message, stack } = isNativeError(thrown)
        ? thrown
        : { name: "Thrown", message: inspect(thrown), stack: "" };
      const [stackWithoutDriver] = String(stack).split(/\n.*(?:node:inspector|\[eval\])/);
      parts = [String(name), String(message), stackWithoutDriver];
    } catch {
      // The error's own getters have thrown, and the defaults will do.
    }
    send(STDOUT, "n", parts[0]);
    send(STDOUT, "m", parts[1]);
    send(STDOUT, "t", parts[2]);
  }

  /** @type {(code: string) => Promise<void>} */
  async function run(code) {
    for (const [kind, data] of waitingFrames.splice(0)) send(STDOUT, kind, data);
    try {
      const value = await evaluate(withoutModuleSyntax(code));
      if (value !== undefined) {
        const text = inspect(value, { depth: 4 });
        send(STDOUT, "v", text);
        sendResult(formsOf(value, text), true);
      }
    } catch (thrown) {
      sendError(thrown);
    }
    // Node reports a promise that nobody has awaited only after this turn, and it belongs to this cell.
    await new Promise((resolve) => setImmediate(resolve));
    session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    addListeners();
    send(STDERR, ".", "");
    send(STDOUT, ".", "");
    marker = undefined;
  }

  const onInterrupt = () => interrupt(new Error("interrupted"));

  /** @type {(error: unknown) => void} */
  function onUncaught(error) {
    try {
      writeSync(STDERR, `Uncaught ${inspect(error).replace(/\n +at .*(node:|\[eval\]).*/g, "")}\n`);
    } catch {
      // An exception here would end the process.
    }
  }

  // A cell may have removed the listeners, without which an interrupt or a late error ends Node.
  function addListeners() {
    if (!process.listeners("SIGINT").includes(onInterrupt)) process.on("SIGINT", onInterrupt);
    if (!process.listeners("uncaughtException").includes(onUncaught)) {
      process.on("uncaughtException", onUncaught);
    }
  }

  session.connect();
  addListeners();
  Reflect.set(globals, "display", display);
  // A cell's `fork` would start its child with these arguments.
  process.execArgv.length = 0;
  // Node makes a pipe non-blocking, and output could then come after the cell's end.
  for (const stream of [process.stdout, process.stderr]) {
    Reflect.get(stream, "_handle")?.setBlocking(true);
  }

  let input = Buffer.alloc(0);
  const requests = new (require("net").Socket)({ fd: REQUESTS, writable: false });
  requests.on("end", () => process.exit());
  requests.on("data", (chunk) => {
    input = Buffer.concat([input, chunk]);
    const codeStart = input.indexOf("\n") + 1;
    const [newMarker, length] = input.toString("latin1", 0, codeStart).split(" ");
    if (codeStart > 0 && input.length >= codeStart + Number(length)) {
      const code = input.toString("utf8", codeStart);
      input = Buffer.alloc(0);
      marker = newMarker;
      run(code);
    }
  });
}
