// Times cagekit and a peer in alternating blocks, so that both see the same load. With --check, a
// benchmark only checks that each side runs.
import { execFile } from "node:child_process";
import { appendFileSync } from "node:fs";
import { promisify } from "node:util";

const IS_CHECK = process.argv.includes("--check");
const ROUNDS = IS_CHECK ? 1 : 20;
const BLOCK_MS = IS_CHECK ? 1 : 150;
const env = { PATH: "/usr/bin:/bin", LANG: "C.UTF-8" };

/** @type {(script: string) => Promise<unknown>} */
export const spawn = (script) => promisify(execFile)("/bin/sh", ["-c", script], { env });

/** @type {(values: number[]) => number} */
const median = (values) => values.sort((x, y) => x - y)[Math.floor(values.length / 2)];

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
  const [ourMs, peerMs] = times.map((seconds) => median(seconds) * 1000);
  const ratio = (ourMs / peerMs).toFixed(3);
  console.log(`${name}: cagekit ${ourMs.toFixed(2)} ms, ${peer} ${peerMs.toFixed(2)} ms, ratio ${ratio}`);
  const results = process.env.CAGEKIT_BENCH_RESULTS;
  const [ours, theirs] = times;
  if (results) appendFileSync(results, `${JSON.stringify({ name, ours, peer, theirs })}\n`);
};
