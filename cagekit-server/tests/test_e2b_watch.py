"""Watching a folder, through E2B's Python SDK."""

import asyncio

import e2b
import pytest
from e2b import AsyncSandbox, Sandbox
from serving import TIMEOUT


@pytest.fixture
def sandbox(server, use_server):
    use_server(server)
    return Sandbox.create()


def new_events(watch):
    return [f"{event.type.value} {event.name}" for event in watch.get_new_events()]


def test_a_watch_reports_what_file_calls_and_commands_change(sandbox):
    sandbox.files.write("old", "text")
    watch = sandbox.files.watch_dir("/workspace")
    assert new_events(watch) == []
    sandbox.files.write("a", "text")
    assert new_events(watch) == ["create a", "write a"]
    for script, expected in (
        ("echo more >>a", ["write a"]),
        ("chmod 600 a", ["chmod a"]),
        ("mv a b", ["remove a", "create b", "write b"]),
        ("mkdir folder; touch folder/below", ["create folder"]),
        ("rm old", ["remove old"]),
    ):
        sandbox.commands.run(script)
        assert new_events(watch) == expected
    watch.stop()


def test_a_recursive_watch_describes_entries_and_sees_its_folder_go(sandbox):
    sandbox.files.make_dir("top")
    watch = sandbox.files.watch_dir("top", recursive=True, include_entry=True)
    sandbox.commands.run("mkdir top/a; touch top/a/f")
    paths = [event.entry.path for event in watch.get_new_events()]
    assert paths == ["/home/user/top/a", "/home/user/top/a/f"]
    sandbox.files.remove("top")
    assert new_events(watch) == ["remove a/f", "remove a"]


def test_only_a_folder_can_be_watched_and_only_64_times(sandbox):
    with pytest.raises(e2b.FileNotFoundException):
        sandbox.files.watch_dir("missing")
    sandbox.files.write("file", "")
    with pytest.raises(e2b.SandboxException, match="not a"):
        sandbox.files.watch_dir("file")

    watches = [sandbox.files.watch_dir(".") for _ in range(64)]
    with pytest.raises(e2b.SandboxException, match="stop one first"):
        sandbox.files.watch_dir(".")
    watches[0].stop()
    sandbox.files.watch_dir(".")


def test_a_streamed_watch_ends_with_its_sandbox(server, use_server):
    async def work():
        sandbox = await AsyncSandbox.create()
        seen = asyncio.Queue()
        await sandbox.files.watch_dir(".", on_event=seen.put_nowait, on_exit=seen.put_nowait)
        await sandbox.commands.run("touch f")
        assert (await seen.get()).name == "f"
        await sandbox.kill()
        assert isinstance(await seen.get(), e2b.TimeoutException)

    use_server(server)
    asyncio.run(asyncio.wait_for(work(), TIMEOUT))
