"""Times cagekit and a peer in turns."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

SCRIPT = ["/bin/sh", "-c", "true"]
ENV = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}

# With this argument it only checks that each side runs.
IS_CHECK = "--check" in sys.argv
ROUNDS, BLOCK_SECONDS = (1, 0.001) if IS_CHECK else (20, 0.15)

Block = Callable[[], list[float]]


def block_of(work: Callable[[], object]) -> Block:
    def block() -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + BLOCK_SECONDS
        while (began := time.perf_counter()) < end or not times:
            work()
            times.append(time.perf_counter() - began)
        return times

    return block


def compare(name: str, ours: Block, peer_name: str, peer: Block) -> None:
    rounds = [(ours(), peer()) for _ in range(ROUNDS)]
    sides = [[taken for pair in rounds for taken in pair[side]] for side in (0, 1)]
    a, b = (statistics.median(times) * 1e3 for times in sides)
    print(f"{name}: cagekit {a:.2f} ms, {peer_name} {b:.2f} ms, ratio {a / b:.3f}")
    if path := os.environ.get("CAGEKIT_BENCH_RESULTS"):
        with open(path, "a") as results:
            result = {"name": name, "ours": sides[0], "peer": peer_name, "theirs": sides[1]}
            print(json.dumps(result), file=results)


def spawn(argv: Sequence[str] = SCRIPT) -> None:
    subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env=ENV, check=True)
