"""Pools of started sandboxes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import cagekit
import pytest
from cagekit import AsyncPool, Pool


def test_a_pool_hands_out_fresh_sandboxes_up_to_its_limit():
    with ThreadPoolExecutor() as threads, Pool(1, 1, files={"note": "fresh"}) as pool:
        with pool.acquire() as first:
            waiting = threads.submit(pool.acquire)
            first.run("echo used > note; sleep 0.1", check=True)
            assert not waiting.done()
        with waiting.result() as second:
            assert isinstance(second, cagekit.Sandbox)
            assert second.files.read_text("note") == "fresh"
    with pytest.raises(cagekit.SandboxClosed):
        pool.acquire()


async def test_an_async_pool_hands_out_fresh_sandboxes_up_to_its_limit():
    async with AsyncPool(1, 1, files={"note": "fresh"}) as pool:
        async with pool.acquire() as first:
            waiting = asyncio.create_task(pool.acquire())
            await first.run("echo used > note; sleep 0.1", check=True)
            assert not waiting.done()
        async with await waiting as second:
            assert isinstance(second, cagekit.AsyncSandbox)
            assert await second.files.read_text("note") == "fresh"
    with pytest.raises(cagekit.SandboxClosed):
        await pool.acquire()


async def test_an_acquired_sandbox_outlives_its_pool(is_async, done, shell):
    pool_class = AsyncPool if is_async else Pool
    pool = await done(pool_class(size=1, max_concurrent=2, env={"ANSWER": "42"}))
    sb = await done(pool.acquire())
    await done(pool.close())
    with pytest.raises(cagekit.SandboxClosed):
        await done(pool.acquire())
    assert await shell(sb, "echo $ANSWER") == "42\n"
    await done(sb.close())
