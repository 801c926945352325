// The allowlist, secrets and forwarded ports. Every server is the test's own, on loopback.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { assertFields, shell, start } from "./support.mjs";

const pinnedHosts = { "api.example.test": "127.0.0.1", "admin.example.test": "127.0.0.1" };

/** Starts a server that answers `hello`, and keeps each request's `X-Key` header in `keys`. */
async function serve(t) {
  const keys = [];
  const server = createServer((request, response) => {
    keys.push(request.headers["x-key"]);
    response.end("hello");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return { port: server.address().port, keys };
}

test("a denial names the rule that allows the host", async (t) => {
  const { port, keys } = await serve(t);
  const request = `curl -sf http://admin.example.test:${port}`;
  const sb = await start(t, { network: `api.example.test:${port}`, pinnedHosts });
  const [denial] = (await sb.run(request)).denials;
  assertFields(denial, { host: "admin.example.test", port });
  assert.ok(denial.reason);
  assert.ok(denial.message.includes(denial.host));
  assert.deepEqual(keys, []);

  const allowed = await start(t, { network: [denial.rule], pinnedHosts });
  assert.equal(await shell(allowed, request), "hello");
});

test("a deny rule wins", async (t) => {
  const { port } = await serve(t);
  const network = [`*.example.test:${port}`];
  const sb = await start(t, { network, denyNetwork: ["admin.example.test"], pinnedHosts });
  assert.equal(await shell(sb, `curl -sf http://api.example.test:${port}`), "hello");
  const cell = await sb.runCode(`curl -sf http://admin.example.test:${port}`, { language: "bash" });
  assert.deepEqual([cell.stdout, cell.denials[0].host], ["", "admin.example.test"]);
});

test("a secret reaches only its host", async (t) => {
  const { port, keys } = await serve(t);
  const secrets = {
    FIRST: { value: "dummy-key-in-the-policy", sendTo: ["api.example.test"] },
    SECOND: { fromEnv: "RELEASED_KEY", sendTo: "api.example.test" },
  };
  const sb = await start(t, { network: `*.example.test:${port}`, pinnedHosts, secrets });
  const placeholders = await shell(sb, 'printf %s "$FIRST $SECOND"');
  assert.doesNotMatch(placeholders, /dummy-key/);
  for (const host of ["api", "admin"]) {
    await shell(sb, `curl -sf -H "X-Key: $FIRST $SECOND" http://${host}.example.test:${port}`);
  }
  assert.deepEqual(keys, ["dummy-key-in-the-policy dummy-key-from-the-host", placeholders]);
});

test("a forwarded port reaches a server inside", async (t) => {
  const program = `
import socket
server = socket.create_server(("127.0.0.1", 8000))
print("ready", flush=True)
server.accept()[0].sendall(b"hello")
`;
  const sb = await start(t);
  const job = await sb.processes.start(["python3", "-c", program]);
  assert.match((await sb.processes.read(job.id, { wait: "2min" })).text, /ready/);
  const address = await sb.forward(8000);
  assertFields(address, { host: "127.0.0.1", url: `http://127.0.0.1:${address.port}` });
  assert.equal(await text(connect(address)), "hello");
});
