import asyncio
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import cagekit
import pytest
from agents import RunConfig, Runner, RunState, function_tool
from agents.run_config import SandboxRunConfig
from agents.sandbox import Manifest, SandboxAgent, SandboxPathGrant, errors
from agents.sandbox.entries import Dir, File, InContainerMountStrategy, LocalDir, S3Mount
from agents.sandbox.entries.mounts.patterns import RcloneMountPattern
from agents.sandbox.manifest import Environment
from agents.sandbox.session import pty_types
from agents.sandbox.snapshot import LocalSnapshotSpec
from agents.sandbox.types import Group, User
from agents.testing import ScriptedModel, assistant_message, function_call
from cagekit.openai_agents import CagekitSandboxClient, CagekitSandboxClientOptions
from openai.types.responses import ResponseCustomToolCall
from pictures import PNG, PNG_URL


@pytest.fixture
def snapshot(tmp_path):
    return LocalSnapshotSpec(base_path=tmp_path / "snapshots")


@pytest.fixture
async def session():
    async with await CagekitSandboxClient(max_output="64KiB").create() as started:
        yield started


def config(client, **options):
    return RunConfig(tracing_disabled=True, sandbox=SandboxRunConfig(client=client, **options))


def scripted(*calls):
    steps = []
    for index, (name, arguments) in enumerate(calls):
        if name == "apply_patch":
            patch = f"*** Begin Patch\n{arguments}\n*** End Patch\n"
            call = ResponseCustomToolCall(
                type="custom_tool_call", name=name, input=patch, call_id=str(index)
            )
        else:
            call = function_call(name, arguments, call_id=str(index))
        steps.append([call])
    return ScriptedModel([*steps, [assistant_message("done")]])


def replies_to(model):
    return [item["output"] for item in model.calls[-1].input if "output" in item]


async def stdout_of(session, command, **options):
    result = await session.exec(command, **options)
    assert result.ok(), result.stderr
    return result.stdout.decode()


@pytest.mark.parametrize("mode", ["namespaced", "bare"])
async def test_a_sandbox_agent_runs_commands_patches_files_and_views_images(mode, snapshot):
    model = scripted(
        ("apply_patch", "*** Add File: src/main.py\n+print(6 * 6)"),
        ("apply_patch", "*** Update File: src/main.py\n@@\n-print(6 * 6)\n+print(6 * 7)"),
        ("apply_patch", "*** Add File: src/main.py\n+print(0)"),
        ("exec_command", {"cmd": "python3 main.py; echo $GREETING", "workdir": "src"}),
        ("exec_command", {"cmd": "rm -rf /"}),
        ("view_image", {"path": "dot.png"}),
    )
    manifest = Manifest(
        entries={"dot.png": File(content=PNG)}, environment=Environment(value={"GREETING": "hi"})
    )
    agent = SandboxAgent(name="coder", model=model, default_manifest=manifest, run_as="agent")
    client = CagekitSandboxClient(landlock_mode=mode)
    result = await Runner.run(agent, "Go.", run_config=config(client, snapshot=snapshot))
    assert result.final_output == "done"
    replies = replies_to(model)
    assert "already exists" in replies[2]
    assert "42\nhi" in replies[3]
    assert "code 126" in replies[4]
    assert "refused" in replies[4]
    assert replies[5][0]["image_url"] == PNG_URL


async def test_a_run_that_waits_for_approval_resumes_with_its_files(snapshot):
    @function_tool(needs_approval=True)
    def confirm() -> str:
        return "confirmed"

    model = scripted(
        ("exec_command", {"cmd": "echo kept > note"}),
        ("confirm", {}),
        ("exec_command", {"cmd": "cat note"}),
    )
    agent = SandboxAgent(name="coder", model=model, tools=[confirm])
    secrets = {"KEY": {"value": "a-dummy-key-for-the-test", "send_to": ["example.test"]}}
    client = CagekitSandboxClient(secrets=secrets, network=["example.test"])
    paused = await Runner.run(agent, "Go.", run_config=config(client, snapshot=snapshot))
    stored = paused.to_state().to_string()
    assert "a-dummy-key" not in stored

    state = await RunState.from_string(agent, stored)
    state.approve(state.get_interruptions()[0])
    await Runner.run(agent, state, run_config=config(CagekitSandboxClient()))
    assert "kept" in replies_to(model)[2]


