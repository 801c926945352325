// Declares the addon and loads it, or says why this machine cannot. Its source is in ../native.

import { existsSync } from "node:fs";
import { join } from "node:path";

import { BackendUnavailable, type Failure } from "./errors.js";
import { installedPaths } from "./installation.js";

declare const opaque: unique symbol;

/** A reference to a Rust value, such as a sandbox, a process, a pool or a task. */
export interface RawHandle {
  readonly [opaque]: true;
}

/** The result of a call. */
export type Outcome<T = unknown> = { value: T } | { failure: Failure };

/** A task's request to run the callback `name` with `values`, and to send the answer to `reply`. */
export interface Question {
  name: string;
  values: unknown[];
  reply: RawHandle;
}

interface Addon {
  /** Makes the notifier that `poll` takes. `onReady` gets the token of a task that has an event. */
  createNotifier(onReady: (token: number) => void): RawHandle;
  /** Begins a call that may wait, and returns its task. */
  begin(name: string, target: RawHandle | null, args: object, options: unknown): Outcome<RawHandle>;
  /** Makes a call that never waits. */
  query(name: string, target: RawHandle, args: object): Outcome;
  /**
   * Returns a task's next event. If there is none yet, `notifier` reports `token` when one comes.
   */
  poll(task: RawHandle, notifier: RawHandle, token: number): Outcome | Question | null;
  /** Blocks until a task's next event, for at most this long. */
  wait(task: RawHandle, milliseconds: number): Outcome | Question | null;
  /** Runs the `cagekit` command, and ends the process. */
  command(args: string[]): never;
  /** Names the package's files, which every sandbox sees as read-only. */
  declareInstallation(paths: string[]): void;
  cancel(task: RawHandle): void;
  /** Answers a question with what the callback returned. */
  answer(reply: RawHandle, value: unknown): void;
  /** Answers a question with the text of the error that the callback threw. */
  refuse(reply: RawHandle, cause: string): void;
}

const BUILD_FROM_SOURCE = "build it from source, with `npm run build` in bindings-node";

export const addon = loadAddon();
addon.declareInstallation(installedPaths());

/** Returns the addon's exports. Throws `BackendUnavailable` if there is none that loads here. */
function loadAddon(): Addon {
  const platform = `${process.platform}-${process.arch}`;
  const path = join(__dirname, `cagekit.${platform}.node`);
  if (!existsSync(path)) {
    const cause = `this package of cagekit has no addon for ${platform}`;
    throw new BackendUnavailable(`${cause}; ${BUILD_FROM_SOURCE}`);
  }
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- an addon cannot be imported
    return require(path) as Addon;
  } catch (error) {
    const unavailable = new BackendUnavailable(explainLoadFailure(error));
    unavailable.cause = error;
    throw unavailable;
  }
}

/** The dynamic loader only names a missing file or symbol, which does not say what to do. */
function explainLoadFailure(error: unknown): string {
  const detail = error instanceof Error ? error.message : String(error);
  if (process.platform === "linux" && !usesGlibc()) {
    const cause = "cagekit's addon is built for glibc, and this Node uses musl, as on Alpine Linux";
    const cure = "run your program on a system with glibc, such as the `node:slim` image";
    return `${cause} (${detail}); ${cure}`;
  }
  const cure = `install the package again, or ${BUILD_FROM_SOURCE}`;
  return `cagekit's addon cannot be loaded (${detail}); ${cure}`;
}

function usesGlibc(): boolean {
  const report = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
  return report.header.glibcVersionRuntime !== undefined;
}
