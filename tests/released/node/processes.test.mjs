// Processes that run on their own: those with streams, and those in the background.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { assertFields, start } from "./support.mjs";

const PRINT_SIZE_AND_NEXT_SIZE = `
first=$(stty size)
echo "$first"
while [ "$(stty size)" = "$first" ]; do sleep 0.01; done
stty size
`;

test("a process takes input, variables and a folder", async (t) => {
  const sb = await start(t);
  const script = "echo $$ $WORD $PWD; cat; echo err >&2; exit 3";
  const child = await sb.spawn(["sh", "-c", script], { env: { WORD: "a" }, cwd: "/tmp" });
  await child.write("text ");
  await child.write(Buffer.from("bytes"));
  assert.equal(child.hasExited, false);
  await child.closeStdin();
  assertFields(await child.wait(), { exitCode: 3, signal: null, limit: null });
  assert.equal(child.hasExited, true);
  assert.ok(child.stdout instanceof Readable);
  assert.equal(await text(child.stdout), `${child.pid} a /tmp\ntext bytes`);
  assert.deepEqual(Buffer.concat(await child.stderr.toArray()), Buffer.from("err\n"));
});

test("a process can be signalled, killed or disposed of", async (t) => {
  const sb = await start(t);
  for (const [end, signal] of [
    [(child) => child.signal("SIGTERM"), 15],
    [(child) => child.signal(14), 14],
    [(child) => child.kill(), 9],
    [(child) => child[Symbol.asyncDispose](), 9],
  ]) {
    const child = await sb.spawn(["sleep", "1000"]);
    await end(child);
    assertFields(await child.wait(), { exitCode: 128 + signal, signal });
  }
});

test("pty gives a terminal", async (t) => {
  const sb = await start(t);
  assert.equal((await (await sb.spawn("test -t 0", { pty: true })).wait()).exitCode, 0);
  assert.equal((await (await sb.spawn("test -t 0", { pty: false })).wait()).exitCode, 1);
});

test("a terminal can be resized", async (t) => {
  const sb = await start(t);
  const pty = { columns: 100, rows: 30 };
  const child = await sb.spawn(PRINT_SIZE_AND_NEXT_SIZE, { pty });
  const sizes = [];
  for await (const line of createInterface({ input: child.stdout, crlfDelay: Infinity })) {
    sizes.push(line);
    if (sizes.length === 1) child.resize(90, 20);
  }
  assert.deepEqual(sizes, ["30 100", "20 90"]);
});

test("a destroyed stream does not hold the process back", async (t) => {
  const sb = await start(t);
  const child = await sb.spawn("head -c 9000000 /dev/zero");
  child.stdout.destroy();
  assert.equal((await child.wait()).exitCode, 0);
});

test("a background process is read, listed and killed", async (t) => {
  const sb = await start(t);
  const ids = [];
  for (const options of [{ wait: "1min" }, { waitMs: 60_000 }]) {
    const job = await sb.processes.start("sleep 0.05; echo $$; exec sleep 1000");
    assert.match(job.command, /sleep 1000/);
    assert.equal(job.exit, null);
    const output = await sb.processes.read(job.id, options);
    assertFields(output, { text: `${job.pid}\n`, truncated: false });
    assert.equal(output.job.id, job.id);
    assert.equal((await sb.processes.read(job.id)).text, "");
    ids.push(job.id);
  }
  ids.push((await sb.processes.start(["sleep", "1000"])).id);
  assert.deepEqual((await sb.processes.list()).map((job) => job.id), ids);
  assert.equal((await sb.processes.kill(ids[0])).exit.signal, 9);
});
