import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";

import { scratch } from "./support.mjs";

const token = "a-canary-that-is-the-token";

/** Starts the package's `cagekit serve`, points E2B's SDKs at it, and returns a function that stops it. */
export async function serveForE2b() {
  const argv = [join(import.meta.dirname, "../dist/cli.js"), "serve", "--port", "0", "--data", scratch];
  const server = spawn(process.execPath, argv, { env: { CAGEKIT_TOKEN: token } });
  let stderr = "";
  while (!stderr.endsWith("\n")) stderr += (await once(server.stderr, "data"))[0];
  const [url] = stderr.match(/http:\/\/\S+:\d+/);

  for (const name of Object.keys(process.env)) if (name.startsWith("E2B_")) delete process.env[name];
  Object.assign(process.env, { E2B_API_URL: url, E2B_SANDBOX_URL: url, E2B_API_KEY: token });
  // An address that an SDK makes by itself then cannot lead to E2B's hosts.
  process.env.E2B_DOMAIN = "localhost";

  return async () => {
    server.kill();
    assert.deepEqual(await once(server, "exit"), [0, null]);
  };
}
