// The sandbox and the pool.

import type { Abortable, CodeOptions, Duration, Names, Optional } from "./arguments.js";
import { Busy } from "./busy.js";
import { ToolContext } from "./commands.js";
import { DenialWatch } from "./denials.js";
import { waitForDroppedAtExit } from "./exit.js";
import { NativeHandle, withPrototypeOf } from "./handle.js";
import type { RawHandle } from "./addon.js";
import type { ConnectOptions, Options, PoolOptions, ServerOptions, Tool } from "./options.js";
import type { Protection } from "./policy.js";
import { Processes } from "./processes.js";
import type {
  Address,
  AuditRecord,
  CodeOutput,
  Diff,
  ImageConfig,
  Json,
  Output,
  SandboxInfo,
  Snapshot,
  SnapshotScope,
  Status,
  ToolDefinition,
  ToolResult,
  Usage,
} from "./results.js";

/**
 * Replaces each custom tool with a plain object of the members that the addon reads. A tool may be
 * an instance of a class, whose inherited or extra members the addon would refuse.
 */
function withPlainTools(options: Options | undefined): unknown {
  if (!options || !Array.isArray(options.customTools)) return options;
  const customTools = options.customTools.map((tool: Optional<Tool> | undefined) => {
    const { name, description, inputSchema, call } = tool ?? {};
    return { name, description, inputSchema, call };
  });
  return withPrototypeOf(options, { ...options, customTools });
}

/** Returns the handle for a call that takes a sandbox's options, such as `start`. */
function handleForOptions(options: Options | undefined): NativeHandle {
  const { approve, audit, customTools } = options ?? {};
  const tool = (name: string, args: Record<string, Json>, context: RawHandle): unknown => {
    const customTool = customTools?.find((candidate) => candidate.name === name);
    return customTool?.call(args, new ToolContext(new NativeHandle(context)));
  };
  return new NativeHandle(null, { approve, audit, tool });
}

/** Starts a sandbox or a pool. */
async function start(call: "start" | "pool", options: Options | undefined): Promise<NativeHandle> {
  const starter = handleForOptions(options);
  return starter.adopt(await starter.call(call, {}, withPlainTools(options)));
}

/** Explains the mistake to a program that calls `new Sandbox(options)` or `new Pool(options)`. */
function requireHandle(handle: NativeHandle, name: string): NativeHandle {
  if (handle instanceof NativeHandle) return handle;
  throw new TypeError(`a ${name} takes time to start; use \`await ${name}.create(options)\``);
}

/**
 * A running sandbox. It closes at the end of an `await using` block, when it is garbage collected,
 * or when the process exits. While it is idle, it does not keep the process alive.
 */
export class Sandbox extends ToolContext implements AsyncDisposable {
  readonly #handle: NativeHandle;

  /** The sandbox's name. */
  readonly id: string;
  /** The name of the backend that runs the sandbox. */
  readonly backend: string;
  /** The sandbox's background processes. */
  readonly processes: Processes;

  /** Starts a sandbox. With no options it has a private workspace and no network. */
  static async create(options?: Options): Promise<Sandbox> {
    return new Sandbox(await start("start", options));
  }

  /**
   * Starts a sandbox on the `cagekit serve` at `url`, or with `id` finds one that is running.
   *
   * A sandbox that was found by `id` runs on after garbage collection and after the process exits.
   * `close` ends it, and so does the end of an `await using` block.
   */
  static async connect(url: string, options?: ConnectOptions): Promise<Sandbox> {
    waitForDroppedAtExit();
    const connector = new NativeHandle(null);
    return new Sandbox(connector.adopt(await connector.call("connect", { url }, options)));
  }

  /** Lists the token's sandboxes on the server at `url`, oldest first. */
  static list(url: string, options?: ServerOptions): Promise<SandboxInfo[]> {
    return new NativeHandle(null).call("list", { url }, options);
  }

  /**
   * Throws what is wrong with the options, or returns the policy as `resolvedPolicy` would. It
   * starts nothing, so it cannot tell whether the backend works on this machine.
   */
  static async checkOptions(options?: Options): Promise<Record<string, Json>> {
    return handleForOptions(options).call("check_options", {}, withPlainTools(options));
  }

