"""E2B's own Python SDK, configured only through its three environment variables."""

import asyncio
import io
import os
import random
import time
from datetime import UTC, datetime, timedelta, timezone

import e2b
import pytest
from e2b import AsyncSandbox, FileType, PtySize, Sandbox, SandboxQuery
from serving import eventually, hello_server, is_sleep_running, unique_sleep_argument


@pytest.fixture
def sandbox(server, use_server):
    use_server(server)
    return Sandbox.create()


def listed_ids(**options):
    pages = Sandbox.list(**options)
    ids = []
    while pages.has_next:
        ids += [info.sandbox_id for info in pages.next_items()]
    return ids


def test_create_list_connect_and_kill(sandbox, api):
    since = datetime.now(UTC)
    tags = {"job": "a b&c=%41+é"}
    tagged, last = Sandbox.create(metadata=tags, envs={"A": "b"}), Sandbox.create()
    ids = [created.sandbox_id for created in (last, tagged, sandbox)]
    assert listed_ids() == listed_ids(limit=2) == listed_ids(order="asc", limit=1)[::-1] == ids
    assert listed_ids(query=SandboxQuery(metadata=tags)) == [tagged.sandbox_id]
    assert listed_ids(query=SandboxQuery(started_after=since)) == ids[:2]
    assert listed_ids(query=SandboxQuery(state=[e2b.SandboxState.PAUSED])) == []
    for hours in -7, 5.5:
        local_time = since.astimezone(timezone(timedelta(hours=hours))).isoformat()
        assert len(api.get("/v2/sandboxes", params={"startedAfter": local_time}).json()) == 2
    assert tagged.get_info().metadata == tags
    assert api.ids() == ids[::-1]

    reconnected = Sandbox.connect(tagged.sandbox_id)
    assert reconnected.is_running()
    assert reconnected.commands.run("echo $A").stdout == "b\n"
    assert tagged.kill()
    assert not tagged.kill()
    assert not reconnected.is_running()
    with pytest.raises(e2b.SandboxNotFoundException):
        Sandbox.connect(tagged.sandbox_id)
    for call in (reconnected.commands.run, reconnected.files.read, reconnected.files.list):
        with pytest.raises(e2b.TimeoutException, match="was not found"):
            call("f")
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create(api_key="wrong")


def test_a_timeout_really_expires_and_can_be_changed(sandbox):
    short = Sandbox.create(timeout=2)
    extended = Sandbox.create(timeout=2)
    sleep_argument = unique_sleep_argument()
    extended.set_timeout(1000)
    extended.connect(timeout=1)
    remaining = extended.get_info().end_at - datetime.now(UTC)
    assert timedelta(seconds=900) < remaining <= timedelta(seconds=1000)

    running = sandbox.commands.run(f"sleep {sleep_argument}", background=True)
    eventually(lambda: is_sleep_running(sleep_argument))
    sandbox.set_timeout(3)
    with pytest.raises(e2b.TimeoutException, match="killed or reached its end of life"):
        running.wait()
    eventually(lambda: not is_sleep_running(sleep_argument))
    assert listed_ids() == [extended.sandbox_id]
    assert not short.is_running()


def test_templates_are_profiles_and_options_only_narrow(serve, use_server):
    with hello_server() as first, hello_server() as second:
        policy = f"[profiles.web]\nnetwork = ['{first}', '{second}']\nlifetime = '1h'"
        use_server(serve(policy=policy))

        def fetch_both(*template, **options):
            fetch = f"for at in {first} {second}; do curl -sf $at || printf no; done"
            return Sandbox.create(*template, **options).commands.run(fetch).stdout

        assert fetch_both("web") == "hellohello"
        assert fetch_both() == fetch_both(allow_internet_access=True) == "nono"
        assert fetch_both("web", allow_internet_access=False) == "nono"
        assert fetch_both("web", network={"deny_out": [first]}) == "nohello"
        assert (
            fetch_both("web", network={"deny_out": ["0.0.0.0/0"], "allow_out": [first]})
            == "hellono"
        )
    info = Sandbox.create("web", timeout=86_400, memory_mb=256).get_info()
    assert (info.template_id, info.memory_mb) == ("web", 256)
    assert info.end_at - info.started_at <= timedelta(hours=1)
    for options, message_part in (
        ({"template": "wbe"}, "did you mean `web`"),
        ({"memory_mb": 4096}, "the policy allows 2GiB"),
        ({"network": {"allow_out": ["example.test"]}}, "goes beyond"),
    ):
        with pytest.raises(e2b.SandboxException, match=message_part):
            Sandbox.create(**options)


