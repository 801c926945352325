// Starting, describing and closing sandboxes, alone and in pools.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Pool, Sandbox, SandboxClosed } from "cagekit";

import { assertFields, eventually, shell, start } from "./support.mjs";

const PROTECTIONS = "filesystem network syscalls process_isolation memory cpus processes disk";

test("a sandbox describes itself", async (t) => {
  const sb = await start(t, { id: "released-1", backend: "auto" });
  assert.ok(sb instanceof Sandbox);
  assertFields(sb, { id: "released-1", backend: "landlock", workdir: "/workspace" });
  for (const protection of PROTECTIONS.split(" ")) {
    assert.match(sb.enforcement[protection].level, /^(enforced|approximate|absent)$/);
    assert.equal(typeof sb.enforcement[protection].detail, "string");
  }
  assert.equal(sb.enforcement.filesystem.level, "enforced");
});

test("a closed sandbox keeps only its log", async () => {
  const sb = await Sandbox.create();
  assert.equal(await shell(sb, "echo open"), "open\n");
  await sb.close();
  await sb.close();
  await assert.rejects(sb.run("echo open"), SandboxClosed);
  assertFields((await sb.auditLog()).at(-1), { event: "closed", reason: "requested" });
});

test("disposing of a sandbox closes it", async () => {
  const sb = await Sandbox.create();
  assert.equal(sb.isClosed, false);
  await sb[Symbol.asyncDispose]();
  assert.equal(sb.isClosed, true);
});

test("a sandbox closes itself", async (t) => {
  const lasting = await start(t, { lifetime: 3600, idleTimeout: "1h" });
  for (const [options, reason] of [
    [{ lifetime: "50ms" }, "lifetime"],
    [{ lifetimeMs: 200 }, "lifetime"],
    [{ idleTimeout: 0.05 }, "idle_timeout"],
    [{ idleTimeoutMs: 200 }, "idle_timeout"],
  ]) {
    const brief = await start(t, options);
    await eventually(() => brief.isClosed);
    await brief.close();
    assertFields((await brief.auditLog()).at(-1), { event: "closed", reason });
  }
  assert.equal(lasting.isClosed, false);
});

test("a pool hands out fresh sandboxes up to its limit", async () => {
  const pool = await Pool.create({ size: 1, maxConcurrent: 1, files: { note: "fresh" } });
  assert.ok(pool instanceof Pool);
  const first = await pool.acquire();
  const waiting = pool.acquire();
  const working = shell(first, "echo used > note; sleep 0.1; cat note");
  assert.equal(await Promise.race([waiting, working]), "used\n");
  await first.close();
  const second = await waiting;
  assert.equal(await second.files.readText("note"), "fresh");
  await second.close();
  await pool[Symbol.asyncDispose]();
  await assert.rejects(pool.acquire(), SandboxClosed);
});

test("an acquired sandbox outlives its pool", async () => {
  const pool = await Pool.create({ size: 1, env: { ANSWER: "42" } });
  const sb = await pool.acquire();
  await pool.close();
  await assert.rejects(pool.acquire(), SandboxClosed);
  assert.equal(await shell(sb, "echo $ANSWER"), "42\n");
  await sb.close();
});
