// Sandboxes on a real server. The conformance suite checks each call through the Rust client.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { after, test } from "node:test";

import * as cagekit from "cagekit";

import { declaredType } from "./declarations.mjs";
import { open, program, scratch, serve } from "./support.mjs";

const { Sandbox, SnapshotStore } = cagekit;
const { url, stop } = await serve();
after(stop);

/** Starts a sandbox on the server, which is closed when the test `t` ends. */
async function connect(t, options) {
  const sandbox = await Sandbox.connect(url, options);
  t.after(() => sandbox.close());
  return sandbox;
}

const isRunning = async (id) => (await Sandbox.list(url)).some((info) => info.id === id);

/** Runs code in a Node of its own, where `Sandbox` and `url` are defined. */
async function client(code) {
  const printed = await program(`import { Sandbox } from "cagekit"; const url = "${url}"; ${code}`, "--expose-gc");
  return printed.trim();
}

test("ordinary calls", async (t) => {
  const sb = await connect(t, { files: { a: Buffer.from([255]) }, env: { A: "b", UNSET: undefined } });
  assert.ok(sb instanceof Sandbox);
  assert.equal((await sb.run("cat; echo $A", { stdin: "in " })).stdout, "in b\n");
  assert.deepEqual(await sb.files.read("a"), Buffer.from([255]));
  assert.equal((await sb.runCode("6 * 7")).value, "42");
  assert.ok((await sb.callTool("shell_exec", { command: "rm -rf /" })).isError);
  assert.equal(await text((await sb.spawn("seq 3")).stdout), "1\n2\n3\n");

  await sb.close();
  assert.ok(sb.isClosed);
  assert.ok(!(await isRunning(sb.id)));
});

test("a narrowing reaches the server", async (t) => {
  const narrowing = { memory: "256MiB", cpus: 0.5, callTimeoutMs: 7000, tools: "file_read" };
  const sb = await connect(t, { ...narrowing, labels: { job_name: "a" } });
  const expected = await Sandbox.checkOptions(narrowing);
  for (const key of ["memory", "cpus", "call_timeout"]) assert.equal(sb.resolvedPolicy[key], expected[key]);
  assert.deepEqual(sb.toolDefinitions().map(({ name }) => name), ["file_read"]);

  const { created, labels, ...info } = (await Sandbox.list(url)).find(({ id }) => id === sb.id);
  assert.deepEqual(info, { id: sb.id, profile: "default", backend: sb.backend, isPaused: false });
  assert.equal(labels.job_name, "a");
  assert.ok(created instanceof Date);
});

test("the keys of a narrowing are those of Rust, and the addon knows each option", async (t) => {
  const members = (name) => declaredType(name).getProperties().map((member) => member.name);
  const snake = (name) => name.replace(/Ms$/, "").replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  const source = readFileSync(join(import.meta.dirname, "../../src/start/narrowing.rs"), "utf8");
  const keys = [...source.matchAll(/^ {4}pub (\w+):/gm)].map(([, key]) => key);
  assert.deepEqual(new Set(members("Narrowing").map(snake)), new Set(keys));

  const { id } = await connect(t);
  const unset = Object.fromEntries(members("ConnectOptions").map((name) => [name, undefined]));
  assert.equal((await Sandbox.connect(url, { ...unset, id })).id, id);
});

test("errors keep their classes", async (t) => {
  const failure = (constructor, fields) => ({ name: constructor.name, ...fields });
  const sb = await connect(t, { denyCommands: ["git push"] });
  await assert.rejects(sb.files.read("missing"), failure(cagekit.FileError, { code: "ENOENT", path: "missing" }));
  await assert.rejects(sb.run("git push"), cagekit.PolicyDenied);
  await assert.rejects(sb.run("exit 3", { check: true }), cagekit.CommandFailed);

  await assert.rejects(Sandbox.list(url, { token: "wrong" }), failure(cagekit.ServerError, { code: "Unauthorized" }));
  await assert.rejects(connect(t, { id: "missing" }), failure(cagekit.ServerError, { code: "SandboxNotFound" }));
  await assert.rejects(connect(t, { id: sb.id, memory: "1GiB" }), cagekit.ConfigError);
  await assert.rejects(connect(t, { workspace: "/" }), /unknown option "workspace"/);
  await assert.rejects(connect(t, { caFile: "a.pem" }), /`caFile`, but the URL is http/);

  const local = await open(t);
  assert.throws(() => local.detach(), cagekit.InvalidArgument);
});

