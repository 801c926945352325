// The result of `keepBusy`.

import type { NativeHandle } from "./handle.js";

/**
 * Keeps a sandbox from counting as idle, until it is released or garbage collected. `using`
 * releases it at the end of the block.
 */
export class Busy implements Disposable {
  readonly #native: NativeHandle;

  /** @internal */
  constructor(native: NativeHandle) {
    this.#native = native;
  }

  /** Lets the sandbox be idle again. Releasing twice is fine. */
  release(): void {
    this.#native.query("busy.release");
  }

  [Symbol.dispose](): void {
    this.release();
  }
}
