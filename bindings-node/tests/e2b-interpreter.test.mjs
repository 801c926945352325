// E2B's code interpreter SDK for JavaScript against the package's `cagekit serve`.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { Sandbox } from "@e2b/code-interpreter";

import { serveForE2b } from "./e2b-server.mjs";

let stopServer, sandbox;

before(async () => {
  stopServer = await serveForE2b();
  sandbox = await Sandbox.create();
});

after(() => stopServer());

test("cells share variables and report errors", async () => {
  await sandbox.runCode("x = 6");
  const { error } = await sandbox.runCode("x / 0");
  assert.deepEqual([error.name, error.value], ["ZeroDivisionError", "division by zero"]);
  const { text, executionCount } = await sandbox.runCode("x * 7");
  assert.deepEqual([text, executionCount], ["42", 3]);
});

test("output arrives while the cell runs", async () => {
  const onStdout = () => sandbox.files.write("go", "");
  const code = "echo $A; until [ -e go ]; do sleep 0.02; done; echo é >&2";
  const { logs } = await sandbox.runCode(code, { language: "bash", envs: { A: "b" }, onStdout });
  assert.deepEqual(logs, { stdout: ["b\n"], stderr: ["é\n"] });
});

test("results have their rich forms", async () => {
  const code = `
    from IPython.display import HTML, JSON, Image
    display(Image(b"\\x89PNG\\r\\n\\x1a\\n"))
    display(JSON({"a": [1]}))
    HTML("<b>é</b>")
  `;
  const [image, json, html] = (await sandbox.runCode(code)).results;
  assert.equal(Buffer.from(image.png, "base64").toString("latin1"), "\x89PNG\r\n\x1a\n");
  assert.deepEqual(json.json, { a: [1] });
  assert.deepEqual([html.html, html.isMainResult, image.isMainResult], ["<b>é</b>", true, false]);
});

test("contexts are created, listed, restarted and removed", async () => {
  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  const isListed = async () => (await sandbox.listCodeContexts()).some(({ id }) => id === context.id);
  assert.equal(await isListed(), true);
  assert.equal((await sandbox.runCode("import os; y = 1; os.getcwd()", { context })).text, "/tmp");
  assert.equal((await sandbox.runCode("y")).error.name, "NameError");

  await sandbox.restartCodeContext(context);
  assert.equal((await sandbox.runCode("y", { context })).error.name, "NameError");
  await sandbox.removeCodeContext(context);
  assert.equal(await isListed(), false);
});

test("a timeout interrupts the cell and keeps the variables", async () => {
  await sandbox.runCode("import time; kept = 42");
  await assert.rejects(sandbox.runCode("time.sleep(1000)", { timeoutMs: 1500 }), { name: "TimeoutError" });
  assert.equal((await sandbox.runCode("kept")).text, "42");
});

test("another language is not implemented", async () => {
  // After an error the SDK leaves its request's timer running, which would keep Node alive.
  const options = { language: "r", requestTimeoutMs: 0 };
  await assert.rejects(sandbox.runCode("1", options), /501 Not Implemented/);
});
