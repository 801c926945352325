// Snapshots, forks and the store that keeps snapshots.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import { Sandbox, SnapshotFailed, SnapshotStore } from "cagekit";

import { assertFields, shell, start, temporaryFolder } from "./support.mjs";

const newStore = () => new SnapshotStore(join(temporaryFolder(), "store"));

test("a snapshot is compared and restored", async (t) => {
  const snapshotStore = join(temporaryFolder(), "store");
  const sb = await start(t, { files: { kept: "1\n", gone: "x\n" }, snapshotStore });
  const snapshot = await sb.snapshot();
  assertFields(snapshot, { sandbox: sb.id, entries: 2, bytes: 4, store: snapshotStore });
  assert.ok(snapshot.created.getUTCFullYear() > 2020);

  await shell(sb, "echo 2 > kept; rm gone; echo y > new");
  const diff = await sb.diff(snapshot);
  assertFields(diff, { added: ["new"], changed: ["kept"], removed: ["gone"], truncated: false });
  assert.match(diff.patch, /^-1\n\+2$/m);

  await sb.restore(snapshot);
  assert.equal(await shell(sb, "ls; cat kept"), "gone\nkept\n1\n");
  await shell(sb, "rm kept");
  assert.deepEqual((await sb.diff(snapshot.id)).removed, ["kept"]);
  await sb.restore(snapshot.id);
  assert.equal(await shell(sb, "cat kept"), "1\n");
});

test("a sandbox starts from a snapshot in the default store", async (t) => {
  const snapshot = await (await start(t, { files: { note: "saved" } })).snapshot();
  assert.equal(snapshot.store, join(process.env.XDG_DATA_HOME, "cagekit/snapshots"));
  assert.deepEqual(await new SnapshotStore().get(snapshot.id), snapshot);
  assert.equal(await shell(await start(t, { snapshot }), "cat note"), "saved");
  assert.equal(await shell(await start(t, { snapshot: snapshot.id }), "cat note"), "saved");
});

test("a fork has the options and a copy of the files", async (t) => {
  const sb = await start(t, { env: { WORD: "same" } });
  await shell(sb, "echo first > note");
  const fork = await sb.fork();
  assert.ok(fork instanceof Sandbox);
  assert.notEqual(fork.id, sb.id);
  assert.equal(await shell(fork, "echo $WORD; cat note; echo second > note"), "same\nfirst\n");
  assert.equal(await shell(sb, "cat note"), "first\n");
  await fork.close();
});

test("a snapshot moves between stores", async (t) => {
  const first = newStore();
  const second = newStore();
  const sb = await start(t, { files: { note: "saved" }, snapshotStore: first.folder });
  const snapshot = await sb.snapshot();
  assert.deepEqual(await first.list(), [snapshot]);
  for (const exported of [snapshot, snapshot.id]) {
    const tar = join(temporaryFolder(), "snapshot.tar");
    await first.exportTar(exported, tar);
    const moved = await second.importTar(tar);
    assert.equal(moved.store, second.folder);
    assert.equal(await shell(await start(t, { snapshot: moved }), "cat note"), "saved");
  }
});

test("a deleted snapshot is gone", async (t) => {
  const store = newStore();
  const sb = await start(t, { files: { note: "first" }, snapshotStore: store.folder });
  const first = await sb.snapshot();
  await shell(sb, "echo second > note");
  const second = await sb.snapshot();
  let freed = 0;
  for (const snapshot of [first, second.id]) {
    await store.verify(snapshot);
    freed += await store.delete(snapshot);
    await assert.rejects(store.verify(snapshot), SnapshotFailed);
    await assert.rejects(sb.restore(snapshot), SnapshotFailed);
  }
  freed += await store.reclaim();
  assert.ok(freed > 0);
  assert.deepEqual(await store.list(), []);
});
