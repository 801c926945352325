"""E2B's own Python SDK, with nothing set but its three variables."""

import asyncio
import io
import os
import random
import time
from datetime import UTC, datetime, timedelta, timezone

import e2b
import pytest
from e2b import AsyncSandbox, FileType, PtySize, Sandbox, SandboxQuery
from serving import TOKEN, eventually, greeter, is_running, marker


@pytest.fixture
def point_at(monkeypatch):
    def point_at(server):
        for name in list(os.environ):
            if name.startswith("E2B_") or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("E2B_API_URL", server.url)
        monkeypatch.setenv("E2B_SANDBOX_URL", server.url)
        monkeypatch.setenv("E2B_API_KEY", TOKEN)

    return point_at


@pytest.fixture
def sandbox(server, point_at):
    point_at(server)
    return Sandbox.create()


def listed(**options):
    pages, ids = Sandbox.list(**options), []
    while pages.has_next:
        ids += [info.sandbox_id for info in pages.next_items()]
    return ids


def test_create_list_connect_and_kill(sandbox, api):
    since, tags = datetime.now(UTC), {"job": "a b&c=%41+é"}
    tagged, last = Sandbox.create(metadata=tags, envs={"A": "b"}), Sandbox.create()
    ids = [it.sandbox_id for it in (last, tagged, sandbox)]
    assert listed() == listed(limit=2) == listed(order="asc", limit=1)[::-1] == ids
    assert listed(query=SandboxQuery(metadata=tags)) == [tagged.sandbox_id]
    assert listed(query=SandboxQuery(started_after=since)) == ids[:2]
    assert listed(query=SandboxQuery(state=[e2b.SandboxState.PAUSED])) == []
    for hours in -7, 5.5:
        there = since.astimezone(timezone(timedelta(hours=hours))).isoformat()
        assert len(api.get("/v2/sandboxes", params={"startedAfter": there}).json()) == 2
    assert tagged.get_info().metadata == tags
    assert api.ids() == ids[::-1]

    again = Sandbox.connect(tagged.sandbox_id)
    assert again.is_running()
    assert again.commands.run("echo $A").stdout == "b\n"
    assert tagged.kill()
    assert not tagged.kill()
    assert not again.is_running()
    with pytest.raises(e2b.SandboxNotFoundException):
        Sandbox.connect(tagged.sandbox_id)
    for call in (again.commands.run, again.files.read, again.files.list):
        with pytest.raises(e2b.TimeoutException, match="was not found"):
            call("f")
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create(api_key="wrong")


def test_a_timeout_really_expires_and_can_be_changed(sandbox):
    short, extended, job = Sandbox.create(timeout=2), Sandbox.create(timeout=2), marker()
    extended.set_timeout(1000)
    extended.connect(timeout=1)
    left = extended.get_info().end_at - datetime.now(UTC)
    assert timedelta(seconds=900) < left <= timedelta(seconds=1000)

    running = sandbox.commands.run(f"sleep {job}", background=True)
    eventually(lambda: is_running(job))
    sandbox.set_timeout(3)
    with pytest.raises(e2b.TimeoutException):
        running.wait()
    eventually(lambda: not is_running(job))
    assert listed() == [extended.sandbox_id]
    assert not short.is_running()


def test_templates_are_profiles_and_options_only_narrow(serve, point_at):
    with greeter() as first, greeter() as second:
        policy = f"[profiles.web]\nnetwork = ['{first}', '{second}']\nlifetime = '1h'"
        point_at(serve(policy=policy))

        def reached(*template, **options):
            fetch = f"for at in {first} {second}; do curl -sf $at || printf no; done"
            return Sandbox.create(*template, **options).commands.run(fetch).stdout

        assert reached("web") == "hellohello"
        assert reached() == reached(allow_internet_access=True) == "nono"
        assert reached("web", allow_internet_access=False) == "nono"
        assert reached("web", network={"deny_out": [first]}) == "nohello"
        assert (
            reached("web", network={"deny_out": ["0.0.0.0/0"], "allow_out": [first]}) == "hellono"
        )
    info = Sandbox.create("web", timeout=86_400, memory_mb=256).get_info()
    assert (info.template_id, info.memory_mb) == ("web", 256)
    assert info.end_at - info.started_at <= timedelta(hours=1)
    for options, saying in (
        ({"template": "wbe"}, "did you mean `web`"),
        ({"memory_mb": 4096}, "the policy allows 2GiB"),
        ({"network": {"allow_out": ["example.test"]}}, "goes beyond"),
    ):
        with pytest.raises(e2b.SandboxException, match=saying):
            Sandbox.create(**options)