async def test_a_failed_start_is_reported_and_saves_nothing(snapshot, tmp_path):
    manifest = Manifest(entries={"d": LocalDir(src=Path("missing"))})
    agent = SandboxAgent(name="coder", model=scripted(), default_manifest=manifest)
    with pytest.raises(errors.LocalDirReadError):
        await Runner.run(agent, "Go.", run_config=config(CagekitSandboxClient(), snapshot=snapshot))
    assert list(tmp_path.glob("snapshots/*")) == []


async def test_commands_report_what_happened(session):
    result = await session.exec("printf '\\377'; echo oops >&2; exit 3")
    assert (result.stdout, result.stderr, result.exit_code) == (b"\xff", b"oops\n", 3)
    assert b"add `denied.test`" in (await session.exec("getent hosts denied.test")).stderr
    with pytest.raises(errors.ExecTimeoutError):
        await session.exec("sleep 60", timeout=0.1)
    with pytest.raises(errors.ExecTransportError, match="max_output"):
        await session.exec("seq 100000")
    await session.shutdown()
    assert not await session.running()
    with pytest.raises(errors.ExecTransportError, match="closed"):
        await session.exec("true")


async def test_files(session):
    await session.write(Path("a/b"), io.BytesIO(b"\0content"))
    await session.mv("a/b", "a/c")
    assert (await session.read(Path("a/c"))).read() == b"\0content"
    assert await session.read_bounded(Path("a/c"), max_bytes=2) == b"\0c"
    assert [entry.path for entry in await session.ls("a")] == ["/workspace/a/c"]
    await session.rm("a", recursive=True)
    with pytest.raises(errors.WorkspaceReadNotFoundError):
        await session.read(Path("a/c"))
    with pytest.raises(errors.WorkspaceArchiveWriteError, match="it is a folder"):
        await session.write(Path("."), io.BytesIO(b""))
    await session._write_new_file(Path("new"), io.BytesIO(b""), owner_only=True)
    assert await stdout_of(session, "stat -c %a new") == "600\n"
    await stdout_of(session, "ln -s /tmp outside")
    with pytest.raises(errors.InvalidManifestPathError):
        await session.write(Path("outside/a"), io.BytesIO(b""))


async def test_a_terminal_takes_input(session):
    started = await session.pty_exec_start("read n; echo $((n * 7))", tty=True, yield_time_s=0)
    assert started.exit_code is None
    process_id = started.process_id
    ended = await session.pty_write_stdin(session_id=process_id, chars="6\n", yield_time_s=30)
    assert (ended.process_id, ended.exit_code) == (None, 0)
    assert b"42" in ended.output
    with pytest.raises(errors.PtySessionNotFoundError):
        await session.pty_write_stdin(session_id=process_id, chars="")


async def test_polled_commands_are_bounded_and_ended(session):
    flood = await session.pty_exec_start("cat; seq 1000000", yield_time_s=30)
    assert len(flood.output) < 2 << 20
    assert b"left out" in flood.output
    assert flood.output.endswith(b"\n1000000\n")
    denied = await session.pty_exec_start("getent hosts denied.test", yield_time_s=30)
    assert b"add `denied.test`" in denied.output
    late = await session.pty_exec_start("sleep 60", timeout=0.1, yield_time_s=30)
    assert (late.exit_code, late.output.strip()) == (137, b"[It timed out.]")

    sleeper = await session.pty_exec_start("sleep 60", yield_time_s=0)
    with pytest.raises(RuntimeError, match="stdin is not available"):
        await session.pty_write_stdin(session_id=sleeper.process_id, chars="a")
    await session.pty_terminate_all()
    await stdout_of(session, "while grep -qx sleep /proc/[0-9]*/comm; do :; done", timeout=30)