def test_commands_stream_and_report_their_end(sandbox):
    lines = []

    def on_stdout(text):
        lines.append(text)
        sandbox.files.write("go", "")

    script = "echo $A; until [[ -e ~/go ]]; do sleep 0.05; done; pwd; echo é >&2"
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
    sleep_argument = unique_sleep_argument()
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run(f"touch began; sleep {sleep_argument}", timeout=2)
    eventually(lambda: not is_sleep_running(sleep_argument))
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
    sleep_argument = unique_sleep_argument()
    running = sandbox.commands.run(f"sleep {sleep_argument} & wait", background=True)
    eventually(lambda: is_sleep_running(sleep_argument))
    with pytest.raises(e2b.InvalidArgumentException, match="closed"):
        running.send_stdin("x")
    assert running.kill()
    assert not running.kill()
    with pytest.raises(e2b.CommandExitException):
        running.wait()
    eventually(lambda: not is_sleep_running(sleep_argument))


def test_a_pty_takes_input_and_can_be_resized_and_killed(sandbox):
    terminal = sandbox.pty.create(PtySize(rows=30, cols=100))
    output = []
    sandbox.pty.send_stdin(terminal.pid, b"stty size; touch seen\n")
    eventually(lambda: sandbox.files.exists("seen"))
    sandbox.pty.resize(terminal.pid, PtySize(rows=10, cols=50))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    assert terminal.wait(on_pty=output.append).exit_code == 0
    assert b"30 100" in b"".join(output)
    assert b"10 50" in b"".join(output)
    other = sandbox.pty.create(PtySize(rows=1, cols=1))
    assert sandbox.pty.kill(other.pid)
    assert sandbox.commands.list() == []


@pytest.mark.parametrize("use_octet_stream", [False, True])
def test_files_are_written_and_read(sandbox, use_octet_stream):
    files = sandbox.files
    large = random.Random(1).randbytes(12 << 20)
    written = files.write("a/b.txt", "é\r\n", use_octet_stream=use_octet_stream)
    assert (written.name, written.path) == ("b.txt", "/home/user/a/b.txt")
    assert files.read("/workspace/a/b.txt") == "é\r\n"
    files.write("~/large", io.BytesIO(large), use_octet_stream=use_octet_stream)
    assert b"".join(files.read("/home/agent/large", format="stream")) == large
    names = ['-a "b".txt', "c\\d;e=é", "/tmp/empty", "line\nend"]
    entries = [{"path": name, "data": "" if "empty" in name else name} for name in names]
    files.write_files(entries, use_octet_stream=use_octet_stream)
    assert [files.read(name) for name in names] == [file["data"] for file in entries]
    with pytest.raises(e2b.FileNotFoundException):
        files.read("missing")
    with pytest.raises(e2b.SandboxException, match="read-only"):
        files.write("/usr/new", "", use_octet_stream=use_octet_stream)


