"""Sandboxes on a real server. The conformance suite checks each call through the Rust client."""

import http.client
import os
import pickle
import re
import subprocess
import tarfile
import typing
from pathlib import Path
from urllib.parse import urlsplit

import cagekit
import pytest
from cagekit import Sandbox
from serving import TOKEN, serving
from support import resolve

WEB_SERVER = "python3 -m http.server 8000 --bind 127.0.0.1"
WAIT_FOR_WEB_SERVER = ["bash", "-c", "until : </dev/tcp/127.0.0.1/8000; do sleep 0.02; done"]


def running_ids(url):
    return [info.id for info in Sandbox.list(url)]


async def test_ordinary_calls(sandbox_class, server_url):
    sb = await resolve(sandbox_class.connect(server_url, files={"a": b"\xff"}, env={"A": "b"}))
    assert type(sb) is sandbox_class
    assert (await resolve(sb.run("cat; echo $A", stdin="in "))).stdout == "in b\n"
    assert await resolve(sb.files.read("a")) == b"\xff"
    assert (await resolve(sb.run_code("6 * 7"))).value == "42"
    assert (await resolve(sb.call_tool("shell_exec", {"command": "rm -rf /"}))).is_error

    printed = []
    await resolve(sb.run("seq 3", on_stdout=printed.append))
    assert "".join(printed) == "1\n2\n3\n"
    cat = await resolve(sb.spawn("cat"))
    await resolve(cat.write("hello\n"))
    assert await resolve(cat.stdout.readline()) == b"hello\n"

    assert sb.id in [info.id for info in await resolve(sandbox_class.list(server_url))]
    await resolve(sb.close())
    assert sb.is_closed
    assert sb.id not in running_ids(server_url)


async def test_async_with_closes_the_sandbox(server_url):
    async with cagekit.AsyncSandbox.connect(server_url) as sb:
        assert sb.id in running_ids(server_url)
    assert sb.id not in running_ids(server_url)


def test_a_narrowing_reaches_the_server(server_url):
    narrowing = {"memory": "256MiB", "cpus": 0.5, "call_timeout": 7, "tools": "file_read"}
    with Sandbox.connect(server_url, labels={"job_name": "a"}, **narrowing) as sb:
        expected = Sandbox.check_options(**narrowing)
        for key in "memory", "cpus", "call_timeout":
            assert sb.resolved_policy[key] == expected[key]
        assert [tool["name"] for tool in sb.tool_definitions()] == ["file_read"]

        (info,) = (info for info in Sandbox.list(server_url) if info.id == sb.id)
        assert (info.profile, info.backend, info.is_paused) == ("default", sb.backend, False)
        assert info.labels["job_name"] == "a"


def test_the_keys_of_a_narrowing_are_those_of_rust(server_url):
    source = (Path(__file__).parents[2] / "src/start/narrowing.rs").read_text()
    keys = re.findall(r"^    pub (\w+):", source, re.MULTILINE)
    assert set(typing.get_type_hints(cagekit.Narrowing)) == set(keys)
    with Sandbox.connect(server_url) as sb:
        assert Sandbox.connect(server_url, id=sb.id, **dict.fromkeys(keys)).id == sb.id


def test_errors_keep_their_classes(server_url):
    with Sandbox.connect(server_url, deny_commands=["git push"]) as sb:
        with pytest.raises(FileNotFoundError) as missing:
            sb.files.read("missing")
        assert (missing.value.code, missing.value.filename) == ("ENOENT", "missing")
        with pytest.raises(cagekit.PolicyDenied, match="git push"):
            sb.run("git push")
        with pytest.raises(cagekit.CommandFailed) as failed:
            sb.run("exit 3", check=True)
        assert failed.value.output.exit_code == 3
    with pytest.raises(cagekit.SandboxClosed):
        sb.run("true")


@pytest.mark.parametrize(
    ("options", "code"),
    [({"token": "wrong"}, "Unauthorized"), ({"id": "missing"}, "SandboxNotFound")],
)
def test_a_refusal_keeps_the_servers_code(server_url, options, code):
    with pytest.raises(cagekit.ServerError) as refused:
        Sandbox.connect(server_url, **options)
    assert refused.value.code == code
    assert pickle.loads(pickle.dumps(refused.value)).code == code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workspace": "/"}, 'unknown option "workspace"'),
        ({"memory": "much"}, "`memory`"),
        ({"require": "luck"}, "`require`"),
        ({"id": "a", "memory": "1GiB"}, "`id` names a running sandbox"),
    ],
)
def test_a_wrong_option_is_named(server_url, options, message):
    with pytest.raises(cagekit.ConfigError, match=message):
        Sandbox.connect(server_url, **options)