async def test_the_number_of_polled_commands_is_limited(session, monkeypatch):
    monkeypatch.setattr(pty_types, "PTY_PROCESSES_MAX", 1)
    await session.pty_exec_start("until [ -e stop ]; do sleep 0.01; done", yield_time_s=0)
    refused = await session.pty_exec_start("true")
    assert (refused.exit_code, b"end one first" in refused.output) == (126, True)
    # A command that has ended gives up its place, even if nobody polls it.
    await stdout_of(session, "touch stop")
    for _ in range(3000):
        if (update := await session.pty_exec_start("true")).exit_code != 126:
            break
        await asyncio.sleep(0.01)
    assert update.exit_code == 0


async def test_an_exposed_port_reaches_a_server_in_the_background():
    options = CagekitSandboxClientOptions(exposed_ports=(8000,))
    async with await CagekitSandboxClient().create(options=options) as session:
        serve = "python3 -m http.server -b 127.0.0.1 2>/dev/null &"
        wait = "until grep -q ':1F40 ' /proc/net/tcp; do sleep 0.05; done"
        assert (await session.pty_exec_start(f"{serve} {wait}", yield_time_s=30)).exit_code == 0
        endpoint = await session.resolve_exposed_port(8000)
        reader, writer = await asyncio.open_connection(endpoint.host, endpoint.port)
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        assert b"200" in await reader.readline()
        writer.close()
        with pytest.raises(errors.ExposedPortUnavailableError):
            await session.resolve_exposed_port(8001)


