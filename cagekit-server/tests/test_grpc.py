"""What a gRPC client can do with a sandbox."""

import json
import os
import signal

import pytest
from grpc_client import GrpcClient, failure_of, messages, read_until, shell
from serving import eventually, expect_json, is_sleep_running, unique_sleep_argument

ECHO_SERVER = """
import socket
listener = socket.create_server(("127.0.0.1", 8000))
print("listening", flush=True)
connection, _ = listener.accept()
connection.sendall(connection.makefile("rb").read().upper())
"""


@pytest.fixture
def client(server):
    return GrpcClient(server)


@pytest.fixture
def sandbox_id(client):
    return client.Create().id


def test_a_sandbox_is_started_described_and_closed(client, api):
    created = client.Create(narrowing={"labels": {"a": "b"}, "files": {"f": b"text"}})
    assert (created.profile, created.labels["a"]) == ("default", "b")
    assert created.details.enforcement["filesystem"].level == "enforced"
    assert client.sh(created.id, "cat f; pwd") == f"text{created.details.workdir}"
    assert client.Get(sandbox=created.id) == created
    assert [listed.id for listed in client.List().sandboxes] == api.ids() == [created.id]
    assert client.GetUsage(sandbox=created.id).peak_memory_bytes > 0
    client.Close(sandbox=created.id)
    assert api.ids() == []


def test_a_command_has_input_output_and_an_exit(client, sandbox_id):
    command = shell("cat; pwd; echo $A >&2; exit 3", env={"A": "b"}, cwd="/tmp")
    events = client.Run(sandbox=sandbox_id, command=command, stdin=b"\xff")
    assert b"".join(event.stdout for event in events) == b"\xff/tmp\n"
    assert b"".join(event.stderr for event in events) == b"b\n"
    assert events[-1].exit.exit_code == 3
    endless = shell("sleep 2000", timeout={"nanos": 50_000_000})
    assert client.Run(sandbox=sandbox_id, command=endless)[-1].exit.timed_out


def test_output_arrives_while_a_command_runs_and_cancelling_kills_it(client, sandbox_id):
    argument = unique_sleep_argument()
    request = messages.RunRequest(sandbox=sandbox_id, command=shell(f"echo up; sleep {argument}"))
    events = client.begin("Run", request)
    read_until(events, b"up")
    eventually(lambda: is_sleep_running(argument))
    events.cancel()
    eventually(lambda: not is_sleep_running(argument))


def test_a_process_takes_input_and_signals(client, sandbox_id):
    start = {"sandbox": sandbox_id, "command": shell("cat; echo closed; exec sleep 2000")}
    with client.conversation("Spawn", start=start) as (send, events):
        assert next(events).started > 0
        send(stdin=b"hello")
        read_until(events, b"hello")
        send(close_stdin={})
        read_until(events, b"closed")
        send(signal=signal.SIGTERM)
        assert list(events)[-1].exit.signal == signal.SIGTERM


def test_a_terminal_is_resized_left_and_joined_again(client, sandbox_id):
    size = {"columns": 91, "rows": 17}
    start = {"sandbox": sandbox_id, "command": shell("exec sh"), "terminal": size, "name": "main"}
    with client.conversation("Attach", start=start) as (send, events):
        pid = next(events).started
        send(stdin=b"KEPT=42; stty size\n")
        read_until(events, b"17 91")
        send(resize={"columns": 50, "rows": 9})
        send(stdin=b"stty size\n")
        read_until(events, b"9 50")
    with client.conversation("Attach", start=start) as (send, events):
        assert next(events).started == pid
        send(stdin=b"exit $KEPT\n")
        assert list(events)[-1].exit.exit_code == 42


def test_a_file_moves_in_pieces_and_an_unfinished_write_changes_nothing(client, sandbox_id):
    content = os.urandom(3 << 20)
    pieces = [{"data": content[at : at + (1 << 20)]} for at in range(0, len(content), 1 << 20)]
    head = {"sandbox": sandbox_id, "path": "a/f", "mode": 0o750}
    assert client.call("WriteFile", head, *pieces, {"last": True}).bytes == len(content)
    assert failure_of(client.call, "WriteFile", head, {"data": b"new"})[0] == "INVALID_ARGUMENT"
    assert client.read(sandbox_id, "a/f") == content
    assert client.read(sandbox_id, "a/f", offset=5, length=3) == content[5:8]
    assert client.Stat(sandbox=sandbox_id, path="a/f").mode == 0o750


def test_files_are_listed_edited_searched_moved_and_removed(client, sandbox_id):
    client.MakeDir(sandbox=sandbox_id, path="a/b")
    client.WriteFile(sandbox=sandbox_id, path="f", data=b"one\ntwo\n", last=True)
    client.Rename(sandbox=sandbox_id, path="f", new_path="a/b/g")
    assert client.Edit(sandbox=sandbox_id, path="a/b/g", old="two", new="three").replacements == 1
    [match] = client.Search(sandbox=sandbox_id, pattern="thr+").matches
    assert (match.path, match.line, match.text) == ("a/b/g", 2, "three")
    listing = client.ListFiles(sandbox=sandbox_id, path="a", recursive=True)
    assert [entry.path for entry in listing.entries] == ["b", "b/g"]
    client.Remove(sandbox=sandbox_id, path="a", recursive=True)
    assert client.sh(sandbox_id, "ls -A") == ""


