// Snapshots outside any sandbox.

import { Remote } from "./handle.js";
import type { Snapshot } from "./results.js";

/** A folder of snapshots. The default is the one that sandboxes use by default. */
export class SnapshotStore {
  constructor(readonly folder?: string) {}

  #call<T>(name: string, given: object = {}): Promise<T> {
    return new Remote(null).call(`snapshots.${name}`, { folder: this.folder, ...given });
  }

  /** Every snapshot, oldest first. That includes those that are `damaged`. */
  list(): Promise<Snapshot[]> {
    return this.#call("list");
  }

  /** The snapshot with this id. */
  get(id: string): Promise<Snapshot> {
    return this.#call("get", { snapshot: id });
  }

  /** Reads all of a snapshot, and fails if any of it is damaged. */
  async verify(snapshot: Snapshot | string): Promise<void> {
    await this.#call("verify", { snapshot });
  }

  /** Writes a snapshot as a tar file. */
  async exportTar(snapshot: Snapshot | string, tar: string): Promise<void> {
    await this.#call("export", { snapshot, tar });
  }

  /** Makes a snapshot of a tar file. */
  importTar(tar: string): Promise<Snapshot> {
    return this.#call("import", { tar });
  }

  /** Deletes a snapshot. Gives how many bytes that freed. */
  delete(snapshot: Snapshot | string): Promise<number> {
    return this.#call("delete", { snapshot });
  }

  /** Removes what no snapshot needs. Gives how many bytes that freed. */
  reclaim(): Promise<number> {
    return this.#call("reclaim");
  }
}