  /** Returns the tools that a sandbox with these options would offer. It starts nothing. */
  static async toolDefinitionsFor(options?: Options): Promise<ToolDefinition[]> {
    return handleForOptions(options).call("tool_definitions_for", {}, withPlainTools(options));
  }

  /** @internal */
  constructor(handle: NativeHandle) {
    super(requireHandle(handle, "Sandbox"));
    this.#handle = handle;
    this.id = handle.query("id");
    this.backend = handle.query("backend");
    this.processes = new Processes(handle);
  }

  /** How well each protection is enforced. */
  get enforcement(): Record<Protection, Status> {
    return this.#handle.query("enforcement");
  }

  /** Whether the sandbox has been closed, has expired, or is known to be lost. */
  get isClosed(): boolean {
    return this.#handle.query("is_closed");
  }

  /** Runs a cell of code, by default Python, in an interpreter that keeps its state. */
  async runCode(code: string, options?: CodeOptions): Promise<Required<CodeOutput>> {
    type Raw = Omit<CodeOutput, "results"> & { results: { forms: [string, unknown][] }[] };
    const output: Raw = await this.#handle.call("run_code", { code }, options);
    return { ...output, results: output.results.map(({ forms }) => Object.fromEntries(forms)) };
  }

  /** Ends a context's interpreters. The next cell that names the context starts afresh. */
  async closeContext(name: string): Promise<void> {
    await this.#handle.call("close_context", { name });
  }

  /** Installs packages, by default with pip. `network` must allow their index. */
  install(
    packages: Names,
    options?: Abortable & Optional<{ manager: "pip" | "npm" }>,
  ): Promise<Output> {
    return this.#handle.call("install", { packages }, options);
  }

  /**
   * Returns an address on the host's loopback that reaches this port inside the sandbox. Any
   * program on the host can connect to the address.
   */
  async forward(port: number): Promise<Address> {
    const address = await this.#handle.call<Omit<Address, "url">>("forward", { port });
    return { ...address, url: `http://${address.host}:${address.port}` };
  }

  /**
   * Returns a link with which a browser, or any HTTP or WebSocket client, reaches this port. For a
   * sandbox on a server the link leads to that server, and has a token for this one port. Otherwise
   * it leads to the address that `forward` gives.
   */
  portUrl(port: number): Promise<string> {
    return this.#handle.call("port_url", { port });
  }

