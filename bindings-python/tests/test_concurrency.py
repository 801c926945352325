"""Threads, tasks, signals, forks and the interpreter's exit."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import cagekit
import pytest
from cagekit import AsyncPool, AsyncSandbox


def test_threads_run_while_another_waits(sb):
    sb.run("mkfifo pipe")
    with ThreadPoolExecutor(32) as threads:
        waiting = threads.submit(sb.run, "cat pipe")
        outputs = threads.map(lambda n: sb.run(["echo", str(n)]).stdout, range(300))
        assert list(outputs) == [f"{n}\n" for n in range(300)]
        sb.run("echo through > pipe")
        assert waiting.result().stdout == "through\n"


async def test_many_tasks_share_a_loop():
    async with AsyncSandbox() as sb:
        outputs = await asyncio.gather(*(sb.run(["echo", str(n)]) for n in range(300)))
    assert [output.stdout for output in outputs] == [f"{n}\n" for n in range(300)]


async def test_cancelling_a_task_ends_its_command():
    async with AsyncSandbox() as sb:
        started = asyncio.Event()
        call = sb.run("setsid sleep 100 & echo; sleep 100", on_stdout=lambda _: started.set())
        task = asyncio.create_task(call)
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        wait_for_sleepers = "while grep -qx sleep /proc/[0-9]*/comm; do :; done"
        assert (await sb.run(wait_for_sleepers, timeout=60)).success


async def test_a_read_that_is_cancelled_loses_nothing():
    async with AsyncSandbox() as sb, await sb.spawn("cat") as cat:
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(cat.stdout.read(10), 0.05)
        await cat.write(b"one\ntwo")
        await cat.close_stdin()
        assert [line async for line in cat.stdout] == [b"one\n", b"two"]


async def test_a_sandbox_or_a_pool_can_be_awaited_or_entered():
    with pytest.raises(cagekit.SandboxClosed, match="not started"):
        await AsyncSandbox().run("true")
    async with AsyncPool(1, max_concurrent=1) as pool:
        async with pool.acquire() as first, first.fork() as fork:
            second = asyncio.create_task(pool.acquire())
            await fork.run("sleep 0.2")
            assert not second.done()
        assert (first.is_closed, fork.is_closed, (await second).is_closed) == (True, True, False)
    assert (await (await AsyncSandbox.create()).run("true")).success


def test_ctrl_c_ends_the_command_and_not_the_sandbox(program):
    assert (
        program("""
        import os, signal, threading, cagekit
        sb = cagekit.Sandbox()
        interrupt = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
        try:
            sb.run("echo; sleep 1000", on_stdout=lambda _: interrupt.start(), timeout=1000)
        except KeyboardInterrupt:
            print(sb.run("while grep -qx sleep /proc/[0-9]*/comm; do :; done", timeout=60).success)
    """)
        == "True\n"
    )


def test_ctrl_c_ends_an_async_callback_of_a_blocking_call_on_a_loop(program):
    assert "ended" in program("""
        import asyncio, os, signal, cagekit

        async def approve(_):
            await asyncio.sleep(0.2)
            os.kill(os.getpid(), signal.SIGINT)
            await asyncio.sleep(1000)

        async def cell():
            try:
                cagekit.Sandbox(approve=approve).run("true")
            except KeyboardInterrupt:
                print("ended")

        # As in a notebook, where the loop leaves the signal alone.
        loop = asyncio.new_event_loop()
        loop.set_debug(False)
        loop.run_until_complete(cell())
        loop.close()
    """)


def test_a_forked_process_has_its_own_sandboxes(program):
    assert (
        program("""
        import multiprocessing, os, sys, threading, cagekit
        sb = cagekit.Sandbox()
        stop = threading.Event()
        process = sb.spawn("cat")

        def churn():
            while not stop.is_set():
                cagekit.Sandbox().close()

        def work(number):
            try:
                sb.run("true")
            except cagekit.SandboxClosed as error:
                assert "forked" in str(error) and sb.is_closed
                with sb, process, cagekit.Sandbox() as own:
                    return int(own.run(["echo", str(number)]).stdout)

        # This child exits the ordinary way, with every destructor and exit handler.
        if (child := os.fork()) == 0:
            sys.exit(work(0))
        assert os.waitpid(child, 0)[1] == 0
        threading.Thread(target=churn).start()
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            assert pool.map(work, range(40), 1) == list(range(40))
        stop.set()
        process.write("alive\\n")
        print(process.stdout.readline().decode(), end="")
    """)
        == "alive\n"
    )


def test_the_interpreter_exits_with_sandboxes_open(program, tmp_path):
    assert (
        program("""
        import asyncio, threading, cagekit

        def print_closing(record):
            if record["event"] == "closed":
                print("closed")

        def busy(sandbox):
            try:
                sandbox.run("yes", on_stdout=len, max_output=1000)
            except cagekit.SandboxClosed:
                pass

        logged = cagekit.Sandbox(audit="audit.jsonl")
        with_callback = cagekit.Sandbox(audit=print_closing)
        pool = cagekit.Pool(2)
        process = with_callback.spawn("sleep 1000")
        for sandbox in logged, with_callback:
            threading.Thread(target=busy, args=[sandbox], daemon=True).start()

        async def leave_open():
            return await cagekit.AsyncSandbox(audit=lambda _: None)

        left = asyncio.run(leave_open())
    """)
        == "closed\n"
    )
    events = [
        json.loads(line)["event"] for line in (tmp_path / "audit.jsonl").read_text().splitlines()
    ]
    assert "closed" in events
