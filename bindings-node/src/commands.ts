// The methods that a sandbox shares with a custom tool's context.

import type { Command, RunOptions, SpawnOptions } from "./arguments.js";
import { Files } from "./files.js";
import { NativeHandle } from "./handle.js";
import type { RawHandle } from "./addon.js";
import { Process } from "./process.js";
import type { Json, Output } from "./results.js";

/** The sandbox, as a tool of your own sees it. The tool's calls are checked and recorded too. */
export class ToolContext {
  readonly #handle: NativeHandle;

  /** The workspace's path inside the sandbox, where commands and relative paths start. */
  readonly workdir: string;
  /** The sandbox's files. */
  readonly files: Files;

  /** @internal */
  constructor(handle: NativeHandle) {
    this.#handle = handle;
    this.workdir = handle.query("workdir");
    this.files = new Files(handle);
  }

  /**
   * The policy with its profile and limits filled in, and its keys spelt as in a policy file. It holds
   * no secret, so it is safe to log.
   *
   * `env` has only names, `files` only sizes, and `build_script` is a hash, so the result cannot be
   * used as a policy file.
   */
  get resolvedPolicy(): Record<string, Json> {
    return this.#handle.query("resolved_policy");
  }

  /**
   * Runs a command to its end. A string goes to `/bin/sh`, and an array is an argument vector.
   * A command that fails, times out or meets a limit still gives a result, unless `check` is set.
   */
  run(cmd: Command, options?: RunOptions): Promise<Output> {
    return this.#handle.call("run", { cmd }, options);
  }

  /** Starts a command with no timeout. Aborting `signal` kills the process, even much later. */
  async spawn(cmd: Command, options?: SpawnOptions): Promise<Process> {
    const rawHandle = await this.#handle.call<RawHandle>("spawn", { cmd }, options);
    const started = new Process(new NativeHandle(rawHandle));
    if (options?.signal?.aborted) started.kill();
    options?.signal?.addEventListener("abort", () => started.kill(), { once: true });
    return started;
  }
}
