// The methods of `sandbox.processes`.

import type { Abortable, Command, Duration, Optional } from "./arguments.js";
import type { NativeHandle } from "./handle.js";
import type { Job, JobOutput } from "./results.js";

/** A sandbox's background processes, including those that a model started. Up to 64 are kept. */
export class Processes {
  readonly #handle: NativeHandle;

  /** @internal */
  constructor(handle: NativeHandle) {
    this.#handle = handle;
  }

  /** Starts a command with no input and no timeout, and keeps its output. */
  start(cmd: Command): Promise<Job> {
    return this.#handle.call("processes.start", { cmd });
  }

  /** Lists the background processes, oldest first. */
  list(): Promise<Job[]> {
    return this.#handle.call("processes.list");
  }

  /**
   * Returns what a process has printed since it was last read. If there is nothing yet, it waits
   * for up to `wait`.
   */
  read(
    id: number,
    options?: Abortable & Optional<{ wait: Duration; waitMs: number }>,
  ): Promise<JobOutput> {
    return this.#handle.call("processes.read", { id }, options);
  }

  /** Kills a process and everything that it started. */
  kill(id: number): Promise<Job> {
    return this.#handle.call("processes.kill", { id });
  }
}
