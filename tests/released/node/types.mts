// Uses every exported type. The compiler checks this file, and nothing runs it.
//
// Options are written and results are read, so a later release may add keys, fields and variants.

import { connect } from "node:net";

import * as cagekit from "cagekit";
import { tools as aiTools, type ToolOutput } from "cagekit/ai";
import { tools as langchainTools } from "cagekit/langchain";

/** Compiles only if the value has the type that is given in angle brackets. */
declare function expectType<T>(value: T): void;

const size: cagekit.Size = "512MiB";
const duration: cagekit.Duration = "30s";
const names: cagekit.Names = ["example.test"] as const;
const command: cagekit.Command = ["echo", "hello"] as const;
const content: cagekit.Content = new Uint8Array(1);
const json: cagekit.Json = { list: [null, true, 1, "text"] };
const abortable: cagekit.Abortable = { signal: AbortSignal.abort() };
const mount: cagekit.Mount = { source: "data", target: "/data", readonly: false };
const key: cagekit.Key = { fromEnv: "KEY" };
const secret: cagekit.Secret = { value: "dummy", sendTo: names };
const images = [Buffer.of(1)];
const answer: cagekit.ToolAnswer = { text: "", isError: false, details: json, images };

expectType<cagekit.Optional<{ count: number }>[]>([{}, { count: undefined }, { count: 1 }]);
expectType<[cagekit.Size, cagekit.Duration, cagekit.Names]>([1024, 30, "one"]);
expectType<[cagekit.Command, cagekit.Content, cagekit.ToolAnswer]>(["echo", "text", "text"]);
expectType<cagekit.Limit[]>(["memory", "processes", "disk"]);
expectType<cagekit.Protection[]>(["filesystem", "network", "syscalls", "process_isolation"]);
expectType<cagekit.Protection[]>(["memory", "cpus", "processes", "disk"]);
expectType<cagekit.Status["level"][]>(["enforced", "approximate", "absent"]);
expectType<cagekit.FileInfo["kind"][]>(["file", "directory", "symlink", "other"]);
expectType<cagekit.Progress["phase"][]>(["pull", "build", "unpack"]);
expectType<cagekit.Policy["backend"][]>(["auto", "landlock", "docker", "gvisor"]);
expectType<cagekit.Policy["landlockMode"][]>(["auto", "namespaced", "bare"]);
expectType<cagekit.CodeOptions["language"][]>(["python", "node", "bash"]);

const tool: cagekit.Tool = {
  name: "check",
  description: "Checks a text.",
  inputSchema: { type: "object" },
  async call(args: Record<string, cagekit.Json>, context: cagekit.ToolContext) {
    await context.files.write(`${context.workdir}/note`, String(args.text));
    await context.spawn(command);
    return (await context.run(command)).success ? answer : "failed";
  },
};

const policy: cagekit.Policy = {
  version: 1,
  profile: "review",
  profiles: { review: { profile: "coding-agent", audit: "log.db", require: "disk" } },
  command: "make",
  args: names,
  backend: "docker",
  image: "example",
  buildScript: "true",
  rebuild: true,
  landlockMode: "auto",
  dockerHost: "unix:///example.sock",
  dockerRuntime: "runc",
  dockerSeccomp: "seccomp.json",
  rootfs: "rootfs",
  runsc: "runsc",
  id: "example",
  labels: { team: "blue" },
  workspace: ".",
  mounts: [mount, { source: "cache" }, "tools"],
  toolchains: names,
  hide: names,
  writableGitConfig: false,
  files: { text: "text", bytes: content },
  env: process.env,
  envPassthrough: names,
  network: names,
  denyNetwork: names,
  pinnedHosts: { "example.test": "127.0.0.1" },
  secrets: { FIRST: secret, SECOND: { fromEnv: "KEY", sendTo: "example.test" } },
  memory: size,
  cpus: 1,
  processes: 64,
  disk: size,
  callTimeout: duration,
  callTimeoutMs: 1,
  maxOutput: size,
  lifetime: duration,
  lifetimeMs: 1,
  idleTimeout: duration,
  idleTimeoutMs: 1,
  snapshotStore: "snapshots",
  tools: names,
  denyCommands: names,
  denySyscalls: names,
  require: ["filesystem"],
  auditKey: key,
  audit(record: cagekit.AuditRecord) {
    expectType<number[]>([record.version, record.seq]);
    expectType<string[]>([record.time, record.sandbox, record.event, record.hash]);
    expectType<cagekit.Json>(record.tool);
  },
};

