"""Deadlines, idleness, audit pages, denials and checks of options, with both kinds of sandbox."""

import asyncio
from datetime import datetime, timedelta, timezone

import cagekit
import pytest
from cagekit import AsyncSandbox
from support import resolve


async def closing_reason(sb):
    """Waits until the sandbox has closed itself."""
    for _ in range(6000):
        last_record = (await resolve(sb.audit_log()))[-1]
        if last_record["event"] == "closed":
            return last_record["reason"]
        await asyncio.sleep(0.01)
    pytest.fail("the sandbox is still open")


async def test_close_after_sets_a_deadline_that_can_be_moved(sandbox_class):
    sb = await resolve(sandbox_class())
    assert sb.closes_at is None
    for delay, seconds in (timedelta(hours=1), 3600), ("2h", 7200), (600.5, 600.5):
        before = datetime.now(timezone.utc)
        await resolve(sb.close_after(delay))
        set_at = sb.closes_at - timedelta(seconds=seconds)
        assert before <= set_at <= datetime.now(timezone.utc)

    await resolve(sb.close_after("10ms"))
    assert await closing_reason(sb) == "deadline"
    assert sb.closes_at is None
    with pytest.raises(cagekit.SandboxClosed):
        await resolve(sb.close_after(1))


async def test_a_deadline_does_not_extend_the_lifetime(sandbox_class):
    sb = await resolve(sandbox_class(lifetime="1h"))
    end_of_life = sb.closes_at
    assert end_of_life > datetime.now(timezone.utc) + timedelta(minutes=50)
    await resolve(sb.close_after("2h"))
    assert sb.closes_at == end_of_life


async def test_a_wrong_delay_is_refused(sandbox_class):
    sb = await resolve(sandbox_class())
    with pytest.raises(TypeError, match="`delay`"):
        await resolve(sb.close_after(None))
    for delay in -1, "soon", "400d":
        with pytest.raises(cagekit.InvalidArgument):
            await resolve(sb.close_after(delay))
    assert sb.closes_at is None


async def test_keep_busy_holds_off_the_idle_timeout(sandbox_class):
    sb = await resolve(sandbox_class(idle_timeout=2))
    with sb.keep_busy() as busy:
        await asyncio.sleep(3)
        assert not sb.is_closed
    # `busy` is still referenced, so it was the end of the block that released it.
    assert await closing_reason(sb) == "idle_timeout"
    busy.release()
    with pytest.raises(RuntimeError, match="call keep_busy"), busy:
        pass


async def test_async_with_releases_only_its_own_hold():
    sb = await AsyncSandbox(idle_timeout=2)
    async with sb.keep_busy() as outer:
        inner = sb.keep_busy()
        inner.release()
        inner.release()
        await asyncio.sleep(3)
        assert not sb.is_closed
    assert await closing_reason(sb) == "idle_timeout"
    outer.release()


async def test_audit_pages_add_up_to_the_log(sandbox_class):
    sb = await resolve(sandbox_class())
    for _ in range(3):
        await resolve(sb.run("true"))
    await resolve(sb.close())

    pages = [await resolve(sb.audit_page(1, 3))]
    while pages[-1]:
        pages.append(await resolve(sb.audit_page(pages[-1][-1]["seq"] + 1, 3)))
    assert [len(page) for page in pages] == [3, 3, 2, 0]
    assert [record for page in pages for record in page] == await resolve(sb.audit_log())
    with pytest.raises(cagekit.InvalidArgument, match="`max_records`"):
        await resolve(sb.audit_page(1, -1))


async def test_a_watch_collects_the_denials_of_a_spawned_process(sandbox_class):
    sb = await resolve(sandbox_class())

    async def look_up(host):
        process = await resolve(sb.spawn(["getent", "hosts", host]))
        await resolve(process.wait())

    await look_up("before.test")
    watch = sb.watch_denials()
    await look_up("first.test")
    assert [denial.host for denial in watch] == ["first.test"]
    await look_up("second.test")
    (denial,) = watch.take()
    assert (type(denial), denial.host) == (cagekit.Denial, "second.test")
    assert list(watch) == []

    # An iteration that stops early leaves the rest in the watch.
    await look_up("third.test")
    await look_up("fourth.test")
    assert next(iter(watch)).host == "third.test"
    assert [denial.host for denial in watch.take()] == ["fourth.test"]


def test_a_forked_process_leaves_the_parents_timers_alone(program):
    printed = program("""
        import os, sys, time, cagekit
        sb = cagekit.Sandbox(idle_timeout=2, lifetime="1h")
        with sb.keep_busy():
            watch = sb.watch_denials()
            if (child := os.fork()) == 0:
                print(sb.closes_at)
                for call in sb.keep_busy, sb.watch_denials, watch.take, lambda: sb.close_after(0):
                    try:
                        call()
                    except cagekit.SandboxClosed:
                        print("refused")
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
            time.sleep(3)
            print(sb.is_closed)
    """)
    assert printed.split() == ["None", *["refused"] * 4, "False"]


async def test_options_are_checked_without_starting_anything(sandbox_class):
    records = []
    options = {
        "id": "checked",
        "memory": "256MiB",
        "network": "a.test",
        "secrets": {"KEY": {"value": "a-canary-value", "send_to": "a.test"}},
        "tools": ["file_read", "echo"],
        "custom_tools": [cagekit.Tool("echo", "Echoes.", {"type": "object"}, lambda *_: "")],
        "audit": records.append,
    }
    policy = await resolve(sandbox_class.check_options(**options))
    definitions = await resolve(sandbox_class.tool_definitions_for(**options))
    assert (policy["memory"], policy["processes"]) == ("256MiB", 512)
    assert "a-canary-value" not in str(policy)
    assert records == []

    sb = await resolve(sandbox_class(**options))
    assert (sb.resolved_policy, sb.tool_definitions()) == (policy, definitions)
    await resolve(sb.close())
    for wrong in {"memroy": "1GiB"}, {"tools": "no_such_tool"}:
        with pytest.raises(cagekit.ConfigError):
            await resolve(sandbox_class.check_options(**wrong))


async def test_a_tool_sees_the_resolved_policy(sandbox_class):
    tool = cagekit.Tool("whoami", "", {"type": "object"}, lambda _, sb: sb.resolved_policy["id"])
    sb = await resolve(sandbox_class(id="named", custom_tools=[tool]))
    assert (await resolve(sb.call_tool("whoami"))).text == "named"


async def test_listeners_can_get_the_exact_bytes(sandbox_class):
    sb = await resolve(sandbox_class())
    stdout, stderr = bytearray(), bytearray()
    script = r"printf '\377a'; printf '\376' >&2"
    await resolve(sb.run(script, on_stdout_bytes=stdout.extend, on_stderr_bytes=stderr.extend))
    assert (stdout, stderr) == (b"\xffa", b"\xfe")
    with pytest.raises(TypeError, match="keep one"):
        await resolve(sb.run("true", on_stdout=print, on_stdout_bytes=print))


async def test_folders_are_made_and_renamed(sandbox_class):
    sb = await resolve(sandbox_class())
    await resolve(sb.files.make_dir("a/b"))
    await resolve(sb.files.rename("a", "c/d"))
    assert (await resolve(sb.files.stat("c/d/b"))).kind == "directory"
    with pytest.raises(FileNotFoundError):
        await resolve(sb.files.rename("a", "e"))
    await resolve(sb.close())
