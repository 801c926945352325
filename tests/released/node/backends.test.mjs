// The options that choose a backend, and those that only one backend takes.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { BackendUnavailable, ConfigError } from "cagekit";

import { assertFields, shell, start, temporaryFolder } from "./support.mjs";

/** Gives the options that reach the tests' own daemon and image. */
function dockerOptions() {
  const { CAGEKIT_TEST_DOCKER_HOST: dockerHost, CAGEKIT_TEST_IMAGE: image } = process.env;
  assert.ok(dockerHost && image, "set CAGEKIT_TEST_DOCKER_HOST and CAGEKIT_TEST_IMAGE");
  return { backend: "docker", dockerHost, image };
}

/** Makes a root file system that has only a shell, its libraries and the file `/marker`. */
function makeRootfs() {
  const root = temporaryFolder();
  const libraries = execFileSync("ldd", ["/bin/sh"], { encoding: "utf8" }).match(/\/\S+/g);
  for (const path of ["/bin/sh", ...libraries]) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    copyFileSync(path, join(root, path));
  }
  writeFileSync(join(root, "marker"), "from the rootfs\n");
  execFileSync("chmod", ["-R", "a+rX", root]);
  return root;
}

test("Landlock has two modes", async (t) => {
  const namespaced = await start(t, { backend: "landlock", landlockMode: "namespaced" });
  assert.doesNotMatch(namespaced.enforcement.filesystem.detail, /^bare mode/);
  const bare = await start(t, { backend: "landlock", landlockMode: "bare" });
  assert.match(bare.enforcement.filesystem.detail, /^bare mode/);
  assert.equal(await shell(bare, "pwd"), `${bare.workdir}\n`);
});

test("Docker builds an image, and takes a runtime and a filter", async (t) => {
  const rule = { names: ["symlink", "symlinkat"], action: "SCMP_ACT_ERRNO" };
  const dockerSeccomp = join(temporaryFolder(), "seccomp.json");
  const profile = { defaultAction: "SCMP_ACT_ALLOW", syscalls: [rule] };
  writeFileSync(dockerSeccomp, JSON.stringify(profile));
  // The comment makes the script new to the cache, and each run of it leaves a different marker.
  const buildScript = `# ${randomUUID()}\ncat /proc/sys/kernel/random/uuid > /marker; echo built`;
  const options = { ...dockerOptions(), buildScript };
  const link = "ln -s /marker link; ls";

  const steps = [];
  const first = await start(t, { ...options, onProgress: (step) => steps.push(step) });
  assert.equal(first.backend, "docker");
  assert.equal(await shell(first, link), "link\n");
  const step = steps.find(({ message }) => message.includes("built"));
  assertFields(step, { phase: "build", layer: null, doneBytes: null, totalBytes: null });

  const changes = { rebuild: true, dockerRuntime: "runc", dockerSeccomp };
  const second = await start(t, { ...options, ...changes });
  assert.notEqual(await second.files.readText("/marker"), await first.files.readText("/marker"));
  assert.equal(await shell(second, link), "");
});

test("what a progress listener throws ends the start", async (t) => {
  const onProgress = () => Promise.reject(new RangeError("enough"));
  const options = { ...dockerOptions(), buildScript: "echo built", rebuild: true, onProgress };
  await assert.rejects(start(t, options), RangeError);
});

test("Docker needs its daemon and its runtime", async (t) => {
  const options = dockerOptions();
  const dockerHost = `unix://${temporaryFolder()}/none`;
  await assert.rejects(start(t, { ...options, dockerHost }), BackendUnavailable);
  await assert.rejects(start(t, { ...options, dockerRuntime: "no-such-runtime" }), ConfigError);
});

test("gVisor takes a root file system and a runsc", async (t) => {
  const options = { backend: "gvisor", rootfs: makeRootfs() };
  const runsc = execFileSync("sh", ["-c", "command -v runsc"], { encoding: "utf8" }).trim();
  const sb = await start(t, { ...options, runsc });
  assert.equal(sb.backend, "gvisor");
  assert.equal(await shell(sb, "read line < /marker; echo $line"), "from the rootfs\n");
  const missing = join(temporaryFolder(), "none");
  await assert.rejects(start(t, { ...options, runsc: missing }), ConfigError);
});
