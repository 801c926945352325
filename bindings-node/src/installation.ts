// Finds this package's own files, which every sandbox has read-only.

import { existsSync, lstatSync } from "node:fs";
import { basename, dirname, join } from "node:path";

/** The files and folders that the next start would run. A folder comes before what is in it. */
export function installedParts(): string[] {
  const parts: string[] = [];
  for (let folder = __dirname; folder !== dirname(folder); folder = dirname(folder)) {
    if (basename(folder) !== "node_modules") continue;
    const entry = join(folder, "cagekit");
    // pnpm leaves a link there, which not every backend can hold in place by itself.
    const isLink = lstatSync(entry, { throwIfNoEntry: false })?.isSymbolicLink();
    parts.push(isLink ? folder : entry);
    // npx starts the command from this folder, and looks for `node` there too.
    if (existsSync(join(folder, ".bin", "cagekit"))) parts.push(join(folder, ".bin"));
  }
  parts.push(__dirname, join(__dirname, "..", "package.json"));
  const script = process.argv[1];
  if (script !== undefined && basename(script) === "cagekit") parts.push(script);
  return parts;
}
