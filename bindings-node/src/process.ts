// A process that runs on its own.

import { constants } from "node:os";
import { Readable } from "node:stream";

import type { Abortable, Content } from "./options.js";
import type { Remote } from "./handle.js";
import type { Exit } from "./results.js";

/** One of Node's readable streams, whose pieces are buffers. */
export type OutputStream = Omit<Readable, typeof Symbol.asyncIterator> & AsyncIterable<Buffer>;

function outputOf(remote: Remote, isStderr: boolean): OutputStream {
  const stop = new AbortController();
  return new Readable({
    // Reading ahead would keep the process alive for output that nobody wants.
    highWaterMark: 0,
    read() {
      remote.call<Buffer>("read", { isStderr }, { signal: stop.signal }).then(
        (piece) => this.push(piece.length ? piece : null),
        (error: Error) => this.destroy(error),
      );
    },
    destroy(error, done) {
      stop.abort();
      remote.query("discard", { isStderr });
      done(error);
    },
  });
}

/** A running process. It pauses if its output is not read. `await using` kills it at its end. */
export class Process implements AsyncDisposable {
  readonly #remote: Remote;
  #lastInput: Promise<unknown> = Promise.resolve();

  /** Its id inside the sandbox. */
  readonly pid: number;
  /** On a terminal, all that it prints is here. */
  readonly stdout: OutputStream;
  readonly stderr: OutputStream;

  /** @internal */
  constructor(remote: Remote) {
    this.#remote = remote;
    this.pid = remote.query("pid");
    this.stdout = outputOf(remote, false);
    this.stderr = outputOf(remote, true);
  }

  /** Whether it is known to have ended. */
  get hasExited(): boolean {
    return this.#remote.query("has_exited");
  }

  /** Writes to its standard input, after all earlier writes. */
  write(data: Content): Promise<void> {
    return this.#inTurn("write", { data });
  }

  /** Closes its standard input, after what was written. On a terminal, this types Ctrl-D. */
  closeStdin(): Promise<void> {
    return this.#inTurn("close_stdin", {});
  }

  async #inTurn(name: string, given: object): Promise<void> {
    const calling = this.#lastInput.then(() => this.#remote.call(name, given));
    this.#lastInput = calling.catch(() => undefined);
    await calling;
  }

  /** Sends a signal to its process group. */
  signal(signal: NodeJS.Signals | number): void {
    const named = typeof signal === "string" ? constants.signals[signal] : undefined;
    this.#remote.query("signal", { signal: named ?? signal });
  }

  /** Kills it and everything that it started. */
  kill(): void {
    this.#remote.query("kill");
  }

  /** Changes the size of its terminal, if it has one. */
  resize(columns: number, rows: number): void {
    this.#remote.query("resize", { columns, rows });
  }

  /** Waits for it to end. Its output can still be read afterwards. */
  wait(options?: Abortable): Promise<Exit> {
    return this.#remote.call("wait", {}, options);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return Promise.resolve(this.kill());
  }
}
