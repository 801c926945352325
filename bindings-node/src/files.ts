// The methods of `sandbox.files`.

import type { Abortable, Content, Optional } from "./arguments.js";
import type { NativeHandle } from "./handle.js";
import type { Bounded, FileInfo, Match } from "./results.js";

type FileOptions<T> = Abortable & Optional<T>;

/** A sandbox's files, as the user inside sees them. Relative paths start at the workspace. */
export class Files {
  readonly #handle: NativeHandle;

  /** @internal */
  constructor(handle: NativeHandle) {
    this.#handle = handle;
  }

  /** Reads a file, or a part of one, of up to 256 MiB. */
  read(path: string, options?: FileOptions<{ offset: number; length: number }>): Promise<Buffer> {
    return this.#handle.call("files.read", { path }, options);
  }

  /**
   * Reads a text file of up to 256 MiB. The file is read as UTF-8, unless it has a byte-order mark,
   * or `encoding` names another encoding by its WHATWG label, such as `shift_jis`.
   */
  readText(path: string, options?: FileOptions<{ encoding: string }>): Promise<string> {
    return this.#handle.call("files.read_text", { path }, options);
  }

  /** Writes a file, making its parent folders. If that fails, the old content stays. */
  async write(
    path: string,
    content: Content,
    options?: FileOptions<{ append: boolean; mode: number }>,
  ): Promise<void> {
    await this.#handle.call("files.write", { path, content }, options);
  }

  /** Lists up to 100,000 entries of a folder, and follows no symlink below it. */
  list(path = ".", options?: FileOptions<{ recursive: boolean }>): Promise<Bounded<FileInfo>> {
    return toBounded(this.#handle.call("files.list", { path }, options));
  }

  /** Describes a file. */
  stat(path: string, options?: FileOptions<{ followLinks: boolean }>): Promise<FileInfo> {
    return this.#handle.call("files.stat", { path }, options);
  }

  /** Removes a file, a symlink or an empty folder. With `recursive`, it removes any folder. */
  async remove(path: string, options?: FileOptions<{ recursive: boolean }>): Promise<void> {
    await this.#handle.call("files.remove", { path }, options);
  }

  /**
   * Gives a file, a symlink or a folder another path, making its parent folders. A file or an empty
   * folder at `newPath` is replaced. A move between two mounts, such as `/tmp` and the workspace,
   * fails with `EXDEV`.
   */
  async rename(path: string, newPath: string, options?: Abortable): Promise<void> {
    await this.#handle.call("files.rename", { path, newPath }, options);
  }

  /** Makes a folder, and any missing folders above it. A folder that exists is fine. */
  async makeDir(path: string, options?: Abortable): Promise<void> {
    await this.#handle.call("files.make_dir", { path }, options);
  }

  /**
   * Replaces `old` in a file, and returns how many places changed. `old` must occur exactly once,
   * unless `replaceAll` is set. Every other byte stays as it is. For a file that is not UTF-8, give
   * `encoding` as for `readText`.
   */
  edit(
    path: string,
    old: string,
    replacement: string,
    options?: FileOptions<{ replaceAll: boolean; encoding: string }>,
  ): Promise<number> {
    return this.#handle.call("files.edit", { path, old, new: replacement }, options);
  }

  /**
   * Finds the lines that match a regular expression. With an empty pattern, finds files by name.
   */
  search(
    pattern: string,
    options?: FileOptions<{ path: string; glob: string; ignoreCase: boolean; maxMatches: number }>,
  ): Promise<Bounded<Match>> {
    return toBounded(this.#handle.call("files.search", { pattern }, options));
  }

  /** Copies a host file to `path`, or a host folder's contents into `path`. */
  async upload(source: string, path: string, options?: Abortable): Promise<void> {
    await this.#handle.call("files.upload", { source, path }, options);
  }

  /**
   * Copies a file or a folder's contents to the host. Symlinks are copied as they are and may point
   * anywhere, so do not trust them. Hidden and guarded files, such as git's hooks, are left out,
   * with a process warning if the host's copies differ.
   */
  async download(path: string, destination: string, options?: Abortable): Promise<void> {
    const args = { path, destination };
    const warning: unknown = await this.#handle.call("files.download", args, options);
    if (typeof warning === "string") process.emitWarning(warning, "CagekitWarning");
  }
}

/** Attaches `truncated` to the array, as a property that is not enumerable. */
async function toBounded<T>(
  call: Promise<{ items: T[]; truncated: boolean }>,
): Promise<Bounded<T>> {
  const { items, truncated } = await call;
  return Object.defineProperty(items, "truncated", { value: truncated }) as Bounded<T>;
}