def test_a_tree_is_downloaded_and_uploaded(client, sandbox_id):
    client.sh(sandbox_id, "mkdir -p a/b; echo text >a/b/f; ln -s b/f a/link")
    pieces = client.Download(sandbox=sandbox_id, path="a")
    client.Upload(sandbox=sandbox_id, path="copy", pieces=pieces, last=True)
    assert client.sh(sandbox_id, "readlink copy/link; cat copy/link") == "b/f\ntext"
    outside = [{"entry": {"path": b"../outside", "mode": 0o755, "folder": {}}}]
    failure = failure_of(client.Upload, sandbox=sandbox_id, path="copy", pieces=outside, last=True)
    assert failure[0] == "INVALID_ARGUMENT"
    assert client.sh(sandbox_id, "ls") == "a\ncopy"


def test_a_tunnel_reaches_a_port_and_passes_a_shutdown_on(client, sandbox_id):
    assert "nothing answers" in failure_of(client.Tunnel, sandbox=sandbox_id, port=8000)[2]
    job = client.StartProcess(
        sandbox=sandbox_id, program={"argv": {"names": ["python3", "-c", ECHO_SERVER]}}
    )
    assert (
        "listening" in client.ReadProcess(sandbox=sandbox_id, id=job.id, wait={"seconds": 100}).text
    )
    chunks = client.call(
        "Tunnel", {"sandbox": sandbox_id, "port": 8000, "data": b"a"}, {"data": b"b"}
    )
    assert b"".join(chunk.data for chunk in chunks) == b"AB"
    assert chunks[-1].data == b""


def test_code_tools_and_background_processes(client, sandbox_id):
    client.RunCode(sandbox=sandbox_id, code="a = 6", context="own")
    assert client.RunCode(sandbox=sandbox_id, code="a * 7", context="own").value == "42"
    client.CloseContext(sandbox=sandbox_id, context="own")
    assert client.RunCode(sandbox=sandbox_id, code="a", context="own").error.name == "NameError"
    arguments = json.dumps({"command": "echo hello"})
    assert (
        client.CallTool(sandbox=sandbox_id, tool="shell_exec", arguments_json=arguments).text
        == "hello\n"
    )
    job = client.StartProcess(sandbox=sandbox_id, program={"shell": "sleep 2000"})
    assert list(client.ListProcesses(sandbox=sandbox_id).jobs) == [job]
    assert client.KillProcess(sandbox=sandbox_id, id=job.id).exit.signal == signal.SIGKILL


def test_snapshots_are_shared_with_rest(client, api, sandbox_id):
    client.sh(sandbox_id, "echo old >f")
    snapshot = client.TakeSnapshot(sandbox=sandbox_id).id
    client.sh(sandbox_id, "echo new >f")
    assert client.Diff(sandbox=sandbox_id, snapshot=snapshot).changed == ["f"]
    assert client.sh(client.Fork(sandbox=sandbox_id).id, "cat f") == "new"
    client.Restore(sandbox=sandbox_id, snapshot=snapshot)
    assert client.sh(sandbox_id, "cat f") == "old"
    exported = b"".join(chunk.data for chunk in client.ExportSnapshot(snapshot=snapshot))
    assert exported == api.get(f"/api/v1/snapshots/{snapshot}/archive").content
    client.DeleteSnapshot(snapshot=snapshot)
    assert expect_json(api.get("/api/v1/snapshots")) == {"snapshots": []}


def test_a_watch_tells_of_a_pause_and_of_the_end(client, sandbox_id):
    with client.conversation("Watch", sandbox=sandbox_id, revision=7) as (_, events):
        first = next(events)
        assert (first.revision, first.state.paused) == (7, False)
        client.Pause(sandbox=sandbox_id)
        assert next(events).state.paused
        client.Resume(sandbox=sandbox_id)
        client.CloseAfter(sandbox=sandbox_id, delay={"nanos": 1_000_000})
        assert failure_of(list, events)[0] == "ABORTED"


def test_sigterm_ends_a_watch_and_lets_a_command_finish(server, client, sandbox_id):
    start = {"sandbox": sandbox_id, "command": shell("read line; echo $line")}
    with (
        client.conversation("Watch", sandbox=sandbox_id) as (_, watch),
        client.conversation("Spawn", start=start) as (send, events),
    ):
        next(watch)
        next(events)
        server.process.terminate()
        assert failure_of(next, watch)[:2] == ("UNAVAILABLE", "Stopping")
        send(stdin=b"done\n")
        read_until(events, b"done")
    assert server.stop() == 0
