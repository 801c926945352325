// Loads the addon, and declares it.

import { existsSync } from "node:fs";
import { join } from "node:path";

import { BackendUnavailable, type Failure } from "./errors.js";
import { installedParts } from "./installation.js";

declare const opaque: unique symbol;

/** A sandbox, a process, a pool, a task, a bell, or the way to answer a question. */
export interface Handle {
  readonly [opaque]: true;
}

export type Outcome<T = unknown> = { value: T } | { failure: Failure };

export interface Question {
  name: string;
  values: unknown[];
  reply: Handle;
}

interface Addon {
  bell(ring: (token: number) => void): Handle;
  begin(name: string, target: Handle | null, given: object, options: unknown): Outcome<Handle>;
  query(name: string, target: Handle, given: object): Outcome;
  poll(task: Handle, bell: Handle, token: number): Outcome | Question | null;
  wait(task: Handle, milliseconds: number): Outcome | Question | null;
  command(words: string[]): never;
  declareInstallation(parts: string[]): void;
  cancel(task: Handle): void;
  answer(reply: Handle, value: unknown): void;
  refuse(reply: Handle, cause: string): void;
}

function load(): Addon {
  const platform = `${process.platform}-${process.arch}`;
  const path = join(__dirname, `cagekit.${platform}.node`);
  if (!existsSync(path)) {
    const cure = "build it from source, with `npm run build` in bindings-node";
    throw new BackendUnavailable(`this package of cagekit has no addon for ${platform}; ${cure}`);
  }
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- an addon cannot be imported
  return require(path) as Addon;
}

export const native = load();
native.declareInstallation(installedParts());
