// Loads the native addon, or says why this machine cannot.

import { existsSync } from "node:fs";
import { join } from "node:path";

import { BackendUnavailable } from "./errors.js";

const BUILD_FROM_SOURCE = "build it from source, with `npm run build` in bindings-node";

/** Returns the addon's exports. Throws `BackendUnavailable` if there is none that loads here. */
export function loadAddon(): unknown {
  const platform = `${process.platform}-${process.arch}`;
  const path = join(__dirname, `cagekit.${platform}.node`);
  if (!existsSync(path)) {
    const cause = `this package of cagekit has no addon for ${platform}`;
    throw new BackendUnavailable(`${cause}; ${BUILD_FROM_SOURCE}`);
  }
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- an addon cannot be imported
    return require(path);
  } catch (error) {
    throw new BackendUnavailable(explainLoadFailure(error));
  }
}

/** The dynamic loader only names a missing file or symbol, which does not say what to do. */
function explainLoadFailure(error: unknown): string {
  const detail = error instanceof Error ? error.message : String(error);
  if (process.platform === "linux" && !usesGlibc()) {
    const cause = "cagekit's addon is built for glibc, and this Node uses musl, as on Alpine Linux";
    const cure = "run your program on a system with glibc, such as the `node:slim` image";
    return `${cause} (${detail}); ${cure}`;
  }
  const cure = `install the package again, or ${BUILD_FROM_SOURCE}`;
  return `cagekit's addon cannot be loaded (${detail}); ${cure}`;
}

function usesGlibc(): boolean {
  const report = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
  return report.header.glibcVersionRuntime !== undefined;
}
