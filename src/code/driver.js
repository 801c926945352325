// Runs cells of JavaScript for cagekit. The protocol is described in interpreter.rs.
(() => {
  const fs = require("fs");
  const util = require("util");
  const vm = require("vm");
  const session = new (require("inspector").Session)();
  // A write of this much to a pipe is never mixed with another process's.
  const FRAME_BYTES = 4000;
  const [REQUESTS, STDOUT, STDERR] = [7, 8, 9];
  const HELD = Symbol.for("cagekit.held");
  const { Buffer, process } = globalThis;
  /** @type {(error: unknown) => void} */
  let interrupt = () => {};

  /** @type {(fd: number, mark: string, kind: string, text: string) => void} */
  function send(fd, mark, kind, text) {
    const data = Buffer.from(text);
    for (let start = 0; start < (data.length || 1); start += FRAME_BYTES) {
      const piece = data.subarray(start, start + FRAME_BYTES);
      const header = `\x1e${mark}${kind}${piece.length.toString(16).padStart(4, "0")}`;
      fs.writeSync(fd, Buffer.concat([Buffer.from(header), piece]));
    }
  }

  /** @type {(remote: import("inspector").Runtime.RemoteObject) => unknown} */
  function local(remote) {
    if (!remote.objectId) {
      return remote.unserializableValue ? (0, eval)(remote.unserializableValue) : remote.value;
    }
    const functionDeclaration = "function () { 'use strict'; globalThis[Symbol.for('cagekit.held')] = this }";
    session.post("Runtime.callFunctionOn", { objectId: remote.objectId, functionDeclaration });
    return Reflect.get(globalThis, HELD);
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
          if (error) reject(error);
          else (answer.exceptionDetails ? reject : resolve)(local(answer.result));
        });
      Reflect.set(globalThis, HELD, start);
      vm.runInThisContext("globalThis[Symbol.for('cagekit.held')]()", { breakOnSigint: true });
    });
  }

  /** @type {(mark: string, code: string) => Promise<void>} */
  async function run(mark, code) {
    try {
      const value = await evaluate(code);
      if (value !== undefined) send(STDOUT, mark, "v", util.inspect(value, { depth: 4 }));
    } catch (thrown) {
      const error = util.types.isNativeError(thrown) ? thrown : { name: "Thrown", message: util.inspect(thrown), stack: "" };
      send(STDOUT, mark, "n", String(error.name));
      send(STDOUT, mark, "m", String(error.message));
      send(STDOUT, mark, "t", String(error.stack).split(/\n.*node:inspector/)[0]);
    }
    session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    send(STDERR, mark, ".", "");
    send(STDOUT, mark, ".", "");
  }

  session.connect();
  // Node makes a pipe non-blocking, and output could then come after the cell's end.
  for (const stream of [process.stdout, process.stderr]) Reflect.get(stream, "_handle")?.setBlocking(true);
  process.on("SIGINT", () => interrupt(new Error("interrupted")));
  process.on("uncaughtException", (error) => console.error("Uncaught", error));
  let input = Buffer.alloc(0);
  const requests = new (require("net").Socket)({ fd: REQUESTS, writable: false });
  requests.on("end", () => process.exit());
  requests.on("data", (piece) => {
    input = Buffer.concat([input, piece]);
    const start = input.indexOf("\n") + 1;
    const [mark, length] = input.toString("latin1", 0, start).split(" ");
    if (start > 0 && input.length >= start + Number(length)) {
      const code = input.toString("utf8", start);
      input = Buffer.alloc(0);
      run(mark, code);
    }
  });
})();
