"""Starting, describing and closing a sandbox."""

import asyncio
import copy
import gc
from datetime import timedelta

import cagekit
import pytest
from cagekit import AsyncSandbox, Sandbox

PROTECTIONS = "filesystem network syscalls process_isolation memory cpus processes disk"


def test_a_with_block_closes_the_sandbox():
    with Sandbox(memory="512MiB", files={"main.py": "print(6 * 7)"}) as sb:
        assert sb.run(["python3", "main.py"]).stdout == "42\n"
        assert sb.is_closed is False
    assert sb.is_closed is True


@pytest.mark.parametrize("make", [AsyncSandbox, AsyncSandbox.create], ids=["class", "create"])
async def test_an_async_with_block_closes_the_sandbox(make):
    async with make(env={"ANSWER": "42"}) as sb:
        assert isinstance(sb, AsyncSandbox)
        assert (await sb.run("echo $ANSWER")).stdout == "42\n"
    assert sb.is_closed is True


async def test_create_can_be_awaited_or_made_a_task():
    first = await AsyncSandbox.create(id="first")
    second = await asyncio.create_task(AsyncSandbox.create(id="second"))
    assert (first.id, second.id) == ("first", "second")
    await first.close()
    await second.close()


async def test_a_sandbox_describes_itself(start):
    sb = await start(id="released-1", backend="auto")
    assert (sb.id, sb.backend, sb.workdir) == ("released-1", "landlock", "/workspace")
    for protection in PROTECTIONS.split():
        status = sb.enforcement[protection]
        assert isinstance(status, cagekit.Status)
        assert status.level in ("enforced", "approximate", "absent")
        assert isinstance(status.detail, str)
    assert sb.enforcement["filesystem"].level == "enforced"


async def test_a_deep_copy_is_the_same_sandbox(sb, done, shell):
    await done(copy.deepcopy(sb).files.write("note", "shared"))
    assert await shell(sb, "cat note") == "shared"


async def test_a_closed_sandbox_keeps_only_its_log(sb, done, shell):
    assert await shell(sb, "echo open") == "open\n"
    await done(sb.close())
    await done(sb.close())
    with pytest.raises(cagekit.SandboxClosed):
        await done(sb.run("echo open"))
    last = (await done(sb.audit_log()))[-1]
    assert (last["event"], last["reason"]) == ("closed", "requested")


@pytest.mark.parametrize("key", ["lifetime", "idle_timeout"])
async def test_a_sandbox_closes_itself(start, done, eventually, key):
    lasting = await start(**{key: timedelta(hours=1)})
    brief = await start(**{key: "50ms"})
    await eventually(lambda: brief.is_closed)
    await done(brief.close())
    assert (await done(brief.audit_log()))[-1]["reason"] == key
    assert not lasting.is_closed


async def test_a_sandbox_that_is_garbage_is_closed(eventually, tmp_path):
    log = tmp_path / "log.jsonl"
    assert Sandbox(audit=log).run("true").success
    gc.collect()
    await eventually(lambda: '"event":"closed"' in log.read_text())
