// The methods behind `sandbox.processes`.

import type { Abortable, Command, Duration, Optional } from "./options.js";
import type { Remote } from "./handle.js";
import type { Job, JobOutput } from "./results.js";

/** A sandbox's background processes, a model's too. Up to 64 are kept. */
export class Processes {
  readonly #remote: Remote;

  /** @internal */
  constructor(remote: Remote) {
    this.#remote = remote;
  }

  /** Starts a command with no input and no timeout, and keeps its output. */
  start(cmd: Command): Promise<Job> {
    return this.#remote.call("processes.start", { cmd });
  }

  /** All of them, oldest first. */
  list(): Promise<Job[]> {
    return this.#remote.call("processes.list");
  }

  /** Takes what one has printed since it was last read. With nothing, it waits this long. */
  read(
    id: number,
    options?: Abortable & Optional<{ wait: Duration; waitMs: number }>,
  ): Promise<JobOutput> {
    return this.#remote.call("processes.read", { id }, options);
  }

  /** Kills one, and all that it started. */
  kill(id: number): Promise<Job> {
    return this.#remote.call("processes.kill", { id });
  }
}
