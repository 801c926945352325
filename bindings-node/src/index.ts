// Runs an AI agent's tool calls in a sandbox, from inside your own process.

/// <reference lib="esnext.disposable" preserve="true" />
/// <reference types="node" preserve="true" />

export type * from "./arguments.js";
export type { Busy } from "./busy.js";
export type { ToolContext } from "./commands.js";
export type { DenialWatch } from "./denials.js";
export {
  AuditFailed,
  BackendUnavailable,
  CagekitError,
  CommandFailed,
  ConfigError,
  ConnectionLost,
  Exhausted,
  FileError,
  InvalidArgument,
  PolicyDenied,
  SandboxClosed,
  SandboxLost,
  SandboxPaused,
  ServerError,
  SnapshotFailed,
  ToolFailed,
} from "./errors.js";
export type { Files } from "./files.js";
export type * from "./options.js";
export type * from "./policy.js";
export type { OutputStream, Process } from "./process.js";
export type { Processes } from "./processes.js";
export type * from "./results.js";
export { Pool, Sandbox } from "./sandbox.js";
export { SnapshotStore } from "./snapshots.js";
