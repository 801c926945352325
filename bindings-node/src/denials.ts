// The result of `watchDenials`.

import type { NativeHandle } from "./handle.js";
import type { Denial } from "./results.js";

/** Collects what the network policy refuses. Iterating over it is the same as over `take()`. */
export class DenialWatch implements Iterable<Denial> {
  readonly #handle: NativeHandle;

  /** @internal */
  constructor(handle: NativeHandle) {
    this.#handle = handle;
  }

  /** Removes and returns the distinct denials collected so far, up to 32. It never waits. */
  take(): Denial[] {
    return this.#handle.query("denials.take");
  }

  [Symbol.iterator](): Iterator<Denial> {
    return this.take().values();
  }
}
