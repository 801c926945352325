// Finds this package's own files, which every sandbox sees as read-only.

import { existsSync, lstatSync } from "node:fs";
import { basename, dirname, join } from "node:path";

/**
 * The files and folders that hold the code which cagekit's next start on the host would run. A
 * folder comes before what is in it.
 */
export function installedPaths(): string[] {
  const paths: string[] = [];
  for (let folder = __dirname; folder !== dirname(folder); folder = dirname(folder)) {
    if (basename(folder) !== "node_modules") continue;
    const entry = join(folder, "cagekit");
    // pnpm makes this entry a symlink. Not every backend can keep a single symlink from being
    // replaced, so the whole folder is made read-only instead.
    const isLink = lstatSync(entry, { throwIfNoEntry: false })?.isSymbolicLink();
    paths.push(isLink ? folder : entry);
    // npx starts the command from `.bin`, and looks for `node` there too.
    if (existsSync(join(folder, ".bin", "cagekit"))) paths.push(join(folder, ".bin"));
  }
  paths.push(__dirname, join(__dirname, "..", "package.json"));
  const script = process.argv[1];
  if (script !== undefined && basename(script) === "cagekit") paths.push(script);
  return paths;
}
