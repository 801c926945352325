// Runs cells of JavaScript for cagekit. The protocol is described in frames.rs.
// The function keeps the driver's names out of the global scope, which the cells use.
(() => {
  const fs = require("fs");
  const util = require("util");
  const vm = require("vm");
  const session = new (require("inspector").Session)();
  // A write to a pipe is atomic up to 4096 bytes, so no other process's output can split a frame.
  const MAX_FRAME_BYTES = 4000;
  const REQUESTS = 7;
  const STDOUT = 8;
  const STDERR = 9;
  // Values pass between the driver and evaluated code through the global with this key.
  const HANDOFF = Symbol.for("cagekit.handoff");
  // The driver keeps its own references, in case a cell replaces these globals.
  const { Buffer, process } = globalThis;
  /** @type {(error: unknown) => void} */
  let interrupt = () => {};

  /** @type {(fd: number, marker: string, kind: string, text: string) => void} */
  function send(fd, marker, kind, text) {
    const data = Buffer.from(text);
    // Empty data still makes one frame.
    for (let start = 0; start < (data.length || 1); start += MAX_FRAME_BYTES) {
      const chunk = data.subarray(start, start + MAX_FRAME_BYTES);
      const header = `\x1e${marker}${kind}${chunk.length.toString(16).padStart(4, "0")}`;
      fs.writeSync(fd, Buffer.concat([Buffer.from(header), chunk]));
    }
  }

  // Turns the inspector's description of a value back into the value itself.
  /** @type {(remote: import("inspector").Runtime.RemoteObject) => unknown} */
  function fromRemoteObject(remote) {
    if (!remote.objectId) {
      return remote.unserializableValue ? (0, eval)(remote.unserializableValue) : remote.value;
    }
    const functionDeclaration = "function () { 'use strict'; globalThis[Symbol.for('cagekit.handoff')] = this }";
    session.post("Runtime.callFunctionOn", { objectId: remote.objectId, functionDeclaration });
    return Reflect.get(globalThis, HANDOFF);
  }

  // The inspector's REPL mode has top-level await, and lets a cell declare a name again.
  /** @type {(code: string) => Promise<unknown>} */
  function evaluate(code) {
    return new Promise((resolve, reject) => {
      interrupt = reject;
      /** @type {import("inspector").Runtime.EvaluateParameterType & { replMode: boolean }} */
      const options = { expression: code, replMode: true, awaitPromise: true, objectGroup: "cell" };
      const start = () =>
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
      Reflect.set(globalThis, HANDOFF, start);
      vm.runInThisContext("globalThis[Symbol.for('cagekit.handoff')]()", { breakOnSigint: true });
    });
  }

  /** @type {(marker: string, code: string) => Promise<void>} */
  async function run(marker, code) {
    try {
      const value = await evaluate(code);
      if (value !== undefined) send(STDOUT, marker, "v", util.inspect(value, { depth: 4 }));
    } catch (thrown) {
      const error = util.types.isNativeError(thrown)
        ? thrown
        : { name: "Thrown", message: util.inspect(thrown), stack: "" };
      send(STDOUT, marker, "n", String(error.name));
      send(STDOUT, marker, "m", String(error.message));
      const [stackWithoutDriver] = String(error.stack).split(/\n.*node:inspector/);
      send(STDOUT, marker, "t", stackWithoutDriver);
    }
    session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    send(STDERR, marker, ".", "");
    send(STDOUT, marker, ".", "");
  }

  session.connect();
  // Node makes a pipe non-blocking, and output could then come after the cell's end.
  for (const stream of [process.stdout, process.stderr]) {
    Reflect.get(stream, "_handle")?.setBlocking(true);
  }
  process.on("SIGINT", () => interrupt(new Error("interrupted")));
  process.on("uncaughtException", (error) => console.error("Uncaught", error));

  let input = Buffer.alloc(0);
  const requests = new (require("net").Socket)({ fd: REQUESTS, writable: false });
  requests.on("end", () => process.exit());
  requests.on("data", (chunk) => {
    input = Buffer.concat([input, chunk]);
    const codeStart = input.indexOf("\n") + 1;
    const [marker, length] = input.toString("latin1", 0, codeStart).split(" ");
    if (codeStart > 0 && input.length >= codeStart + Number(length)) {
      const code = input.toString("utf8", codeStart);
      input = Buffer.alloc(0);
      run(marker, code);
    }
  });
})();
