// A call from Node, beside `execFile`. With --check it only checks that each side runs.
import { execFile } from "node:child_process";
import { promisify } from "node:util";

import { Sandbox } from "cagekit";

const [ROUNDS, BLOCK_MS] = process.argv.includes("--check") ? [1, 1] : [20, 150];
const env = { PATH: "/usr/bin:/bin", LANG: "C.UTF-8" };

const sb = await Sandbox.create();
const sides = [
  () => sb.run("true", { check: true }),
  () => promisify(execFile)("/bin/sh", ["-c", "true"], { env }),
];
/** @type {number[][]} */
const times = [[], []];
for (let round = 0; round < ROUNDS; round++) {
  for (const [side, work] of sides.entries()) {
    for (const end = performance.now() + BLOCK_MS; performance.now() < end; ) {
      const began = performance.now();
      await work();
      times[side].push(performance.now() - began);
    }
  }
}
const [ours, peer] = times.map((all) => all.sort((a, b) => a - b)[all.length >> 1]);
const [a, b, ratio] = [ours, peer, ours / peer].map((figure) => figure.toFixed(2));
console.log(`Node call: cagekit ${a} ms, execFile ${b} ms, ratio ${ratio}`);
