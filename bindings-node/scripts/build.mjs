// Builds dist/: the addon for this machine, and the JavaScript with its types.
// CAGEKIT_CARGO_PROFILE chooses another cargo profile, such as `dev`. CAGEKIT_ADDON is the path of an
// addon that is built already, to use instead of running cargo.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

/** @type {(program: string, args: string[], stdout?: "inherit" | "pipe") => string} */
const run = (program, args, stdout = "inherit") =>
  execFileSync(program, args, {
    encoding: "utf8",
    maxBuffer: 1 << 28,
    stdio: ["ignore", stdout, "inherit"],
  });

/** @returns {string} the library's path */
function buildAddon() {
  const profile = process.env.CAGEKIT_CARGO_PROFILE ?? "release";
  const options = ["--locked", "--profile", profile, "--message-format=json-render-diagnostics"];
  const messages = run("cargo", ["build", ...options], "pipe").trim().split("\n");
  const artifacts = messages.map((line) => JSON.parse(line));
  return artifacts.findLast(({ target }) => target?.name === "cagekit_node").filenames[0];
}

// Everything is compiled to CommonJS. The adapters are also compiled to ES modules, so that each one
// loads the same copy of its framework as the user's program does. The rest has only one build, so
// that `import` and `require` give the same classes.
function buildScripts() {
  fs.cpSync("src", "build", { recursive: true });
  for (const name of ["ai", "langchain"]) fs.copyFileSync(`src/${name}.ts`, `build/${name}.mts`);
  const settings = { extends: "../tsconfig.json", include: ["."] };
  fs.writeFileSync("build/tsconfig.json", JSON.stringify(settings));
  const tsc = createRequire(import.meta.url).resolve("typescript/bin/tsc");
  run(process.execPath, [tsc, "--project", "build", "--outDir", "dist"]);
  fs.rmSync("build", { recursive: true });
}

const addon = process.env.CAGEKIT_ADDON ?? buildAddon();
for (const folder of ["build", "dist"]) fs.rmSync(folder, { recursive: true, force: true });
buildScripts();
fs.copyFileSync(addon, `dist/cagekit.${process.platform}-${process.arch}.node`);
for (const name of ["LICENSE-APACHE", "LICENSE-MIT"]) fs.copyFileSync(`../${name}`, `dist/${name}`);
