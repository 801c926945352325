// E2B's own JavaScript SDK against the package's `cagekit serve`, configured only through its variables.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { CommandExitError, FileNotFoundError, Sandbox } from "e2b";

import { serveForE2b } from "./e2b-server.mjs";

let stopServer, sandbox;

before(async () => {
  stopServer = await serveForE2b();
  sandbox = await Sandbox.create();
});

after(() => stopServer());

async function until(condition) {
  for (let tries = 0; !(await condition()); tries++) {
    assert.ok(tries < 2400);
    await sleep(50);
  }
}

test("create, list, connect and kill", async () => {
  const metadata = { job: "a b&c=%41+é" };
  const { sandboxId } = await Sandbox.create({ metadata, envs: { A: "b" } });
  const listed = async (options) => (await Sandbox.list(options).nextItems()).map((info) => info.sandboxId);
  assert.deepEqual(await listed(), [sandboxId, sandbox.sandboxId]);
  assert.deepEqual(await listed({ query: { metadata } }), [sandboxId]);
  const again = await Sandbox.connect(sandboxId);
  assert.equal((await again.commands.run("echo $A")).stdout, "b\n");
  assert.deepEqual([await Sandbox.kill(sandboxId), await Sandbox.kill(sandboxId)], [true, false]);
  assert.equal(await again.isRunning(), false);
  await assert.rejects(Sandbox.create("wrong"), /no profile "wrong"/);
});

test("a timeout really expires", async () => {
  const kept = await Sandbox.create({ timeoutMs: 2000 });
  const short = await Sandbox.create();
  await kept.setTimeout(1_000_000);
  await short.setTimeout(3000);
  await until(async () => !(await short.isRunning()));
  assert.equal(await kept.isRunning(), true);
});

test("commands stream, take input, run in the background and are killed", async () => {
  const lines = [];
  const onStdout = (text) => lines.push(text) && sandbox.files.write("go", "").then(() => {});
  await sandbox.commands.run("echo one; until [ -e go ]; do sleep 0.05; done; echo two", { onStdout });
  assert.deepEqual(lines, ["one\n", "two\n"]);
  await assert.rejects(sandbox.commands.run("echo bad >&2; exit 3"), { exitCode: 3, stderr: "bad\n" });

  const first = await sandbox.commands.run("head -n 1", { background: true, stdin: true });
  await first.disconnect();
  const second = await sandbox.commands.connect(first.pid);
  await sandbox.commands.sendStdin(first.pid, "é\n");
  assert.equal((await second.wait()).stdout, "é\n");

  const endless = await sandbox.commands.run("sleep 2000", { background: true });
  assert.deepEqual((await sandbox.commands.list()).map((info) => info.pid), [endless.pid]);
  assert.deepEqual([await endless.kill(), await endless.kill()], [true, false]);
  await assert.rejects(endless.wait(), CommandExitError);
});

test("a PTY", async () => {
  let screen = "";
  const onData = (bytes) => void (screen += Buffer.from(bytes));
  const terminal = await sandbox.pty.create({ cols: 100, rows: 30, onData });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size\n"));
  await until(() => screen.includes("30 100"));
  await sandbox.pty.resize(terminal.pid, { cols: 50, rows: 10 });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  assert.equal((await terminal.wait()).exitCode, 0);
  assert.match(screen, /10 50/);
});

test("files are written, read, listed, moved and removed", async () => {
  const { files } = sandbox;
  const bytes = Uint8Array.from({ length: 3 << 20 }, (_, at) => at % 251);
  assert.equal((await files.write("d/large", bytes.buffer)).path, "/home/user/d/large");
  assert.deepEqual(await files.read("d/large", { format: "bytes" }), bytes);
  await files.write([{ path: 'd/"é"', data: "one" }, { path: "d/e/f", data: "two" }]);
  await files.rename("d/e/f", "d/moved");
  await files.remove("d/large");
  const entries = (await files.list("d")).map((entry) => [entry.name, entry.type]);
  assert.deepEqual(entries, [['"é"', "file"], ["e", "dir"], ["moved", "file"]]);
  assert.equal(await files.read("d/moved"), "two");
  await assert.rejects(files.read("d/large"), FileNotFoundError);
});

test("pause, metrics, and resuming with connect", async () => {
  const paused = await Sandbox.create();
  await paused.commands.run("head -c 4M /dev/zero > a");
  assert.deepEqual([await paused.pause(), await paused.pause()], [true, false]);
  assert.equal((await paused.getInfo()).state, "paused");
  const [sample] = await paused.getMetrics();
  assert.ok(sample.diskUsed >= 4 << 20 && sample.diskUsed < sample.diskTotal);

  const resumed = await Sandbox.connect(paused.sandboxId);
  assert.equal((await resumed.commands.run("ls")).stdout, "a\n");
  await resumed.kill();
});

test("the user's home is also at the older paths", async () => {
  await sandbox.files.write("/workspace/same", "text");
  const { stdout } = await sandbox.commands.run("id -un; pwd; cat /home/agent/same");
  assert.equal(stdout, "user\n/home/user\ntext");
});

test("a folder is watched", async () => {
  const events = [];
  await sandbox.files.makeDir("watched");
  const watch = await sandbox.files.watchDir("watched", ({ type, name }) => void events.push(`${type} ${name}`));
  await sandbox.files.write("watched/f", "text");
  await until(() => events.length === 2);
  await watch.stop();
  assert.deepEqual(events, ["create f", "write f"]);
});

test("compressed uploads and signed URLs", async () => {
  await sandbox.files.write("packed", "é".repeat(1000), { gzip: true });
  const response = await fetch(await sandbox.downloadUrl("packed", { useSignatureExpiration: 60 }));
  assert.equal(await response.text(), "é".repeat(1000));

  const body = new FormData();
  body.append("file", new Blob(["text"]), "name");
  assert.equal((await fetch(await sandbox.uploadUrl("sent"), { method: "POST", body })).status, 200);
  assert.equal(await sandbox.files.read("sent"), "text");
});

test("snapshots and forks", async () => {
  const parent = await Sandbox.create();
  await parent.files.write("f", "text");
  const { snapshotId } = await parent.createSnapshot();
  for (const copy of [await Sandbox.create(snapshotId), ...(await parent.fork())]) {
    assert.equal(await copy.files.read("f"), "text");
  }
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
});

test("what is not supported says so", async () => {
  for (const call of [
    () => sandbox.files.write("f", "text", { metadata: { a: "b" } }),
    () => Sandbox.create({ mcp: { name: {} } }),
    () => sandbox.commands.run("id", { user: "root" }),
  ]) {
    await assert.rejects(call, /cagekit does not support/);
  }
});