test("another process finds a detached sandbox", async (t) => {
  const id = await client(`
    const sb = await Sandbox.connect(url);
    await sb.files.write("note", "kept");
    await sb.runCode("x = 6");
    await sb.processes.start("echo started; sleep 1000");
    sb.detach();
    await sb.close();
    console.log(sb.id);
  `);

  // Neither garbage collection nor the exit closes a sandbox that was found by its id.
  await client(`
    await (await Sandbox.connect(url, { id: "${id}" })).runCode("x *= 7");
    globalThis.kept = await Sandbox.connect(url, { id: "${id}" });
    gc();
  `);

  const sb = await connect(t, { id });
  assert.equal(await sb.files.readText("note"), "kept");
  assert.equal((await sb.runCode("x")).value, "42");
  const [job] = await sb.processes.list();
  assert.equal(job.exit, null);
  assert.equal((await sb.processes.read(job.id)).text, "started\n");
  await sb.close();
  assert.ok(!(await isRunning(id)));
});

test("an exit closes a sandbox that the process started", async () => {
  const id = await client("globalThis.sb = await Sandbox.connect(url); console.log(sb.id);");
  assert.ok(!(await isRunning(id)));
});

test("garbage collection closes a sandbox that the process started", async () => {
  const printed = await client(`
    const id = await Sandbox.connect(url).then((sb) => sb.id);
    while ((await Sandbox.list(url)).some((info) => info.id === id)) gc();
    console.log("closed");
  `);
  assert.equal(printed, "closed");
});

test("a killed server is a lost connection", async (t) => {
  const doomed = await serve();
  t.after(doomed.stop);
  const sb = await Sandbox.connect(doomed.url);
  const running = sb.run("echo started; sleep 1000", { onStdout: () => doomed.process.kill("SIGKILL") });
  await assert.rejects(running, { name: "ConnectionLost", message: /may or may not have run/ });
  await assert.rejects(sb.run("true"), cagekit.ConnectionLost);
  sb.detach();
});

test("snapshots stay on the server", async (t) => {
  const sb = await connect(t, { files: { a: "old" } });
  const snapshot = await sb.snapshot();
  await sb.files.write("a", "new");
  assert.deepEqual((await sb.diff(snapshot)).changed, ["a"]);
  await sb.restore(snapshot.id);
  assert.equal(await sb.files.readText("a"), "old");
  assert.equal(await (await connect(t, { snapshot })).files.readText("a"), "old");
  await assert.rejects(Sandbox.create({ snapshot }), /SnapshotStore\.connect/);

  const store = await SnapshotStore.connect(url);
  assert.deepEqual(await store.list(), [snapshot]);
  const tar = join(scratch, "a.tar");
  await store.exportTar(snapshot, tar);
  assert.equal(execFileSync("tar", ["-xOf", tar, "a"], { encoding: "utf8" }), "old");
  await store.delete(snapshot);
  assert.deepEqual(await store.list(), []);
});

test("portUrl leads to a web server", async (t) => {
  const sb = await connect(t, { files: { "index.html": "hello" } });
  await sb.processes.start("python3 -m http.server 8000 --bind 127.0.0.1");
  await sb.run(["bash", "-c", "until : </dev/tcp/127.0.0.1/8000; do sleep 0.02; done"], { check: true });
  const link = new URL(await sb.portUrl(8000));

  // Not every resolver knows that the names below `localhost` are loopback.
  const request = get(`http://127.0.0.1:${link.port}/${link.search}`, { headers: { host: link.host }, agent: false });
  const [response] = await once(request, "response");
  assert.equal(await text(response), "hello");
});
