// A process that `spawn` started.

import { constants } from "node:os";
import { Readable } from "node:stream";

import type { Abortable, Content } from "./arguments.js";
import type { NativeHandle } from "./handle.js";
import type { Exit } from "./results.js";

/** One of Node's readable streams, whose chunks are buffers. */
export type OutputStream = Omit<Readable, typeof Symbol.asyncIterator> & AsyncIterable<Buffer>;

function openOutput(handle: NativeHandle, name: "stdout" | "stderr"): OutputStream {
  const isStderr = name === "stderr";
  const pendingRead = new AbortController();
  return new Readable({
    // Do not read ahead: a pending read would keep Node alive for output that nobody wants.
    highWaterMark: 0,
    read() {
      handle.call<Buffer>("process.read", { isStderr }, { signal: pendingRead.signal }).then(
        (chunk) => this.push(chunk.length ? chunk : null),
        (error: Error) => this.destroy(error),
      );
    },
    destroy(error, done) {
      pendingRead.abort();
      handle.query("process.discard", { isStderr });
      done(error);
    },
  });
}

/**
 * A running process. It pauses if its output is not read, and `await using` kills it at the end.
 */
export class Process implements AsyncDisposable {
  readonly #handle: NativeHandle;
  #inputQueue: Promise<unknown> = Promise.resolve();

  /** The process's id inside the sandbox. */
  readonly pid: number;
  /** Standard output. On a terminal, all output is here. */
  readonly stdout: OutputStream;
  /** Standard error. */
  readonly stderr: OutputStream;

  /** @internal */
  constructor(handle: NativeHandle) {
    this.#handle = handle;
    this.pid = handle.query("process.pid");
    this.stdout = openOutput(handle, "stdout");
    this.stderr = openOutput(handle, "stderr");
  }

  /** Whether the process is known to have ended. */
  get hasExited(): boolean {
    return this.#handle.query("process.has_exited");
  }

  /** Writes to the process's standard input, after all earlier writes. */
  write(data: Content): Promise<void> {
    return this.#queueInput("process.write", { data });
  }

  /** Closes standard input, after all earlier writes. On a terminal, this types Ctrl-D. */
  closeStdin(): Promise<void> {
    return this.#queueInput("process.close_stdin", {});
  }

  /**
   * Makes a call on standard input once the earlier ones have ended, so that they stay in order.
   */
  async #queueInput(name: string, args: object): Promise<void> {
    const queued = this.#inputQueue.then(() => this.#handle.call(name, args));
    this.#inputQueue = queued.catch(() => undefined);
    await queued;
  }

  /** Sends a signal to the process's group. */
  signal(signal: NodeJS.Signals | number): void {
    const number = typeof signal === "string" ? constants.signals[signal] : undefined;
    this.#handle.query("process.signal", { signal: number ?? signal });
  }

  /** Kills the process and everything that it started. */
  kill(): void {
    this.#handle.query("process.kill");
  }

  /** Changes the size of the process's terminal, if it has one. */
  resize(columns: number, rows: number): void {
    this.#handle.query("process.resize", { columns, rows });
  }

  /** Waits for the process to end. Its output can still be read afterwards. */
  wait(options?: Abortable): Promise<Exit> {
    return this.#handle.call("process.wait", {}, options);
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.kill();
    return Promise.resolve();
  }
}