def test_another_process_finds_a_detached_sandbox(server_url, program):
    sandbox_id = program(f"""
        from cagekit import Sandbox

        with Sandbox.connect({server_url!r}) as sb:
            sb.files.write("note", "kept")
            sb.run_code("x = 6")
            sb.processes.start("echo started; sleep 1000")
            sb.detach()
            assert sb.is_closed
        print(sb.id)
    """).strip()

    # Neither garbage collection nor the exit closes a sandbox that was found by its id.
    program(f"""
        from cagekit import Sandbox

        Sandbox.connect({server_url!r}, id={sandbox_id!r}).run_code("x *= 7")
        kept = Sandbox.connect({server_url!r}, id={sandbox_id!r})
    """)

    with Sandbox.connect(server_url, id=sandbox_id) as sb:
        assert sb.files.read_text("note") == "kept"
        assert sb.run_code("x").value == "42"
        (job,) = sb.processes.list()
        assert job.exit is None
        assert sb.processes.read(job.id).text == "started\n"
    assert sandbox_id not in running_ids(server_url)


@pytest.mark.parametrize("ending", ["pass", "del sb"])
def test_an_exit_leaves_no_sandbox_that_the_process_started(server_url, program, ending):
    sandbox_id = program(f"""
        from cagekit import Sandbox

        sb = Sandbox.connect({server_url!r})
        print(sb.id)
        {ending}
    """).strip()
    assert sandbox_id not in running_ids(server_url)


def test_garbage_collection_closes_a_sandbox_after_its_processes(server_url, eventually):
    sb = Sandbox.connect(server_url)
    sandbox_id = sb.id
    cat = sb.spawn("cat")
    del sb
    cat.write("hello\n")
    assert cat.stdout.readline() == b"hello\n"
    del cat
    eventually(lambda: sandbox_id not in running_ids(server_url))


def test_a_local_sandbox_cannot_be_detached(sb):
    with pytest.raises(cagekit.InvalidArgument, match="cannot be detached"):
        sb.detach()
    assert sb.run("true").success


def test_a_killed_server_is_a_lost_connection(tmp_path):
    with serving(tmp_path) as server:
        sb = Sandbox.connect(server.url, token=TOKEN)
        with pytest.raises(cagekit.ConnectionLost, match="may or may not have run"):
            sb.run("echo started; sleep 1000", on_stdout=lambda _: server.process.kill())
        server.process.wait()
        with pytest.raises(cagekit.ConnectionLost):
            sb.run("true")
        sb.detach()


def test_ca_file_verifies_the_server(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        " -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE"
    )
    command = [*request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)

    with serving(tmp_path, "--tls-cert", certificate, "--tls-key", key) as server:
        with Sandbox.connect(server.url, token=TOKEN, ca_file=certificate) as sb:
            assert sb.run("true").success
        with pytest.raises(cagekit.BackendUnavailable, match="certificate"):
            Sandbox.list(server.url, token=TOKEN)


@pytest.mark.parametrize("store_class", [cagekit.SnapshotStore, cagekit.AsyncSnapshotStore])
async def test_snapshots_stay_on_the_server(store_class, server_url, tmp_path):
    with Sandbox.connect(server_url, files={"a": "old"}) as sb:
        snapshot = sb.snapshot()
        sb.files.write("a", "new")
        assert sb.diff(snapshot).changed == ["a"]
        sb.restore(snapshot.id)
        assert sb.files.read_text("a") == "old"
    with Sandbox.connect(server_url, snapshot=snapshot) as sb, sb.fork() as copy:
        assert copy.files.read_text("a") == "old"

    store = await resolve(store_class.connect(server_url))
    assert snapshot in await resolve(store.list())
    await resolve(store.verify(snapshot))
    await resolve(store.export_tar(snapshot, tmp_path / "a.tar"))
    with tarfile.open(tmp_path / "a.tar") as tar:
        assert tar.extractfile("a").read() == b"old"
    await resolve(store.delete(snapshot))
    assert snapshot not in await resolve(store.list())


def test_a_servers_url_is_never_taken_for_a_folder(server_url, sb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Sandbox.connect(server_url) as remote:
        snapshot = remote.snapshot()
    for misuse in (
        lambda: sb.restore(snapshot),
        lambda: Sandbox(snapshot=snapshot),
        lambda: cagekit.SnapshotStore().delete(snapshot),
        lambda: cagekit.SnapshotStore(server_url).list(),
    ):
        with pytest.raises(cagekit.InvalidArgument, match=r"SnapshotStore\.connect"):
            misuse()
    assert "http:" not in os.listdir()


@pytest.mark.parametrize("is_remote", [False, True])
def test_port_url_leads_to_a_web_server(server_url, is_remote):
    with Sandbox.connect(server_url) if is_remote else Sandbox() as sb:
        sb.files.write("index.html", "hello")
        sb.processes.start(WEB_SERVER)
        sb.run(WAIT_FOR_WEB_SERVER, check=True)
        link = urlsplit(sb.port_url(8000))

        # Not every resolver knows that the names below `localhost` are loopback.
        connection = http.client.HTTPConnection("127.0.0.1", link.port, timeout=60)
        connection.request("GET", f"/?{link.query}", headers={"Host": link.netloc})
        assert connection.getresponse().read() == b"hello"
        connection.close()
