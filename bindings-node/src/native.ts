// The addon, with its types. Its source is in ../native.

import { loadAddon } from "./addon.js";
import type { Failure } from "./errors.js";
import { installedPaths } from "./installation.js";

declare const opaque: unique symbol;

/** A reference to a Rust value, such as a sandbox, a process, a pool or a task. */
export interface Handle {
  readonly [opaque]: true;
}

/** The result of a call. */
export type Outcome<T = unknown> = { value: T } | { failure: Failure };

/** A task's request to run the callback `name` with `values`, and to send the answer to `reply`. */
export interface Question {
  name: string;
  values: unknown[];
  reply: Handle;
}

interface Addon {
  /** Makes the notifier that `poll` takes. `onReady` gets the token of a task that has an event. */
  createNotifier(onReady: (token: number) => void): Handle;
  /** Begins a call that may wait, and returns its task. */
  begin(name: string, target: Handle | null, args: object, options: unknown): Outcome<Handle>;
  /** Makes a call that never waits. */
  query(name: string, target: Handle, args: object): Outcome;
  /**
   * Returns a task's next event. If there is none yet, `notifier` reports `token` when one comes.
   */
  poll(task: Handle, notifier: Handle, token: number): Outcome | Question | null;
  /** Blocks until a task's next event, for at most this long. */
  wait(task: Handle, milliseconds: number): Outcome | Question | null;
  /** Runs the `cagekit` command, and ends the process. */
  command(args: string[]): never;
  /** Names the package's files, which every sandbox sees as read-only. */
  declareInstallation(paths: string[]): void;
  cancel(task: Handle): void;
  /** Answers a question with what the callback returned. */
  answer(reply: Handle, value: unknown): void;
  /** Answers a question with the text of the error that the callback threw. */
  refuse(reply: Handle, cause: string): void;
}

export const native = loadAddon() as Addon;
native.declareInstallation(installedPaths());
