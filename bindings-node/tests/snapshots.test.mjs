// How a diff reports that it is incomplete, and how a store reports a damaged snapshot.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { SnapshotStore } from "cagekit";

import { open, scratch } from "./support.mjs";

test("a diff names what its patch omits", async (t) => {
  const sb = await open(t);
  const snapshot = await sb.snapshot();
  await sb.run("touch new; mkdir empty", { check: true });
  const { added, complete, omitted } = await sb.diff(snapshot);
  assert.deepEqual([added, complete, omitted], [["empty", "new"], false, ["empty"]]);
});

test("a damaged snapshot is listed and deleted", async (t) => {
  const store = new SnapshotStore(join(scratch, "damaged"));
  const sb = await open(t, { snapshotStore: store.folder });
  const broken = await sb.snapshot();
  const kept = await sb.snapshot();
  writeFileSync(join(store.folder, "snapshots", broken.id), "");
  const damaged = (await store.list()).filter((snapshot) => snapshot.damaged);
  assert.deepEqual(damaged.map((snapshot) => snapshot.id), [broken.id]);
  await assert.rejects(sb.restore(damaged[0]), /damaged/);
  await store.delete(damaged[0]);
  assert.deepEqual(await store.list(), [kept]);
});

test("the scope all keeps the home folder", async (t) => {
  const sb = await open(t);
  await sb.run("echo kept > ~/note", { check: true });
  const snapshot = await sb.snapshot({ scope: "all" });
  assert.deepEqual([snapshot.scope, (await sb.snapshot()).scope], ["all", "workspace"]);
  const fork = await sb.fork({ scope: "all" });
  t.after(() => fork.close());
  for (const copy of [fork, await open(t, { snapshot })]) {
    assert.equal((await copy.run("cat ~/note")).stdout, "kept\n");
  }
  await assert.rejects(sb.snapshot({ scope: "home" }), /`workspace` or `all`/);
});

test("a copy-on-write sandbox is charged only for its changes", async (t) => {
  const sb = await open(t);
  await sb.run("head -c 4000000 /dev/urandom > large", { check: true });
  const snapshot = await sb.snapshot();
  const shared = await open(t, { snapshot, copyOnWrite: true });
  assert.equal((await shared.run("cksum large")).stdout, (await sb.run("cksum large")).stdout);
  assert.ok((await shared.usage()).diskBytes < 1e6);
  assert.ok((await sb.usage()).diskBytes > 1e6);
  await shared.close();
  await new SnapshotStore().delete(snapshot);
});