  /**
   * Begins to collect what the network policy refuses. Use it with a spawned or background process,
   * which has no result to list its denials in.
   */
  watchDenials(): DenialWatch {
    return new DenialWatch(new NativeHandle(this.#handle.query<RawHandle>("watch_denials")));
  }

  /** Saves the workspace's files as they are now, or with the scope `all` the whole sandbox's. */
  snapshot(options?: Abortable & Optional<{ scope: SnapshotScope }>): Promise<Snapshot> {
    return this.#handle.call("snapshot", {}, options);
  }

  /** Replaces the sandbox's files with a snapshot's. If that fails, they do not change. */
  async restore(snapshot: Snapshot | string, options?: Abortable): Promise<void> {
    await this.#handle.call("restore", { snapshot }, options);
  }

  /** Returns what has changed in the workspace since a snapshot. */
  diff(snapshot: Snapshot | string, options?: Abortable): Promise<Diff> {
    return this.#handle.call("diff", { snapshot }, options);
  }

  /** Starts a sandbox with the same options and a private copy of what `snapshot` would save. */
  async fork(options?: Abortable & Optional<{ scope: SnapshotScope }>): Promise<Sandbox> {
    return new Sandbox(this.#handle.adopt(await this.#handle.call("fork", {}, options)));
  }

  /**
   * Stops every process, and resolves once all have stopped. Pausing twice is fine.
   *
   * File calls, snapshots and forks still work, and a new command throws `SandboxPaused`. The
   * timeouts of running commands stand still, but `lifetime` and `idleTimeout` go on.
   */
  async pause(): Promise<void> {
    await this.#handle.call("pause");
  }

  /** Continues the processes that `pause` has stopped, if it has. */
  async resume(): Promise<void> {
    await this.#handle.call("resume");
  }

  /** The image's `WORKDIR`, `USER`, `ENTRYPOINT` and `CMD`, which a sandbox does not apply. */
  get imageConfig(): ImageConfig {
    return this.#handle.query("image_config");
  }

  /** Whether the sandbox is paused. */
  get isPaused(): boolean {
    return this.#handle.query("is_paused");
  }

  /** Returns what the sandbox has used since it started, and what it holds now. */
  usage(): Promise<Usage> {
    return this.#handle.call("usage");
  }

  /** Returns the tools that the policy allows, to offer to a model. */
  toolDefinitions(): ToolDefinition[] {
    return this.#handle.query("tool_definitions");
  }

  /** Runs a tool that a model called. A refusal or a failure is a result, for it to read. */
  callTool(name: string, args?: object | string, options?: Abortable): Promise<ToolResult> {
    return this.#handle.call("call_tool", { name, arguments: args }, options);
  }

  /** Returns the sandbox's audit records, oldest first. It works after closing too. */
  auditLog(): Promise<AuditRecord[]> {
    return this.#handle.call("audit_log");
  }

  /**
   * Returns a page of `auditLog`: the records whose `seq` is `fromSeq` or more. The page ends after
   * `maxRecords` records, or once they fill 8 MiB of memory.
   */
  auditPage(fromSeq: number, maxRecords: number): Promise<AuditRecord[]> {
    return this.#handle.call("audit_page", { fromSeq, maxRecords });
  }

  /**
   * Has the sandbox close itself this long from now, replacing any earlier `closeAfter`. A number
   * is in seconds, and `{ delayMs }` takes milliseconds. The delay is at most a year. The policy's
   * `lifetime` and `idleTimeout` still apply.
   */
  async closeAfter(delay: Duration | { delayMs: number }): Promise<void> {
    const isMilliseconds = typeof delay === "object" && delay !== null && "delayMs" in delay;
    await this.#handle.call("close_after", isMilliseconds ? delay : { delay });
  }

  /** When `lifetime` or `closeAfter` will close the sandbox, if either will. */
  get closesAt(): Date | null {
    return this.#handle.query("closes_at");
  }

  /**
   * Holds off `idleTimeout`, as a running call does, until the result is released. A spawned or
   * background process does not keep the sandbox busy by itself.
   */
  keepBusy(): Busy {
    return new Busy(new NativeHandle(this.#handle.query<RawHandle>("keep_busy")));
  }

  /**
   * Ends every process and removes the private files. Closing twice is fine. The harmless changes
   * to a host repository's config reach the host now, and a process warning names the others.
   */
  async close(): Promise<void> {
    const warning: unknown = await this.#handle.call("close");
    if (typeof warning === "string") process.emitWarning(warning, "CagekitWarning");
  }

  /**
   * Lets go of a sandbox on a server, and leaves it running. This object then acts as closed.
   * Connect with its `id` to use it again. A local sandbox cannot be detached.
   */
  detach(): void {
    this.#handle.query("detach");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** Keeps `size` sandboxes started. Each is handed out once, and never reused. */
export class Pool implements AsyncDisposable {
  readonly #handle: NativeHandle;

  /** Starts a pool, and resolves when all of its sandboxes are ready. */
  static async create(options: PoolOptions): Promise<Pool> {
    return new Pool(await start("pool", options));
  }

  /** @internal */
  constructor(handle: NativeHandle) {
    this.#handle = requireHandle(handle, "Pool");
  }

  /** Returns a fresh sandbox. It waits while `maxConcurrent` acquired ones are open. */
  async acquire(options?: Abortable): Promise<Sandbox> {
    return new Sandbox(this.#handle.adopt(await this.#handle.call("acquire", {}, options)));
  }

  /** Closes the sandboxes that wait in the pool. Those that were acquired stay open. */
  async close(): Promise<void> {
    await this.#handle.call("close");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
