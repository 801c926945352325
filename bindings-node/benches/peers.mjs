// Times a start from Node against @anthropic-ai/sandbox-runtime. The argument is that package's
// main file.
import { Sandbox } from "cagekit";

import { compare, spawn } from "./timing.mjs";

const { SandboxManager } = await import(process.argv[2]);

async function create() {
  const sb = await Sandbox.create({ backend: "landlock" });
  await sb.run("true", { check: true });
  await sb.close();
}

// The peer's proxies start once, and are not timed. Each command then gets a sandbox of its own.
await SandboxManager.initialize({
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: [], denyWrite: [] },
});
const wrapped = async () => spawn(await SandboxManager.wrapWithSandbox("true"));
await compare("Create, run, close from Node", create, "sandbox-runtime", wrapped);
await SandboxManager.reset();