const options: cagekit.Options = {
  ...policy,
  ...abortable,
  policyFile: "policy.toml",
  snapshot: "id",
  customTools: [tool],
  async approve(call: cagekit.Call) {
    expectType<Record<string, cagekit.Json>>(call.arguments);
    return call.tool.startsWith("files.") || call.sandbox;
  },
  onProgress(progress: cagekit.Progress) {
    expectType<[string, string, string | null]>([progress.phase, progress.message, progress.layer]);
    expectType<(number | null)[]>([progress.doneBytes, progress.totalBytes]);
  },
};

export async function startAndClose(): Promise<void> {
  await using sb = await cagekit.Sandbox.create(options);
  const status: cagekit.Status = sb.enforcement.filesystem;
  expectType<string[]>([sb.id, sb.backend, sb.workdir, status.level, status.detail]);
  expectType<boolean>(sb.isClosed);
  expectType<cagekit.AuditRecord[]>(await sb.auditLog());
  expectType<cagekit.ToolContext>(sb);
  await sb.close();

  const poolOptions: cagekit.PoolOptions = { ...options, size: 2, maxConcurrent: 4 };
  await using pool = await cagekit.Pool.create(poolOptions);
  expectType<cagekit.Sandbox>(await pool.acquire(abortable));
  await pool.close();
  // @ts-expect-error A number is no command. This line fails if the types decay to `any`.
  await sb.run(7);
}

export async function runCommands(sb: cagekit.Sandbox): Promise<void> {
  const runOptions: cagekit.RunOptions = {
    signal: undefined,
    timeout: duration,
    timeoutMs: 1,
    maxOutput: size,
    env: process.env,
    cwd: "/tmp",
    stdin: content,
    check: true,
    onStdout: (text: string) => text.length,
    onStderr: async (text: string) => text.length,
  };
  const output: cagekit.Output = await sb.run(command, runOptions);
  expectType<cagekit.Exit>(output);
  expectType<boolean[]>([output.success, output.truncated, output.timedOut]);
  expectType<[string, string, number]>([output.stdout, output.stderr, output.durationMs]);
  expectType<Buffer[]>([output.stdoutBytes, output.stderrBytes]);
  const denial: cagekit.Denial = output.denials[0];
  expectType<string[]>([denial.host, denial.reason, denial.message]);
  expectType<[number | null, string | null]>([denial.port, denial.rule]);

  const address: cagekit.Address = await sb.forward(8000);
  expectType<[string, number, string]>([address.host, address.port, address.url]);
  connect(address);
}

export async function controlProcesses(sb: cagekit.Sandbox): Promise<void> {
  const spawnOptions: cagekit.SpawnOptions = { signal: undefined, env: {}, cwd: ".", pty: true };
  await sb.spawn(command, { pty: { columns: 80, rows: 24 } });
  await using child: cagekit.Process = await sb.spawn(command, spawnOptions);
  expectType<[number, boolean]>([child.pid, child.hasExited]);
  const stdout: cagekit.OutputStream = child.stdout;
  for await (const piece of stdout) expectType<Buffer>(piece);
  child.stderr.pipe(process.stderr);
  await child.write(content);
  await child.closeStdin();
  child.resize(80, 24);
  child.signal("SIGTERM");
  child.signal(15);
  child.kill();
  const exit: cagekit.Exit = await child.wait(abortable);
  expectType<[number, number | null]>([exit.exitCode, exit.signal]);
  expectType<cagekit.Limit | null>(exit.limit);

  const processes: cagekit.Processes = sb.processes;
  const job: cagekit.Job = await processes.start(command);
  expectType<[number, number, string]>([job.id, job.pid, job.command]);
  expectType<cagekit.Exit | null>(job.exit);
  const read: cagekit.JobOutput = await processes.read(job.id, { wait: duration, waitMs: 1 });
  expectType<[cagekit.Job, string, boolean]>([read.job, read.text, read.truncated]);
  expectType<cagekit.Job[]>([await processes.kill(job.id), ...(await processes.list())]);
}

export async function runCode(sb: cagekit.Sandbox): Promise<void> {
  const bounds: cagekit.CodeOptions = { timeout: duration, timeoutMs: 1, maxOutput: size };
  const cell: cagekit.CodeOutput = await sb.runCode("1", { ...bounds, language: "node" });
  expectType<boolean[]>([cell.success, cell.truncated, cell.timedOut, cell.stateLost]);
  expectType<[string, string, string | null]>([cell.stdout, cell.stderr, cell.value]);
  expectType<[Buffer[], cagekit.Denial[], number]>([cell.images, cell.denials, cell.durationMs]);
  expectType<cagekit.Limit | null>(cell.limit);
  const error: cagekit.CodeError | null = cell.error;
  if (error) expectType<string[]>([error.name, error.message, error.traceback]);
  expectType<cagekit.Output>(await sb.install(names, { manager: "pip" }));
  expectType<cagekit.Output>(await sb.install("one", { manager: "npm", signal: undefined }));
}

