"""E2B's calls for commands and terminals, `process.Process`."""

import pytest

from e2b_client import encode
from rest_client import assert_includes


@pytest.fixture
def sandbox(e2b):
    return e2b.create()


def test_start_streams_the_output_and_the_end(sandbox):
    script = "echo $$ $NAME $PWD; echo problem >&2; exit 3"
    process = {"cmd": "/bin/sh", "args": ["-c", script], "envs": {"NAME": "value"}, "cwd": "/tmp"}
    with sandbox.stream("Start", process=process) as stream:
        stream.finish()
    assert stream.output["stdout"] == f"{stream.pid} value /tmp\n"
    assert stream.output["stderr"] == "problem\n"
    assert_includes(stream.end, {"exitCode": 3, "exited": True})
    assert "3" in stream.end["status"]
    assert stream.end["error"]
    assert stream.error is None


def test_stdin_can_be_closed_from_the_start(sandbox):
    with sandbox.start("cat", stdin=False) as stream:
        stream.finish()
    assert stream.end["exitCode"] == 0
    assert not stream.end.get("error")


def test_input_is_sent_until_it_is_closed(sandbox):
    with sandbox.start("tr a-z A-Z", stdin=True) as stream:
        process = {"pid": stream.pid}
        sandbox.process("SendInput", process=process, input={"stdin": encode("text")})
        sandbox.process("CloseStdin", process=process)
        stream.finish()
    assert stream.output["stdout"] == "TEXT"


def test_a_command_outlasts_its_client_and_can_be_found_again(sandbox):
    config = {"cmd": "/bin/cat", "args": ["-u"], "envs": {"NAME": "value"}, "cwd": "/tmp"}
    with sandbox.stream("Start", process=config, tag="mine", stdin=True) as stream:
        pid = stream.pid
    [listed] = sandbox.process("List")["processes"]
    assert_includes(listed, {"pid": pid, "tag": "mine"})
    assert_includes(listed["config"], config)

    for process in {"pid": pid}, {"tag": "mine"}:
        with sandbox.stream("Connect", process=process) as stream:
            assert stream.pid == pid
            sandbox.process("SendInput", process=process, input={"stdin": encode("again")})
            stream.read_until("stdout", "again")


@pytest.mark.parametrize(("signal", "code"), [("SIGNAL_SIGTERM", 143), ("SIGNAL_SIGKILL", 137)])
def test_a_signal_ends_a_command(sandbox, signal, code):
    with sandbox.start("echo ready; exec sleep 1000") as stream:
        stream.read_until("stdout", "ready")
        sandbox.process("SendSignal", process={"pid": stream.pid}, signal=signal)
        stream.finish()
    assert stream.end["exitCode"] == code
    assert not stream.end.get("exited")
    assert not sandbox.process("List").get("processes")


def test_a_missing_command_is_not_found(sandbox):
    process = {"tag": "no-such-tag"}
    error = sandbox.process("SendSignal", status=404, process=process, signal="SIGNAL_SIGKILL")
    assert error["code"] == "not_found"
    assert error["message"]
    with sandbox.stream("Connect", process=process) as stream:
        assert stream.error["code"] == "not_found"


def test_the_timeout_header_ends_a_stream(sandbox):
    with sandbox.start("sleep 100", headers={"Connect-Timeout-Ms": "100"}) as stream:
        stream.finish()
    assert stream.error["code"] == "deadline_exceeded"


def test_a_terminal_takes_keys_and_can_be_resized(sandbox):
    script = "while :; do stty size; sleep 0.02; done"
    with sandbox.start(script, pty={"size": {"cols": 100, "rows": 30}}) as stream:
        process = {"pid": stream.pid}
        stream.read_until("pty", "30 100")
        sandbox.process("Update", process=process, pty={"size": {"cols": 120, "rows": 40}})
        stream.read_until("pty", "40 120")
        sandbox.process("SendInput", process=process, input={"pty": encode("typed")})
        stream.read_until("pty", "typed")


def test_the_login_header_names_the_user(sandbox):
    def start_as(user):
        login = {"Authorization": f"Basic {encode(f'{user}:')}"}
        with sandbox.start("echo ran", headers=login) as stream:
            stream.finish()
        return stream

    assert start_as("user").output["stdout"] == "ran\n"
    refused = start_as("no-such-user")
    assert refused.pid is None
    assert "no-such-user" in refused.error["message"]
