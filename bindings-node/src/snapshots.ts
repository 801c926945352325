// The store that keeps snapshots, which needs no sandbox.

import { NativeHandle } from "./handle.js";
import type { Snapshot } from "./results.js";

/** A folder of snapshots. With no folder, it is the store that sandboxes use by default. */
export class SnapshotStore {
  constructor(readonly folder?: string) {}

  #call<T>(name: string, args: object = {}): Promise<T> {
    return new NativeHandle(null).call(name, { folder: this.folder, ...args });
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
