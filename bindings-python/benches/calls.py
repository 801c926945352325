"""Calls from Python beside `subprocess.run`, and starts from a large process and a small one."""

import asyncio
import mmap
import subprocess
import sys
import time

import cagekit
from timing import BLOCK_SECONDS, IS_CHECK, Block, block_of, compare, spawn

LARGE = 4 << 30


async def awaited_block(sandbox: cagekit.AsyncSandbox) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + BLOCK_SECONDS
    while (began := time.perf_counter()) < end or not times:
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
        call = block_of(lambda: sb.run("true", check=True))
        compare("A call from Python", call, "subprocess.run", peer)
    awaiting = asyncio.run(cagekit.AsyncSandbox.create())
    compare(
        "A call from asyncio", lambda: asyncio.run(awaited_block(awaiting)), "subprocess.run", peer
    )
    with holding(mmap.PAGESIZE if IS_CHECK else LARGE) as large, holding(mmap.PAGESIZE) as small:
        compare(
            "A start from 4 GiB of Python", starts_in(large), "a small process", starts_in(small)
        )


if sys.argv[1:2] == ["--hold"]:
    serve_starts(int(sys.argv[2]))
else:
    main()
