// Times cagekit and a peer in turns. With --check it only checks that each side runs.
import { execFile } from "node:child_process";
import { appendFileSync } from "node:fs";
import { promisify } from "node:util";

const [ROUNDS, BLOCK_MS] = process.argv.includes("--check") ? [1, 1] : [20, 150];
const env = { PATH: "/usr/bin:/bin", LANG: "C.UTF-8" };

/** @type {(script: string) => Promise<unknown>} */
export const spawn = (script) => promisify(execFile)("/bin/sh", ["-c", script], { env });

/** @typedef {() => Promise<unknown>} Work */

/** @type {(name: string, cagekit: Work, peer: string, other: Work) => Promise<void>} */
export const compare = async (name, cagekit, peer, other) => {
  /** @type {number[][]} */
  const times = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    for (const [side, work] of [cagekit, other].entries()) {
      const end = performance.now() + BLOCK_MS;
      do {
        const began = performance.now();
        await work();
        times[side].push((performance.now() - began) / 1000);
      } while (performance.now() < end);
    }
  }
  const [a, b] = times.map((all) => all.sort((x, y) => x - y)[all.length >> 1] * 1000);
  const ratio = (a / b).toFixed(3);
  console.log(`${name}: cagekit ${a.toFixed(2)} ms, ${peer} ${b.toFixed(2)} ms, ratio ${ratio}`);
  const results = process.env.CAGEKIT_BENCH_RESULTS;
  const [ours, theirs] = times;
  if (results) appendFileSync(results, `${JSON.stringify({ name, ours, peer, theirs })}\n`);
};
