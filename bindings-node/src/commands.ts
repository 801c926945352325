// Running commands.

import { Files } from "./files.js";
import type { Handle } from "./native.js";
import type { Command, RunOptions, SpawnOptions } from "./options.js";
import { Process } from "./process.js";
import { Remote } from "./handle.js";
import type { Output } from "./results.js";

/** The sandbox, as a tool of your own sees it. What it does here is checked and recorded too. */
export class ToolContext {
  readonly #remote: Remote;

  /** The workspace's path inside, where commands and relative paths start. */
  readonly workdir: string;
  readonly files: Files;

  /** @internal */
  constructor(remote: Remote) {
    this.#remote = remote;
    this.workdir = remote.query("workdir");
    this.files = new Files(remote);
  }

  /**
   * Runs a command to its end. A string goes to `/bin/sh`, and an array is an argument vector.
   * A failure, a timeout or a limit is a result, unless `check` is set.
   */
  run(cmd: Command, options?: RunOptions): Promise<Output> {
    return this.#remote.call("run", { cmd }, options);
  }

  /** Starts a command with no timeout. Its `signal` kills it, whenever that comes. */
  async spawn(cmd: Command, options?: SpawnOptions): Promise<Process> {
    const handle = await this.#remote.call<Handle>("spawn", { cmd }, options);
    const started = new Process(new Remote(handle));
    if (options?.signal?.aborted) started.kill();
    options?.signal?.addEventListener("abort", () => started.kill(), { once: true });
    return started;
  }
}