export async function useFiles(files: cagekit.Files): Promise<void> {
  expectType<Buffer>(await files.read("a", { offset: 1, length: 1, signal: undefined }));
  expectType<string>(await files.readText("a", abortable));
  expectType<number>(await files.edit("a", "old", "new", { replaceAll: true }));
  await files.write("a", content, { append: true, mode: 0o600 });
  await files.remove("a", { recursive: true });
  await files.upload("a", "b", abortable);
  await files.download("a", "b", abortable);
  const info: cagekit.FileInfo = await files.stat("a", { followLinks: false });
  expectType<[string, string, Date]>([info.path, info.kind, info.modified]);
  expectType<number[]>([info.size, info.mode]);
  const listing: cagekit.Bounded<cagekit.FileInfo> = await files.list(".", { recursive: true });
  expectType<[cagekit.FileInfo[], boolean]>([listing, listing.truncated]);
  const found = await files.search("a", { path: ".", glob: "*", ignoreCase: true, maxMatches: 1 });
  const match: cagekit.Match = found[0];
  expectType<[string, number, string]>([match.path, match.line, match.text]);
  expectType<boolean>(found.truncated);
}

export async function useSnapshots(sb: cagekit.Sandbox): Promise<void> {
  const snapshot: cagekit.Snapshot = await sb.snapshot(abortable);
  expectType<string[]>([snapshot.id, snapshot.sandbox, snapshot.store]);
  expectType<[Date, number, number]>([snapshot.created, snapshot.entries, snapshot.bytes]);
  expectType<cagekit.Sandbox>(await sb.fork(abortable));
  expectType<cagekit.Sandbox>(await cagekit.Sandbox.create({ snapshot }));
  const store = new cagekit.SnapshotStore("snapshots");
  expectType<string | undefined>(store.folder);
  for (const named of [snapshot, snapshot.id]) {
    const diff: cagekit.Diff = await sb.diff(named, abortable);
    expectType<string[][]>([diff.added, diff.changed, diff.removed]);
    expectType<[string, boolean]>([diff.patch, diff.truncated]);
    await sb.restore(named, abortable);
    await store.verify(named);
    await store.exportTar(named, "a.tar");
    expectType<number[]>([await store.delete(named), await store.reclaim()]);
  }
  expectType<cagekit.Snapshot[]>([await store.get("id"), await store.importTar("a.tar")]);
  expectType<cagekit.Snapshot[]>(await new cagekit.SnapshotStore().list());
}

export async function useTools(sb: cagekit.Sandbox, output: ToolOutput): Promise<void> {
  const definition: cagekit.ToolDefinition = sb.toolDefinitions()[0];
  expectType<string[]>([definition.name, definition.description]);
  expectType<Record<string, cagekit.Json>>(definition.inputSchema);
  await sb.callTool("file_list", "{}");
  const result: cagekit.ToolResult = await sb.callTool("file_list", { path: "." }, abortable);
  expectType<[string, boolean]>([result.text, result.isError]);
  expectType<[cagekit.Json, Buffer[]]>([result.details, result.images]);

  expectType<import("ai").ToolSet>(aiTools(sb));
  expectType<[string, cagekit.Json, string[]]>([output.text, output.details, output.images]);
  expectType<import("@langchain/core/tools").StructuredToolInterface[]>(langchainTools(sb));
}

export function handleErrors(error: unknown): void {
  if (error instanceof cagekit.CommandFailed) expectType<cagekit.Output>(error.output);
  if (error instanceof cagekit.FileError) expectType<[number, string]>([error.errno, error.path]);
  if (error instanceof cagekit.CagekitError) expectType<[Error, string]>([error, error.code]);
  expectType<(new (message: string) => cagekit.CagekitError)[]>([
    cagekit.AuditFailed,
    cagekit.BackendUnavailable,
    cagekit.ConfigError,
    cagekit.Exhausted,
    cagekit.InvalidArgument,
    cagekit.PolicyDenied,
    cagekit.SandboxClosed,
    cagekit.SandboxLost,
    cagekit.SnapshotFailed,
    cagekit.ToolFailed,
  ]);
}
