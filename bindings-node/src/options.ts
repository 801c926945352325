// The types of a sandbox's options, and of the arguments of its calls.

import type { ToolContext } from "./commands.js";
import type {
  AuditRecord,
  Call,
  Json,
  Progress,
  Protection,
  Snapshot,
  ToolResult,
} from "./results.js";

/** Each member may be left out, or be `undefined`. */
export type Optional<T> = { [Key in keyof T]?: T[Key] | undefined };

/** A script for `/bin/sh`, or an argument vector. */
export type Command = string | readonly string[];
export type Content = string | Uint8Array;
/** A number of bytes, or text such as `"512MiB"`. */
export type Size = number | string;
/** Text such as `"30s"`, or a number of seconds. Milliseconds go under a key that ends in `Ms`. */
export type Duration = number | string;
export type Names = string | readonly string[];

export type Abortable = Optional<{
  /** Cancels the call, and ends what it started. The sandbox lives on. */
  signal: AbortSignal;
}>;

/** A host file or folder. `target` defaults to `source`, and `readonly` to true. */
export type Mount = { source: string } & Optional<{ target: string; readonly: boolean }>;

/** A value, or the host's variable that holds it. */
export type Key = { value: string } | { fromEnv: string };

/** A value that only the `sendTo` hosts get. The sandbox sees a placeholder. */
export type Secret = Key & { sendTo: Names };

/** A tool of your own. What it throws is shown to the model. */
export interface Tool {
  name: string;
  description: string;
  inputSchema: Readonly<Record<string, unknown>>;
  /** It runs in your process, and nothing has checked the arguments against the schema. */
  call(args: Record<string, Json>, sandbox: ToolContext): ToolAnswer | Promise<ToolAnswer>;
}

export type ToolAnswer = string | (Pick<ToolResult, "text"> & Optional<ToolResult>);

/** Entries that add to the lists and tables of a profile or a policy file. */
export type Additions = Optional<{
  args: Names;
  labels: Readonly<Record<string, string>>;
  mounts: readonly (Mount | string)[];
  toolchains: Names;
  hide: Names;
  protect: Names;
  files: Readonly<Record<string, Content>>;
  env: Readonly<Record<string, string | undefined>>;
  envPassthrough: Names;
  network: Names;
  denyNetwork: Names;
  pinnedHosts: Readonly<Record<string, string>>;
  secrets: Readonly<Record<string, Secret>>;
  tools: Names;
  denyCommands: Names;
  denySyscalls: Names;
  require: Protection | readonly Protection[];
}>;

/** The keys that a policy file has too. */
export type Policy = Optional<{
  version: number;
  profile: string;
  profiles: Readonly<Record<string, Policy>>;
  add: Additions;
  command: string;
  args: Names;
  backend: "auto" | "landlock" | "docker" | "gvisor";
  image: string;
  buildScript: string;
  rebuild: boolean;
  landlockMode: "auto" | "namespaced" | "bare";
  dockerHost: string;
  dockerRuntime: string;
  dockerSeccomp: string;
  rootfs: string;
  runsc: string;
  id: string;
  labels: Readonly<Record<string, string>>;
  workspace: string;
  mounts: readonly (Mount | string)[];
  toolchains: Names;
  hide: Names;
  protect: Names;
  writableGitConfig: boolean;
  files: Readonly<Record<string, Content>>;
  env: Readonly<Record<string, string | undefined>>;
  envPassthrough: Names;
  network: Names;
  denyNetwork: Names;
  pinnedHosts: Readonly<Record<string, string>>;
  secrets: Readonly<Record<string, Secret>>;
  memory: Size;
  cpus: number;
  processes: number;
  disk: Size;
  callTimeout: Duration;
  callTimeoutMs: number;
  maxOutput: Size;
  lifetime: Duration;
  lifetimeMs: number;
  idleTimeout: Duration;
  idleTimeoutMs: number;
  snapshotStore: string;
  tools: Names;
  denyCommands: Names;
  denySyscalls: Names;
  require: Protection | readonly Protection[];
  audit: string | ((record: AuditRecord) => unknown);
  auditKey: Key;
}>;

/** Everything that a sandbox can be given. */
export type Options = Policy &
  Abortable &
  Optional<{
    /** A TOML, YAML or JSON file. The other options override its keys. */
    policyFile: string;
    /** The files that the workspace starts with. */
    snapshot: Snapshot | string;
    /** Sees each call. `true` allows it. `false`, a reason, an error or 10 minutes deny it. */
    approve: (call: Call) => boolean | string | Promise<boolean | string>;
    customTools: readonly Tool[];
    /** Hears of pulls and builds. */
    onProgress: (progress: Progress) => unknown;
  }>;

export type PoolOptions = Options & { size: number } & Optional<{ maxConcurrent: number }>;

type Bounds = Optional<{ timeout: Duration; timeoutMs: number; maxOutput: Size }>;

type Surroundings = Optional<{ env: Readonly<Record<string, string | undefined>>; cwd: string }>;

export type RunOptions = Abortable &
  Bounds &
  Surroundings &
  Optional<{
    stdin: Content;
    /** Makes a failure, a timeout or a limit a `CommandFailed`. */
    check: boolean;
    /** Gets text as it arrives. While a promise that it returns is pending, the command pauses. */
    onStdout: (text: string) => unknown;
    onStderr: (text: string) => unknown;
  }>;

export type SpawnOptions = Abortable &
  Surroundings &
  Optional<{ pty: boolean | { columns: number; rows: number } }>;

export type CodeOptions = Abortable & Bounds & Optional<{ language: "python" | "node" | "bash" }>;
