// The error classes, and the conversion from a native failure.

import type { Output } from "./results.js";

/** The base of cagekit's errors. The message names the cause and the cure. */
export class CagekitError extends Error {
  /** A stable name for the kind of error, the same in every language. */
  readonly code: string;

  constructor(message: string, code: string = new.target.name) {
    super(message);
    this.name = new.target.name;
    this.code = code;
  }

  // An OptionError extends TypeError, so this makes it count as a ConfigError too.
  static override [Symbol.hasInstance](value: unknown): boolean {
    if (value instanceof OptionError) return this === CagekitError || this === ConfigError;
    return super[Symbol.hasInstance](value);
  }
}

/** The policy is wrong, or this machine cannot apply it. */
export class ConfigError extends CagekitError {}

/** An argument of a call has a wrong value. */
export class InvalidArgument extends CagekitError {}

/** The backend cannot start a sandbox on this machine. */
export class BackendUnavailable extends CagekitError {}

/** The policy or the approver refused the call. Nothing ran. */
export class PolicyDenied extends CagekitError {}

/** A resource that the call needs is used up. The call may work later. */
export class Exhausted extends CagekitError {}

/** A tool of your own failed. */
export class ToolFailed extends CagekitError {}

/** The audit log cannot be written or read. */
export class AuditFailed extends CagekitError {}

/** A snapshot is missing or damaged, or its store cannot be used. */
export class SnapshotFailed extends CagekitError {}

/** The sandbox was closed. */
export class SandboxClosed extends CagekitError {}

/** The sandbox died or broke the protocol, and has been shut down. */
export class SandboxLost extends CagekitError {}

/** The sandbox is paused, so it starts no command. */
export class SandboxPaused extends CagekitError {}

/**
 * The connection to the server failed. The message says whether the call may have run. The call is
 * never sent again, and the next call makes a new connection.
 */
export class ConnectionLost extends CagekitError {}

/**
 * A server refused a call for a reason that a local sandbox never has. `code` is the server's, such
 * as `Unauthorized` or `SandboxNotFound`.
 */
export class ServerError extends CagekitError {}

/** A command failed, timed out or met a limit, and the call had `check` set. */
export class CommandFailed extends CagekitError {
  constructor(
    message: string,
    readonly output: Output,
  ) {
    super(message);
  }
}

/**
 * A file call failed. As in Node's errors, `code` is a name like `ENOENT` and `errno` is negative.
 */
export class FileError extends CagekitError {
  constructor(
    message: string,
    code: string,
    readonly errno: number,
    readonly path: string,
  ) {
    super(message, code);
  }
}

/** An option that is unknown or cannot be read. It is a `TypeError` and a `ConfigError`. */
class OptionError extends TypeError {
  override readonly name = "ConfigError";
  readonly code = "ConfigError";
}

/** @internal */
export interface Failure {
  code: string;
  message: string;
  isTypeError: boolean;
  isServerError: boolean;
  errno: number | null;
  path: string | null;
  output: Output | null;
}

const CLASS_BY_CODE: Record<string, typeof CagekitError> = {
  AuditFailed,
  BackendUnavailable,
  ConfigError,
  ConnectionLost,
  Exhausted,
  InvalidArgument,
  PolicyDenied,
  SandboxClosed,
  SandboxLost,
  SandboxPaused,
  SnapshotFailed,
  ToolFailed,
};

/** @internal */
export function fromFailure(failure: Failure): Error {
  const { code, message, isTypeError, isServerError, errno, path, output } = failure;
  if (isServerError) return new ServerError(message, code);
  if (errno !== null) return new FileError(message, code, -errno, path ?? "");
  if (output !== null) return new CommandFailed(message, output);
  if (!isTypeError) {
    const ErrorClass = CLASS_BY_CODE[code] ?? CagekitError;
    return new ErrorClass(message, code);
  }
  if (code === "ConfigError") return new OptionError(message);
  return Object.assign(new TypeError(message), { code });
}
