// The store that keeps snapshots, which needs no sandbox.

import type { RawHandle } from "./addon.js";
import { NativeHandle } from "./handle.js";
import type { ServerOptions } from "./options.js";
import type { Snapshot } from "./results.js";

/** A folder of snapshots. With no folder, it is the store that sandboxes use by default. */
export class SnapshotStore {
  /** Only a store on a server has a native object. The calls of a local store name its folder. */
  #handle = new NativeHandle(null);

  constructor(readonly folder?: string) {}

  /**
   * Returns the token's snapshots on a server. That store's `folder` is the URL, and it cannot
   * import or reclaim.
   */
  static async connect(url: string, options?: ServerOptions): Promise<SnapshotStore> {
    const store = new SnapshotStore(url);
    const rawHandle = await store.#handle.call<RawHandle>("snapshots.connect", { url }, options);
    store.#handle = new NativeHandle(rawHandle);
    return store;
  }

  #call<T>(name: string, args: object = {}): Promise<T> {
    return this.#handle.call(name, { folder: this.folder, ...args });
  }

  /** Lists every snapshot, oldest first, including those that are `damaged`. */
  list(): Promise<Snapshot[]> {
    return this.#call("snapshots.list");
  }

  /** Returns the snapshot with this id. */
  get(id: string): Promise<Snapshot> {
    return this.#call("snapshots.get", { snapshot: id });
  }

  /** Reads all of a snapshot, and fails if any of it is damaged. */
  async verify(snapshot: Snapshot | string): Promise<void> {
    await this.#call("snapshots.verify", { snapshot });
  }

  /** Writes a snapshot as a tar file. */
  async exportTar(snapshot: Snapshot | string, tar: string): Promise<void> {
    await this.#call("snapshots.export", { snapshot, tar });
  }

  /** Makes a snapshot from a tar file. */
  importTar(tar: string): Promise<Snapshot> {
    return this.#call("snapshots.import", { tar });
  }

  /** Deletes a snapshot. Returns how many bytes that freed. */
  delete(snapshot: Snapshot | string): Promise<number> {
    return this.#call("snapshots.delete", { snapshot });
  }

  /** Removes the stored data that no snapshot uses. Returns how many bytes that freed. */
  reclaim(): Promise<number> {
    return this.#call("snapshots.reclaim");
  }
}
