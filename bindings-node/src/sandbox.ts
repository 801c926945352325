// The sandbox and the pool.

import { ToolContext } from "./commands.js";
import type { Handle } from "./native.js";
import type {
  Abortable,
  CodeOptions,
  Names,
  Optional,
  Options,
  PoolOptions,
  Tool,
} from "./options.js";
import { Processes } from "./processes.js";
import { copyOf, Remote } from "./handle.js";
import type {
  Address,
  AuditRecord,
  CodeOutput,
  Diff,
  Json,
  Output,
  Protection,
  Snapshot,
  Status,
  ToolDefinition,
  ToolResult,
} from "./results.js";

/** A tool may be an instance of a class, with members of its own. */
function withPlainTools(options: Options | undefined): unknown {
  if (!options || !Array.isArray(options.customTools)) return options;
  const customTools = options.customTools.map((tool: Optional<Tool> | undefined) => {
    const { name, description, inputSchema, call } = tool ?? {};
    return { name, description, inputSchema, call };
  });
  return copyOf(options, { ...options, customTools });
}

async function open(call: "start" | "pool", options: Options | undefined): Promise<Remote> {
  const { approve, audit, customTools } = options ?? {};
  const tool = (name: string, args: Record<string, Json>, context: Handle): unknown =>
    customTools
      ?.find((custom) => custom.name === name)
      ?.call(args, new ToolContext(new Remote(context)));
  const origin = new Remote(null, { approve, audit, tool });
  return origin.adopt(await origin.call(call, {}, withPlainTools(options)));
}

function refuseNew(remote: Remote, name: string): Remote {
  if (remote instanceof Remote) return remote;
  throw new TypeError(`a ${name} takes time to start; use \`await ${name}.create(options)\``);
}

/**
 * A running sandbox. It closes at the end of an `await using` block, when it is garbage, or when
 * the process exits. While it is idle, it does not keep the process alive.
 */
export class Sandbox extends ToolContext implements AsyncDisposable {
  readonly #remote: Remote;

  /** Its name. */
  readonly id: string;
  /** The name of the backend that runs it. */
  readonly backend: string;
  readonly processes: Processes;

  /** Starts a sandbox. With no options it has a private workspace and no network. */
  static async create(options?: Options): Promise<Sandbox> {
    return new Sandbox(await open("start", options));
  }

  /** @internal */
  constructor(remote: Remote) {
    super(refuseNew(remote, "Sandbox"));
    this.#remote = remote;
    this.id = remote.query("id");
    this.backend = remote.query("backend");
    this.processes = new Processes(remote);
  }

  /** How far each protection really holds. */
  get enforcement(): Record<Protection, Status> {
    return this.#remote.query("enforcement");
  }

  /** Whether it has been closed, has expired, or is known to be lost. */
  get isClosed(): boolean {
    return this.#remote.query("is_closed");
  }

  /** Runs a cell of code, by default Python, in an interpreter that keeps its state. */
  runCode(code: string, options?: CodeOptions): Promise<CodeOutput> {
    return this.#remote.call("run_code", { code }, options);
  }

  /** Installs packages, by default with pip. `network` must allow their index. */
  install(
    packages: Names,
    options?: Abortable & Optional<{ manager: "pip" | "npm" }>,
  ): Promise<Output> {
    return this.#remote.call("install", { packages }, options);
  }

  /** An address on the host's loopback that reaches this port inside, open to any program. */
  async forward(port: number): Promise<Address> {
    const at = await this.#remote.call<Omit<Address, "url">>("forward", { port });
    return { ...at, url: `http://${at.host}:${at.port}` };
  }

  /** Keeps the workspace's files as they are now. */
  snapshot(options?: Abortable): Promise<Snapshot> {
    return this.#remote.call("snapshot", {}, options);
  }

  /** Makes the workspace's files those of a snapshot. If that fails, they stay as they were. */
  async restore(snapshot: Snapshot | string, options?: Abortable): Promise<void> {
    await this.#remote.call("restore", { snapshot }, options);
  }

  /** What has changed in the workspace since a snapshot. */
  diff(snapshot: Snapshot | string, options?: Abortable): Promise<Diff> {
    return this.#remote.call("diff", { snapshot }, options);
  }

  /** Starts a sandbox with the same options and a private copy of this one's workspace. */
  async fork(options?: Abortable): Promise<Sandbox> {
    return new Sandbox(this.#remote.adopt(await this.#remote.call("fork", {}, options)));
  }

  /** The tools that the policy allows, to offer to a model. */
  toolDefinitions(): ToolDefinition[] {
    return this.#remote.query("tool_definitions");
  }

  /** Makes a model's call. A refusal or a failure is a result, for the model to read. */
  callTool(name: string, args?: object | string, options?: Abortable): Promise<ToolResult> {
    return this.#remote.call("call_tool", { name, arguments: args }, options);
  }

  /** This sandbox's audit records, oldest first. It works after closing too. */
  auditLog(): Promise<AuditRecord[]> {
    return this.#remote.call("audit_log");
  }

  /** Ends every process and removes the private files. Closing twice is fine. */
  async close(): Promise<void> {
    await this.#remote.call("close");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** Keeps `size` sandboxes started. Each is handed out once, and never reused. */
export class Pool implements AsyncDisposable {
  readonly #remote: Remote;

  /** Starts a pool, and resolves when all of its sandboxes are ready. */
  static async create(options: PoolOptions): Promise<Pool> {
    return new Pool(await open("pool", options));
  }

  /** @internal */
  constructor(remote: Remote) {
    this.#remote = refuseNew(remote, "Pool");
  }

  /** A fresh sandbox. It waits while `maxConcurrent` acquired ones are open. */
  async acquire(options?: Abortable): Promise<Sandbox> {
    return new Sandbox(this.#remote.adopt(await this.#remote.call("acquire", {}, options)));
  }

  /** Closes the sandboxes that wait. Those that were acquired live on. */
  async close(): Promise<void> {
    await this.#remote.call("close");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
