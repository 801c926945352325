"""Calls from Python beside `subprocess.run`, and starts from a large process and a small one."""

import asyncio
import mmap
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import cagekit

SCRIPT = ["/bin/sh", "-c", "true"]
ENV = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
LARGE = 4 << 30

# With this argument it only checks that each side runs.
IS_CHECK = "--check" in sys.argv
ROUNDS, BLOCK_SECONDS = (1, 0.001) if IS_CHECK else (20, 0.15)

Block = Callable[[], list[float]]


def block_of(work: Callable[[], object]) -> Block:
    def block() -> list[float]:
        times, end = [], time.perf_counter() + BLOCK_SECONDS
        while (began := time.perf_counter()) < end:
            work()
            times.append(time.perf_counter() - began)
        return times

    return block


def compare(name: str, ours: Block, peer_name: str, peer: Block) -> None:
    rounds = [(ours(), peer()) for _ in range(ROUNDS)]
    a, b = (statistics.median(t for pair in rounds for t in pair[side]) * 1e3 for side in (0, 1))
    print(f"{name}: cagekit {a:.2f} ms, {peer_name} {b:.2f} ms, ratio {a / b:.2f}")


def spawn() -> None:
    subprocess.run(SCRIPT, stdin=subprocess.DEVNULL, capture_output=True, env=ENV, check=True)


async def awaited_block(sandbox: cagekit.AsyncSandbox) -> list[float]:
    times, end = [], time.perf_counter() + BLOCK_SECONDS
    while (began := time.perf_counter()) < end:
        await sandbox.run("true", check=True)
        times.append(time.perf_counter() - began)
    return times


def serve_starts(size: int) -> None:
    """Holds that much memory, and times a block of starts for each line of its input."""
    held = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    for offset in range(0, size, mmap.PAGESIZE):
        held[offset] = 1
    for _ in sys.stdin:
        print(*block_of(lambda: cagekit.Sandbox().close())(), flush=True)


def starts_in(server: "subprocess.Popen[str]") -> Block:
    def block() -> list[float]:
        print(file=server.stdin, flush=True)
        return [float(taken) for taken in next(iter(server.stdout or ())).split()]

    return block


def holding(size: int) -> "subprocess.Popen[str]":
    command = [sys.executable, __file__, "--hold", str(size), *sys.argv[1:]]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def main() -> None:
    peer = block_of(spawn)
    with cagekit.Sandbox() as sb:
        compare("Python call", block_of(lambda: sb.run("true", check=True)), "subprocess", peer)
    awaiting = asyncio.run(cagekit.AsyncSandbox.create())
    compare("asyncio call", lambda: asyncio.run(awaited_block(awaiting)), "subprocess", peer)
    with holding(mmap.PAGESIZE if IS_CHECK else LARGE) as large, holding(mmap.PAGESIZE) as small:
        compare("start, holding 4 GiB", starts_in(large), "a small process", starts_in(small))


if sys.argv[1:2] == ["--hold"]:
    serve_starts(int(sys.argv[2]))
else:
    main()