def test_commands_stream_and_report_their_end(sandbox):
    lines = []

    def on_stdout(text):
        lines.append(text)
        sandbox.files.write("go", "")

    script = "echo $A; until [[ -e ~/../../workspace/go ]]; do sleep 0.05; done; pwd; echo é >&2"
    result = sandbox.commands.run(script, envs={"A": "b"}, cwd="/tmp", on_stdout=on_stdout)
    assert (lines, result.stderr, result.exit_code) == (["b\n", "/tmp\n"], "é\n", 0)
    assert len(sandbox.commands.run("yes | head -c 5000000; cat").stdout) == 5_000_000
    with pytest.raises(e2b.CommandExitException) as failure:
        sandbox.commands.run("echo bad >&2; exit 3")
    assert (failure.value.exit_code, failure.value.stderr) == (3, "bad\n")
    with pytest.raises(e2b.NotFoundException, match="nowhere"):
        sandbox.commands.run("true", cwd="/nowhere")
    with pytest.raises(e2b.SandboxException, match="refused"):
        sandbox.commands.run("rm -rf /")


def test_a_command_is_killed_at_its_timeout(sandbox):
    job = marker()
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run(f"touch began; sleep {job}", timeout=2)
    eventually(lambda: not is_running(job))
    assert sandbox.files.exists("began")


def test_a_background_command_takes_input_and_outlasts_its_client(sandbox):
    first = sandbox.commands.run("sort", background=True, stdin=True)
    first.send_stdin("b\n")
    first.disconnect()
    [info] = sandbox.commands.list()
    assert (info.pid, info.args[-1]) == (first.pid, "sort")
    second = sandbox.commands.connect(first.pid)
    sandbox.commands.send_stdin(first.pid, "a\n")
    second.close_stdin()
    assert second.wait().stdout == "a\nb\n"
    assert sandbox.commands.list() == []
    with pytest.raises(e2b.NotFoundException):
        sandbox.commands.connect(first.pid)


def test_a_command_is_killed_with_its_children(sandbox):
    job = marker()
    running = sandbox.commands.run(f"sleep {job} & wait", background=True)
    eventually(lambda: is_running(job))
    with pytest.raises(e2b.InvalidArgumentException, match="closed"):
        running.send_stdin("x")
    assert running.kill()
    assert not running.kill()
    with pytest.raises(e2b.CommandExitException):
        running.wait()
    eventually(lambda: not is_running(job))


def test_a_pty(sandbox):
    terminal, shown = sandbox.pty.create(PtySize(rows=30, cols=100)), []
    sandbox.pty.send_stdin(terminal.pid, b"stty size; touch seen\n")
    eventually(lambda: sandbox.files.exists("seen"))
    sandbox.pty.resize(terminal.pid, PtySize(rows=10, cols=50))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    assert terminal.wait(on_pty=shown.append).exit_code == 0
    assert b"30 100" in b"".join(shown)
    assert b"10 50" in b"".join(shown)
    other = sandbox.pty.create(PtySize(rows=1, cols=1))
    assert sandbox.pty.kill(other.pid)
    assert sandbox.commands.list() == []


@pytest.mark.parametrize("as_octets", [False, True])
def test_files_are_written_and_read(sandbox, as_octets):
    files, large = sandbox.files, random.Random(1).randbytes(12 << 20)
    written = files.write("a/b.txt", "é\r\n", use_octet_stream=as_octets)
    assert (written.name, written.path) == ("b.txt", "/workspace/a/b.txt")
    assert files.read("/workspace/a/b.txt") == "é\r\n"
    files.write("~/large", io.BytesIO(large), use_octet_stream=as_octets)
    assert b"".join(files.read("/home/agent/large", format="stream")) == large
    names = ['-a "b".txt', "c\\d;e=é", "/tmp/empty", "line\nend"]
    several = [{"path": name, "data": name * ("empty" not in name)} for name in names]
    files.write_files(several, use_octet_stream=as_octets)
    assert [files.read(name) for name in names] == [it["data"] for it in several]
    with pytest.raises(e2b.FileNotFoundException):
        files.read("missing")
    with pytest.raises(e2b.SandboxException, match="read-only"):
        files.write("/usr/new", "", use_octet_stream=as_octets)