def test_files_are_listed_moved_and_removed(sandbox):
    files = sandbox.files
    assert files.make_dir("a/b")
    assert not files.make_dir("a/b")
    files.write("a/b/c/d", "four")
    sandbox.commands.run("ln -s b a/link; touch -d @-1 a/b/c")
    entries = [(entry.name, entry.type) for entry in files.list("a")]
    assert entries == [("b", FileType.DIR), ("link", FileType.SYMLINK)]
    paths = [entry.path for entry in files.list("a", depth=2)]
    assert sorted(paths) == ["/home/user/a/b", "/home/user/a/b/c", "/home/user/a/link"]
    sandbox.commands.run("chmod 0 a/b/c")
    assert len(files.list("a", depth=2)) == len(paths)
    with pytest.raises(e2b.InvalidArgumentException, match="cannot be read"):
        files.list("a", depth=3)
    sandbox.commands.run("chmod 755 a/b/c")

    moved = files.rename("a/b/c/d", "-new/$(x) y")
    assert (moved.path, moved.size, moved.permissions) == (
        "/home/user/-new/$(x) y",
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
    assert [entry.name for entry in files.list(".")] == ["-new"]


def test_the_async_sdk(server, use_server):
    async def work():
        async with await AsyncSandbox.create() as sandbox:
            await sandbox.files.write("f", "42")
            results = await asyncio.gather(*(sandbox.commands.run("cat f") for _ in range(20)))
            return {result.stdout for result in results}

    use_server(server)
    assert asyncio.run(work()) == {"42"}
    assert listed_ids() == []


def test_a_sandbox_is_paused_and_connect_resumes_it(sandbox):
    command = sandbox.commands.run("until [ -e go ]; do sleep 0.02; done; echo on", background=True)
    assert sandbox.pause()
    assert not sandbox.pause()
    assert not sandbox.is_running()
    assert sandbox.get_info().state == e2b.SandboxState.PAUSED
    assert listed_ids(query=SandboxQuery(state=[e2b.SandboxState.PAUSED])) == [sandbox.sandbox_id]
    assert listed_ids(query=SandboxQuery(state=[e2b.SandboxState.RUNNING])) == []
    with pytest.raises(Exception, match="the sandbox is paused"):
        sandbox.commands.run("true")
    # The timeout of 5 minutes no longer applies, and the server's idle timeout of 30 does.
    minutes_left = (sandbox.get_info().end_at - datetime.now(UTC)) / timedelta(minutes=1)
    assert 25 < minutes_left <= 30

    resumed = Sandbox.connect(sandbox.sandbox_id, timeout=600)
    assert resumed.is_running()
    assert 5 < (resumed.get_info().end_at - datetime.now(UTC)) / timedelta(minutes=1) <= 10
    resumed.files.write("go", "")
    assert command.wait().stdout == "on\n"


@pytest.mark.parametrize("auto_resume", [False, True])
def test_a_timeout_can_pause_instead(server, use_server, auto_resume):
    use_server(server)
    sandbox = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": auto_resume})
    lifecycle = sandbox.get_info().lifecycle
    assert (lifecycle["on_timeout"], lifecycle["auto_resume"]) == ("pause", auto_resume)
    command = sandbox.commands.run("sleep 1000", background=True)
    sandbox.set_timeout(0)
    eventually(lambda: sandbox.get_info().state == e2b.SandboxState.PAUSED)

    if not auto_resume:
        with pytest.raises(Exception, match="the sandbox is paused"):
            sandbox.commands.run("true")
        sandbox.connect()
    sandbox.commands.run("true")
    assert [info.pid for info in sandbox.commands.list()] == [command.pid]
    assert sandbox.is_running()


def test_metrics_are_one_sample_of_the_present(sandbox):
    sandbox.commands.run("head -c 4M /dev/zero > a")
    [sample] = sandbox.get_metrics()
    assert 4 << 20 <= sample.disk_used <= sample.mem_used < 16 << 20
    assert (sample.mem_total, sample.disk_total) == (2 << 30, 1 << 30)
    assert 0 < sample.cpu_used_pct <= 100
    assert sandbox.get_metrics()[0].cpu_used_pct == 0
    assert sandbox.get_metrics(end=datetime.now(UTC) - timedelta(hours=1)) == []


def test_a_sandbox_of_roots_acts_as_any_of_its_users(serve, root_policy, use_server):
    use_server(serve(policy=root_policy))
    sandbox = Sandbox.create("machine")
    run, files = sandbox.commands.run, sandbox.files
    assert run("id -un").stdout == run("id -un", user="root").stdout == "root\n"
    assert run("id -un; pwd", user="app", cwd="~").stdout == "app\n/srv/app\n"
    with pytest.raises(Exception, match="has no user"):
        run("id", user="nobody-here")

    assert files.write("~/new/a", "text", user="app").path == "/srv/app/new/a"
    files.write("/srv/app/new/b", "text")
    files.make_dir("~/new/c/d", user="app")
    assert files.read("~/new/a", user="app") == "text"
    entries = [files.get_info("/srv/app/new"), *files.list("/srv/app/new", depth=2)]
    owners = [f"{entry.owner}:{entry.group}" for entry in entries]
    assert owners == run("cd /srv/app/new; stat -c %U:%G . a b c c/d").stdout.split()
    # Only root on the host is sure to have a range of ids to give the sandbox.
    if os.geteuid() == 0:
        assert owners == ["app:apps", "app:apps", "root:root", "app:apps", "app:apps"]


def test_a_sandbox_of_roots_has_the_ordinary_user_too(serve, root_policy, use_server):
    use_server(serve(policy=root_policy))
    sandbox = Sandbox.create("machine")
    script = "id -un; echo $HOME; pwd; touch own"
    assert sandbox.commands.run(script, user="user").stdout == "user\n/home/user\n/home/user\n"
    assert sandbox.files.write("/etc/new", "text").path == "/etc/new"
    assert sandbox.commands.run("cat /workspace/own /etc/new; echo $HOME").stdout == "text/root\n"


def test_the_user_is_called_user_and_the_older_paths_lead_to_its_home(sandbox, api):
    script = "id -un; echo $USER $HOME; pwd; cd ~user; pwd"
    home = "/home/user"
    assert sandbox.commands.run(script).stdout.split() == ["user", "user", home, home, home]
    for index, folder in enumerate([home, "/workspace", "/home/agent", "~", "."]):
        sandbox.files.write(f"{folder}/{index}", "text")
        assert sandbox.commands.run(f"cat {folder}/{index} {home}/{index}").stdout == "texttext"
        assert len(sandbox.files.list(folder)) == index + 1
    for folder in "/workspace", "/home/agent":
        assert sandbox.commands.run("cat 0", cwd=folder, user="agent").stdout == "text"
    assert sandbox.files.get_info("0").owner == "user"

    # Only E2B's routes make such a sandbox.
    assert api.start().sh("id -un; pwd; echo $HOME") == "agent\n/workspace\n/home/agent"


def test_a_profiles_own_workdir_is_kept(serve, use_server):
    use_server(serve(policy='workdir = "/project"'))
    assert Sandbox.create().commands.run("id -un; pwd").stdout == "user\n/project\n"


def test_bare_mode_has_a_workspace_but_not_that_home(serve, use_server):
    use_server(serve(policy='backend = "landlock"\nlandlock_mode = "bare"'))
    sandbox = Sandbox.create()
    path = sandbox.files.write("f", "text", user="user").path
    assert not path.startswith("/home/user")
    assert sandbox.commands.run(f"cat f {path}").stdout == "texttext"


def test_a_link_is_described_with_its_target(sandbox):
    sandbox.commands.run("mkdir a; touch a/f; ln -s a folder; ln -s folder/f file; ln -s no broken")
    entries = map(sandbox.files.get_info, ["file", "folder", "broken", "a/f"])
    assert [(entry.type, entry.symlink_target) for entry in entries] == [
        (FileType.FILE, "/home/user/a/f"),
        (FileType.DIR, "/home/user/a"),
        (FileType.SYMLINK, None),
        (FileType.FILE, None),
    ]


def test_a_form_is_parsed_the_same_in_chunks_of_any_size(api):
    sandbox = api.start()
    headers = {"E2b-Sandbox-Id": sandbox.id, "Content-Type": "multipart/form-data; boundary=xy"}
    head = b'--xy\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n'
    contents = {"a": b"\r\n--x\r\n\r\n--", "b": b"", "c": b"--xy\r"}
    form = (
        b"".join(head % name.encode() + content + b"\r\n" for name, content in contents.items())
        + b"--xy--"
    )
    for size in 1, 2, 3, 7, len(form):
        sandbox.sh("rm -f a b c")
        chunks = (form[offset : offset + size] for offset in range(0, len(form), size))
        assert api.post("/files", headers=headers, content=chunks).status_code == 200
        assert {name: sandbox("GET", f"/files/{name}").content for name in contents} == contents
    for size in range(len(form)):
        assert api.post("/files", headers=headers, content=form[:size]).status_code == 400
    assert {name: sandbox("GET", f"/files/{name}").content for name in contents} == contents


@pytest.mark.parametrize("folder", ["/workspace", "/home/agent"])
def test_a_profiles_mount_below_an_older_path_is_still_there(
    serve, use_server, tmp_path_factory, folder
):
    source = tmp_path_factory.mktemp("data")
    source.chmod(0o755)
    (source / "f").write_text("mounted ")
    use_server(serve(policy=f'mounts = [{{ source = "{source}", target = "{folder}/data" }}]'))
    sandbox = Sandbox.create()
    sandbox.files.write("own", "own ")
    sandbox.files.write(f"{folder}/beside", "beside")
    script = f"cat {folder}/data/f /workspace/own {folder}/beside"
    assert sandbox.commands.run(script).stdout == "mounted own beside"
