// The result of `keepBusy`.

import type { NativeHandle } from "./handle.js";

/**
 * Keeps a sandbox from counting as idle, until it is released or garbage collected. `using`
 * releases it at the end of the block.
 */
export class Busy implements Disposable {
  readonly #handle: NativeHandle;

  /** @internal */
  constructor(handle: NativeHandle) {
    this.#handle = handle;
  }

  /** Lets the sandbox be idle again. Releasing twice is fine. */
  release(): void {
    this.#handle.query("busy.release");
  }

  [Symbol.dispose](): void {
    this.release();
  }
}
