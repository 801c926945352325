// The types of the arguments of calls.

import type { AuditRecord } from "./results.js";

/** Each member may be left out, or be `undefined`. */
export type Optional<T> = { [Key in keyof T]?: T[Key] | undefined };

/** A script for `/bin/sh`, or an argument vector. */
export type Command = string | readonly string[];
/** Bytes, or text to encode as UTF-8. */
export type Content = string | Uint8Array;
/** A number of bytes, or text such as `"512MiB"`. */
export type Size = number | string;
/** Text such as `"30s"`, or a number of seconds. Milliseconds go under a key that ends in `Ms`. */
export type Duration = number | string;
/** A list of strings. A single string counts as a list of one. */
export type Names = string | readonly string[];
/**
 * Gets each record of the audit log. Throwing on the record that is written before a call refuses
 * that call. Throwing on the record of its outcome does not, since the call has already run.
 */
export type AuditCallback = (record: AuditRecord) => unknown;

export type Abortable = Optional<{
  /** Cancels the call, and ends what it started. The sandbox stays open. */
  signal: AbortSignal;
}>;

type LimitOptions = Optional<{ timeout: Duration; timeoutMs: number; maxOutput: Size }>;

type EnvironmentOptions = Optional<{
  env: Readonly<Record<string, string | undefined>>;
  cwd: string;
  /** Another user to run as, in a sandbox whose `user` is root. */
  user: string;
}>;

export type RunOptions = Abortable &
  LimitOptions &
  EnvironmentOptions &
  Optional<{
    stdin: Content;
    /** Throws `CommandFailed` if the command fails, times out or meets a limit. */
    check: boolean;
    /** Gets text as it arrives. While a promise that it returns is pending, the command pauses. */
    onStdout: (text: string) => unknown;
    /** Like `onStdout`, for standard error. */
    onStderr: (text: string) => unknown;
    /** Give this instead of `onStdout` to get the exact bytes. */
    onStdoutBytes: (bytes: Buffer) => unknown;
    /** Give this instead of `onStderr` to get the exact bytes. */
    onStderrBytes: (bytes: Buffer) => unknown;
  }>;

export type SpawnOptions = Abortable &
  EnvironmentOptions &
  Optional<{
    /** Gives the command a terminal. */
    pty: boolean | { columns: number; rows: number };
  }>;

export type CodeOptions = Abortable &
  LimitOptions &
  Optional<{
    language: "python" | "node" | "bash";
    /** The name of a context, which has interpreters and variables of its own. */
    context: string;
  }>;
