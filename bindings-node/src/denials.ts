// The result of `watchDenials`.

import type { NativeHandle } from "./handle.js";
import type { Denial } from "./results.js";

/** Collects what the network policy refuses. Iterating removes each denial as it is yielded. */
export class DenialWatch implements Iterable<Denial> {
  readonly #handle: NativeHandle;
  /** What an iteration has taken from the native watch, and has not yielded yet. */
  #unread: Denial[] = [];

  /** @internal */
  constructor(handle: NativeHandle) {
    this.#handle = handle;
  }

  /**
   * Removes and returns the denials collected so far. It never waits. Between two reads, the watch
   * keeps 32 distinct denials, and drops the rest.
   */
  take(): Denial[] {
    const collected: Denial[] = this.#handle.query("denials.take");
    return [...this.#unread.splice(0), ...collected];
  }

  *[Symbol.iterator](): Iterator<Denial> {
    this.#unread = this.take();
    while (this.#unread.length > 0) {
      yield this.#unread.shift() as Denial;
    }
  }
}