def test_files_are_listed_moved_and_removed(sandbox):
    files = sandbox.files
    assert files.make_dir("a/b")
    assert not files.make_dir("a/b")
    files.write("a/b/c/d", "four")
    sandbox.commands.run("ln -s b a/link; touch -d @-1 a/b/c")
    entries = [(it.name, it.type) for it in files.list("a")]
    assert entries == [("b", FileType.DIR), ("link", FileType.SYMLINK)]
    paths = [it.path for it in files.list("a", depth=2)]
    assert sorted(paths) == ["/workspace/a/b", "/workspace/a/b/c", "/workspace/a/link"]
    sandbox.commands.run("chmod 0 a/b/c")
    assert len(files.list("a", depth=2)) == len(paths)
    with pytest.raises(e2b.InvalidArgumentException, match="cannot be read"):
        files.list("a", depth=3)
    sandbox.commands.run("chmod 755 a/b/c")

    moved = files.rename("a/b/c/d", "-new/$(x) y")
    assert (moved.path, moved.size, moved.permissions) == (
        "/workspace/-new/$(x) y",
        4,
        "-rw-r--r--",
    )
    assert abs(moved.modified_time.timestamp() - time.time()) < 3600
    assert files.get_info(moved.path) == moved
    assert not files.exists("a/b/c/d")
    with pytest.raises(e2b.FileNotFoundException):
        files.rename("missing", "other")
    with pytest.raises(e2b.InvalidArgumentException, match="empty"):
        files.remove("")
    for _ in range(2):
        files.remove("a")
    assert [it.name for it in files.list(".")] == ["-new"]


def test_the_async_sdk(server, point_at):
    async def work():
        async with await AsyncSandbox.create() as sandbox:
            await sandbox.files.write("f", "42")
            results = await asyncio.gather(*(sandbox.commands.run("cat f") for _ in range(20)))
            return {result.stdout for result in results}

    point_at(server)
    assert asyncio.run(work()) == {"42"}
    assert listed() == []


UNSUPPORTED = {
    "pause": lambda it: it.pause(),
    "fork": lambda it: it.fork(),
    "snapshot": lambda it: it.create_snapshot(),
    "metrics": lambda it: it.get_metrics(),
    "network": lambda it: it.update_network({"deny_out": ["0.0.0.0/0"]}),
    "watch": lambda it: it.files.watch_dir("."),
    "root": lambda it: it.commands.run("id", user="root"),
    "root's file": lambda it: it.files.read("f", user="root"),
    "gzip": lambda it: it.files.write("f", "x", gzip=True),
    "auto pause": lambda _: Sandbox.create(lifecycle={"on_timeout": "pause"}),
    "volumes": lambda _: e2b.Volume.create("name"),
    "mounts": lambda _: Sandbox.create(volume_mounts={"/mnt": "name"}),
    "mcp": lambda _: Sandbox.create("base", mcp={"name": {}}),
    "templates": lambda _: e2b.Template.exists("name"),
}


@pytest.mark.parametrize("call", UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_what_is_not_supported_says_so(sandbox, call):
    with pytest.raises(Exception, match="cagekit does not support"):
        call(sandbox)
    assert listed() == [sandbox.sandbox_id]


def test_a_form_is_read_the_same_however_it_is_cut_up(api):
    sandbox = api.start()
    headers = {"E2b-Sandbox-Id": sandbox.id, "Content-Type": "multipart/form-data; boundary=xy"}
    head = b'--xy\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n'
    contents = {"a": b"\r\n--x\r\n\r\n--", "b": b"", "c": b"--xy\r"}
    form = (
        b"".join(head % name.encode() + it + b"\r\n" for name, it in contents.items()) + b"--xy--"
    )
    for size in 1, 2, 3, 7, len(form):
        sandbox.sh("rm -f a b c")
        pieces = (form[at : at + size] for at in range(0, len(form), size))
        assert api.post("/files", headers=headers, content=pieces).status_code == 200
        assert {name: sandbox("GET", f"/files/{name}").content for name in contents} == contents
    for size in range(len(form)):
        assert api.post("/files", headers=headers, content=form[:size]).status_code == 400
    assert {name: sandbox("GET", f"/files/{name}").content for name in contents} == contents
