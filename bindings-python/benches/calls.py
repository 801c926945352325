"""Times calls against `subprocess.run`, and starts from a large process against a small one."""

import asyncio
import mmap
import subprocess
import sys
import time

import cagekit
from timing import BLOCK_SECONDS, IS_CHECK, Block, compare, spawn, timed_block

LARGE_PROCESS_BYTES = 4 << 30


async def awaited_block(sandbox: cagekit.AsyncSandbox) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + BLOCK_SECONDS
    while (began := time.perf_counter()) < end or not times:
        await sandbox.run("true", check=True)
        times.append(time.perf_counter() - began)
    return times


def serve_starts(size: int) -> None:
    """Holds `size` bytes of memory, and times a block of starts for each line of its input."""
    held = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    for offset in range(0, size, mmap.PAGESIZE):
        held[offset] = 1
    for _ in sys.stdin:
        print(*timed_block(lambda: cagekit.Sandbox().close())(), flush=True)


def starts_timed_by(server: "subprocess.Popen[str]") -> Block:
    def block() -> list[float]:
        print(file=server.stdin, flush=True)
        return [float(seconds) for seconds in next(iter(server.stdout or ())).split()]

    return block


def process_holding(size: int) -> "subprocess.Popen[str]":
    command = [sys.executable, __file__, "--hold", str(size), *sys.argv[1:]]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def main() -> None:
    peer = timed_block(spawn)
    with cagekit.Sandbox() as sb:
        call = timed_block(lambda: sb.run("true", check=True))
        compare("A call from Python", call, "subprocess.run", peer)
    awaiting = asyncio.run(cagekit.AsyncSandbox.create())
    compare(
        "A call from asyncio", lambda: asyncio.run(awaited_block(awaiting)), "subprocess.run", peer
    )
    with (
        process_holding(mmap.PAGESIZE if IS_CHECK else LARGE_PROCESS_BYTES) as large,
        process_holding(mmap.PAGESIZE) as small,
    ):
        compare(
            "A start from 4 GiB of Python",
            starts_timed_by(large),
            "a small process",
            starts_timed_by(small),
        )


if sys.argv[1:2] == ["--hold"]:
    serve_starts(int(sys.argv[2]))
else:
    main()
