// The values that calls return.

/** What JSON can hold. */
export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };

export type Limit = "memory" | "processes" | "disk";

/** How well one protection is enforced. `detail` names the mechanism, or what is lacking. */
export interface Status {
  level: "enforced" | "approximate" | "absent";
  detail: string;
}

/** A connection or a lookup that the network policy refused. */
export interface Denial {
  host: string;
  port: number | null;
  reason: string;
  /** The entry of `network` that would allow the connection, if there is such an entry. */
  rule: string | null;
  /** The denial as a sentence. */
  message: string;
}

/** How a process ended. */
export interface Exit {
  /** If signal n ended the process, this is 128 + n. */
  exitCode: number;
  signal: number | null;
  limit: Limit | null;
}

/** How a command ended, and what it printed. */
export interface Output extends Exit {
  /** Whether the command exited with 0, in time and within the limits. */
  success: boolean;
  stdout: string;
  stderr: string;
  stdoutBytes: Buffer;
  stderrBytes: Buffer;
  /** Whether a stream passed `maxOutput`, and its middle was cut. */
  truncated: boolean;
  timedOut: boolean;
  denials: Denial[];
  durationMs: number;
}

/** The error that a cell of code threw. */
export interface CodeError {
  name: string;
  message: string;
  traceback: string;
}

/** The forms of one value, by MIME type. Code in the sandbox made them, so HTML is hostile. */
export interface RichResult {
  "text/plain"?: string;
  "text/html"?: string;
  "text/markdown"?: string;
  "image/svg+xml"?: string;
  "image/png"?: Buffer;
  "image/jpeg"?: Buffer;
  "application/json"?: unknown;
  [mimeType: string]: unknown;
}

/** The result of a cell of code. */
export interface CodeOutput {
  success: boolean;
  stdout: string;
  stderr: string;
  /** The value of the cell's last expression, as text. */
  value: string | null;
  error: CodeError | null;
  /** What a notebook would show, in order. Results always set it. */
  results?: RichResult[];
  /** The PNG images among `results`. */
  images: Buffer[];
  truncated: boolean;
  timedOut: boolean;
  /** Whether the interpreter ended, so that earlier cells' variables are gone. */
  stateLost: boolean;
  limit: Limit | null;
  denials: Denial[];
  durationMs: number;
}

/** A file, a folder or a symlink. In a listing, `path` is relative to the listed folder. */
export interface FileInfo {
  path: string;
  kind: "file" | "directory" | "symlink" | "other";
  size: number;
  mode: number;
  modified: Date;
}

/** A line that a search found. In a search by name alone, `line` is 0. */
export interface Match {
  path: string;
  line: number;
  text: string;
}

/** An array that may be incomplete. `truncated` is set if a limit or a failed read cut it. */
export type Bounded<T> = T[] & { readonly truncated: boolean };

/** A background process. */
export interface Job {
  id: number;
  pid: number;
  command: string;
  exit: Exit | null;
}

/** What a background process has printed since it was last read. */
export interface JobOutput {
  job: Job;
  text: string;
  truncated: boolean;
}

/** `all` is the workspace, the home folder and root's changes to the system. */
export type SnapshotScope = "workspace" | "all";

/** A sandbox's files at one moment. It lasts until a `SnapshotStore` deletes it. */
export interface Snapshot {
  id: string;
  sandbox: string;
  created: Date;
  entries: number;
  bytes: number;
  /** The folder of the store that keeps the snapshot, or the URL of its server. */
  store: string;
  /**
   * Whether its list of files is damaged, so that it can only be deleted. Results always set it.
   */
  damaged?: boolean;
  /** Results always set it. */
  scope?: SnapshotScope;
}

/** A sandbox that is running on a server. */
export interface SandboxInfo {
  id: string;
  profile: string;
  backend: string;
  created: Date;
  isPaused: boolean;
  labels: Record<string, string>;
}

/** What has changed in a workspace since a snapshot. */
export interface Diff {
  added: string[];
  changed: string[];
  removed: string[];
  /** A patch in git's format, for `git apply`. */
  patch: string;
  /** Whether files were left out of the patch because they, or the patch, were too large. */
  truncated: boolean;
  /** Whether the patch turns the snapshot's files into the workspace's. */
  complete: boolean;
  /** The paths that would still differ after the patch is applied. */
  omitted: string[];
}

/** An address on the host's loopback. `net.connect` takes it as it is. */
export interface Address {
  host: string;
  port: number;
  /** The address as an HTTP URL. */
  url: string;
}

/** A tool's description, in the form that a model's API takes. */
export interface ToolDefinition {
  name: string;
  description: string;
  inputSchema: Record<string, Json>;
}

/** A tool's answer, written for a model. */
export interface ToolResult {
  text: string;
  isError: boolean;
  /** Facts for the program and the audit log, such as an exit code. */
  details: Json;
  /** PNG images to show the model. */
  images: Buffer[];
}

/** An image's `WORKDIR`, `USER`, `ENTRYPOINT` and `CMD`. Without an image, all are empty. */
export interface ImageConfig {
  workdir: string | null;
  user: string | null;
  entrypoint: string[];
  command: string[];
}

/** What a sandbox has used since it started, and what it holds now. */
export interface Usage {
  /** The processor time of all its processes, including those that have exited. */
  cpuSeconds: number;
  /** The memory that its processes hold now, with the private files that are kept in memory. */
  memoryBytes: number;
  peakMemoryBytes: number;
  /** The size of its private files, which is what `disk` limits. */
  diskBytes: number;
  processes: number;
  /** The bytes that it has sent to other hosts. */
  bytesSent: number;
  bytesReceived: number;
}

/** A call that the policy allows, and that waits for `approve`. */
export interface Call {
  sandbox: string;
  /** The name of a tool, or of a method as the audit log spells it, such as `files.read`. */
  tool: string;
  arguments: Record<string, Json>;
}

/** One step in getting an image ready. The message comes from a daemon or a script. */
export interface Progress {
  phase: "pull" | "build" | "unpack" | "schedule";
  message: string;
  layer: string | null;
  doneBytes: number | null;
  totalBytes: number | null;
}

/** A record of the audit log, in its stored format. */
export interface AuditRecord {
  version: number;
  seq: number;
  time: string;
  sandbox: string;
  event: string;
  hash: string;
  [member: string]: Json;
}
