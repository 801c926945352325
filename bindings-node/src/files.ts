// The methods behind `sandbox.files`.

import type { Abortable, Content, Optional } from "./options.js";
import type { Remote } from "./handle.js";
import type { Bounded, FileInfo, Match } from "./results.js";

type With<T> = Abortable & Optional<T>;

/** A sandbox's files, as its user sees them. Relative paths start at the workspace. */
export class Files {
  readonly #remote: Remote;

  /** @internal */
  constructor(remote: Remote) {
    this.#remote = remote;
  }

  /** Reads a file, or a part of one, of up to 256 MiB. */
  read(path: string, options?: With<{ offset: number; length: number }>): Promise<Buffer> {
    return this.#remote.call("files.read", { path }, options);
  }

  /**
   * Reads a text file of up to 256 MiB. It is UTF-8, unless it has a byte-order mark or `encoding`
   * gives a WHATWG label, such as `shift_jis`.
   */
  readText(path: string, options?: With<{ encoding: string }>): Promise<string> {
    return this.#remote.call("files.read_text", { path }, options);
  }

  /** Writes a file, making its parent folders. If that fails, the old content stays. */
  async write(
    path: string,
    content: Content,
    options?: With<{ append: boolean; mode: number }>,
  ): Promise<void> {
    await this.#remote.call("files.write", { path, content }, options);
  }

  /** Lists up to 100,000 entries of a folder, following no link below it. */
  list(path = ".", options?: With<{ recursive: boolean }>): Promise<Bounded<FileInfo>> {
    return bounded(this.#remote.call("files.list", { path }, options));
  }

  /** Describes a file. */
  stat(path: string, options?: With<{ followLinks: boolean }>): Promise<FileInfo> {
    return this.#remote.call("files.stat", { path }, options);
  }

  /** Removes a file, a link or a folder, which must be empty unless `recursive` is set. */
  async remove(path: string, options?: With<{ recursive: boolean }>): Promise<void> {
    await this.#remote.call("files.remove", { path }, options);
  }

  /**
   * Replaces text that is in a file once, or everywhere. Gives how many places changed. Every other
   * byte stays. For a file that is not UTF-8, give `encoding` as for `readText`.
   */
  edit(
    path: string,
    old: string,
    replacement: string,
    options?: With<{ replaceAll: boolean; encoding: string }>,
  ): Promise<number> {
    return this.#remote.call("files.edit", { path, old, new: replacement }, options);
  }

  /** Finds the lines that match a regular expression. With an empty one, it finds files by name. */
  search(
    pattern: string,
    options?: With<{ path: string; glob: string; ignoreCase: boolean; maxMatches: number }>,
  ): Promise<Bounded<Match>> {
    return bounded(this.#remote.call("files.search", { pattern }, options));
  }

  /** Copies a file of the host's to `path`, or a folder's contents into it. */
  async upload(source: string, path: string, options?: Abortable): Promise<void> {
    await this.#remote.call("files.upload", { source, path }, options);
  }

  /**
   * Copies a file or a folder's contents to the host. Links stay links: do not trust them. Hidden and
   * guarded files, such as git's hooks, are left out, with a process warning if the host's copies differ.
   */
  async download(path: string, destination: string, options?: Abortable): Promise<void> {
    const warning: unknown = await this.#remote.call("files.download", { path, destination }, options);
    if (typeof warning === "string") process.emitWarning(warning, "CagekitWarning");
  }
}

async function bounded<T>(call: Promise<{ items: T[]; truncated: boolean }>): Promise<Bounded<T>> {
  const { items, truncated } = await call;
  return Object.defineProperty(items, "truncated", { value: truncated }) as Bounded<T>;
}