async def test_a_snapshot_keeps_the_workspace_but_not_what_is_ephemeral(snapshot, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/copied").write_text("copied")
    manifest = Manifest(
        root="/app",
        entries={
            "project": LocalDir(src=tmp_path / "project"),
            "cache": Dir(children={"token": File(content=b"fresh", ephemeral=True)}),
        },
        extra_path_grants=(SandboxPathGrant(path=str(tmp_path / "project")),),
    )
    client = CagekitSandboxClient()
    async with await client.create(manifest=manifest, snapshot=snapshot) as first:
        await stdout_of(first, "echo pwd > a; chmod +x a; ln a b; ln -s /bin/sh sh; mkfifo fifo")
        await stdout_of(first, "echo stale > cache/token; mv project/copied moved")
    (saved,) = (tmp_path / "snapshots").iterdir()
    assert b"stale" not in saved.read_bytes()

    stored = json.dumps(client.serialize_session_state(first.state))
    async with await client.resume(client.deserialize_session_state(json.loads(stored))) as second:
        shown = await stdout_of(second, "./a; ./sh b; ls project; cat moved cache/token")
        assert shown == "/app\n/app\ncopiedfresh"
    async with first:
        assert await stdout_of(first, "cat moved") == "copied"
    assert cagekit.SnapshotStore().list() == []


async def test_hydrating_adds_files_and_refuses_a_bad_archive(session):
    await stdout_of(session, "mkdir d; echo 'echo ran' > d/a; chmod +x d/a; ln -s /bin/sh sh")
    archive = await session.persist_workspace()
    await stdout_of(session, "rm -r d sh; touch other")
    with archive:
        await session.hydrate_workspace(archive)
    assert await stdout_of(session, "./sh -c d/a; ls") == "ran\nd\nother\nsh\n"

    escaping = io.BytesIO()
    with tarfile.open(fileobj=escaping, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("../outside"))
    for content in escaping.getvalue(), b"not an archive":
        with pytest.raises(errors.WorkspaceArchiveWriteError):
            await session.hydrate_workspace(io.BytesIO(content))


async def test_resuming_returns_to_a_sandbox_that_is_still_open():
    client = CagekitSandboxClient()
    first = await client.create()
    assert not await first.running()
    await first.start()
    await stdout_of(first, "echo live > /tmp/note")
    second = await client.resume(first.state)
    await second.start()
    assert await stdout_of(second, "cat /tmp/note") == "live\n"
    await client.delete(second)
    assert not await first.running()


async def test_a_snapshot_never_replaces_a_host_folders_files(snapshot, tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    for options in {"workspace": folder}, {"mounts": [mount(folder, "shared")]}:
        client = CagekitSandboxClient(**options)
        async with await client.create(snapshot=snapshot) as first:
            pass
        (folder / "later").write_text("kept")
        async with await client.resume(first.state):
            assert (folder / "later").read_text() == "kept"
        (folder / "later").unlink()

    client = CagekitSandboxClient(workspace=folder)
    session = await client.create(snapshot=first.state.snapshot)
    with pytest.raises(cagekit.ConfigError, match="would replace"):
        await session.start()
    assert session._inner.sandbox.is_closed


def mount(source, target):
    return {"source": source, "target": target, "readonly": False}


async def test_a_host_path_is_mounted_and_a_stored_state_cannot_grant_it(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/a").write_text("shared")
    grant = SandboxPathGrant(path="/data", host_path=str(tmp_path / "shared"), read_only=True)
    client = CagekitSandboxClient()
    async with await client.create(manifest=Manifest(extra_path_grants=(grant,))) as session:
        assert (await session.read(Path("/data/a"))).read() == b"shared"
        assert not (await session.exec("touch /data/b")).ok()
        session.state.manifest.extra_path_grants = ()
        with pytest.raises(cagekit.ConfigError, match="fixed when it starts"):
            await session.apply_manifest()

    stored = client.serialize_session_state(session.state)
    stored["manifest"]["extra_path_grants"] = [grant.model_dump()]
    with pytest.raises(ValueError, match="grant"):
        await client.resume(client.deserialize_session_state(stored))


@pytest.fixture
def rootfs_with_useradd(rootfs, tmp_path):
    folder = shutil.copytree(rootfs, tmp_path / "rootfs", symlinks=True)
    programs = [f"/usr/sbin/{name}" for name in ("useradd", "groupadd", "usermod")]
    libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", *programs], text=True))
    for path in {*programs, *libraries}:
        copy = folder / path.lstrip("/")
        if not os.path.lexists(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    return folder


async def test_a_sandbox_of_roots_has_the_manifests_users(rootfs_with_useradd):
    rootfs = rootfs_with_useradd
    client = CagekitSandboxClient(rootfs=rootfs, user="root")
    manifest = Manifest(
        users=[User(name="app")], groups=[Group(name="team", users=[User(name="ada")])]
    )
    with cagekit.Sandbox(rootfs=rootfs, user="root") as sb:
        has_one_id = "one id" in sb.enforcement["process_isolation"].detail
    if has_one_id:
        with pytest.raises(cagekit.ConfigError, match="only one id"):
            await client.create(manifest=manifest)
        return

    async with await client.create(manifest=manifest) as session:
        assert await stdout_of(session, "id -Gn", user="ada") == "ada team\n"
        await stdout_of(session, "chmod 777 .; echo a > private; chmod 600 private")
        await session.write(Path("d/hers"), io.BytesIO(b"hers"), user="ada")
        assert (await session.read(Path("d/hers"), user="ada")).read() == b"hers"
        assert await stdout_of(session, "stat -c %U d/hers") == "ada\n"
        with pytest.raises(errors.WorkspaceArchiveReadError):
            await session.read(Path("private"), user="ada")
        with pytest.raises(errors.WorkspaceArchiveWriteError, match="denied"):
            await session.write(Path("private"), io.BytesIO(b""), user="ada")


async def test_what_cagekit_cannot_do_is_refused(session):
    strategy = InContainerMountStrategy(pattern=RcloneMountPattern())
    bucket = S3Mount(bucket="b", mount_strategy=strategy)
    client = CagekitSandboxClient()
    with pytest.raises(errors.MountConfigError, match="remote storage"):
        await client.create(manifest=Manifest(entries={"d": Dir(children={"b": bucket})}))
    with pytest.raises(cagekit.ConfigError, match="'ada'"):
        await client.create(manifest=Manifest(users=[User(name="ada")]))
    with pytest.raises(cagekit.ConfigError, match="'root'"):
        await session.exec("id", user="root")
    with pytest.raises(cagekit.ConfigError, match="'root'"):
        await session.read(Path("a"), user="root")
    with pytest.raises(cagekit.ConfigError, match="shell_exec"):
        await CagekitSandboxClient(tools=["file_read"]).create()
    with pytest.raises(ValueError, match="memory"):
        CagekitSandboxClientOptions(memory="1GiB")
