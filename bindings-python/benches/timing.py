"""Times cagekit and a peer in alternating blocks, so that both see the same load."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

SCRIPT = ["/bin/sh", "-c", "true"]
ENV = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}

# With --check, a benchmark only checks that each side runs.
IS_CHECK = "--check" in sys.argv
ROUNDS = 1 if IS_CHECK else 20
BLOCK_SECONDS = 0.001 if IS_CHECK else 0.15

Block = Callable[[], list[float]]
"""Repeats some work for `BLOCK_SECONDS`, and returns the seconds that each repeat took."""


def timed_block(work: Callable[[], object]) -> Block:
    def block() -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + BLOCK_SECONDS
        while (began := time.perf_counter()) < end or not times:
            work()
            times.append(time.perf_counter() - began)
        return times

    return block


def compare(name: str, ours: Block, peer_name: str, peer: Block) -> None:
    our_times: list[float] = []
    peer_times: list[float] = []
    for _ in range(ROUNDS):
        our_times += ours()
        peer_times += peer()

    our_ms = statistics.median(our_times) * 1e3
    peer_ms = statistics.median(peer_times) * 1e3
    ratio = our_ms / peer_ms
    print(f"{name}: cagekit {our_ms:.2f} ms, {peer_name} {peer_ms:.2f} ms, ratio {ratio:.3f}")
    record({"name": name, "ours": our_times, "peer": peer_name, "theirs": peer_times})


def record_amount(name: str, amount: float) -> None:
    print(f"{name}: {amount:.2f}")
    record({"name": name, "amount": amount})


def record(result: dict[str, object]) -> None:
    if path := os.environ.get("CAGEKIT_BENCH_RESULTS"):
        with open(path, "a") as results:
            print(json.dumps(result), file=results)


def spawn(argv: Sequence[str] = SCRIPT) -> None:
    subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env=ENV, check=True)
