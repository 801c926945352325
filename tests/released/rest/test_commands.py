"""Running commands: `exec`, and the terminal's WebSocket."""

import json

import pytest
from websockets.exceptions import ConnectionClosedOK, InvalidStatus

from rest_client import TIMEOUT, answer, assert_includes, assert_refused

# The lock is free again only once this command has been killed.
HOLD_LOCK = "flock lock sh -c 'echo ready; sleep 1000'"


def test_exec_runs_a_script(sandbox):
    result = sandbox.run("echo out; echo problem >&2; exit 3")
    assert_includes(result, {"stdout": "out\n", "stderr": "problem\n", "exit_code": 3})
    assert_includes(result, {"signal": None, "limit": None, "timed_out": False, "denials": []})


def test_exec_runs_a_list_with_no_shell(sandbox):
    assert sandbox.run(["printf", "[%s]", "a b", "$HOME"])["stdout"] == "[a b][$HOME]"


def test_exec_takes_stdin_env_and_cwd(sandbox):
    sandbox.sh("mkdir folder")
    result = sandbox.run("cat; echo $NAME; pwd", stdin="in\n", env={"NAME": "env"}, cwd="folder")
    assert result["stdout"] == "in\nenv\n/workspace/folder\n"


def test_exec_replaces_bytes_that_are_not_utf8(sandbox):
    assert sandbox.sh(r"printf 'é\377'") == "é\ufffd"


def test_exec_reports_a_signal(sandbox):
    assert_includes(sandbox.run("kill -TERM $$"), {"exit_code": 143, "signal": 15})


@pytest.mark.parametrize("timeout", ["100ms", 0.1])
def test_exec_kills_a_command_at_its_timeout(sandbox, timeout):
    assert sandbox.run("sleep 100", timeout=timeout)["timed_out"] is True


def test_exec_reports_what_the_network_policy_refused(api):
    result = api.start(profile="online").run("curl -s http://blocked.test")
    [denial] = result["denials"]
    assert_includes(denial, {"host": "blocked.test", "port": 80, "rule": "blocked.test"})
    assert denial["reason"]


def test_exec_refuses_a_wrong_body(sandbox):
    for body in {}, {"command": "true", "no_such_field": 1}:
        assert_refused(sandbox.request("POST", "/exec", json=body), 400, "InvalidArgument")


def test_exec_streams_and_is_killed_when_its_client_leaves(sandbox):
    with sandbox.events(HOLD_LOCK) as events:
        name, data = next(events)
        assert (name, data["text"]) == ("stdout", "ready\n")
        assert sandbox.run("flock --nonblock lock true")["exit_code"] == 1
    assert sandbox.sh("flock lock echo free") == "free"


def test_exec_ends_with_an_error_if_its_sandbox_closes(sandbox):
    with sandbox.events("echo ready; sleep 1000") as events:
        next(events)
        answer(sandbox.request("DELETE"), 204)
        name, error = list(events)[-1]
    assert (name, error["code"]) == ("error", "SandboxClosed")
    assert error["message"]


def read_until(terminal, wanted):
    """Reads the terminal's output, which comes in binary messages, up to these bytes."""
    output = b""
    while wanted not in output:
        message = terminal.recv(TIMEOUT)
        if isinstance(message, bytes):
            output += message


def read_ending(terminal):
    while True:
        message = terminal.recv(TIMEOUT)
        if isinstance(message, str) and json.loads(message)["type"] in ("exit", "error"):
            return json.loads(message)


def test_the_terminal_is_a_shell_of_80_by_24_by_default(sandbox):
    with sandbox.terminal() as terminal:
        terminal.send(b"stty size\n")
        read_until(terminal, b"24 80")
        terminal.send(json.dumps({"type": "input", "text": "exit 3\n"}))
        ending = read_ending(terminal)
        assert_includes(ending, {"type": "exit", "exit_code": 3, "signal": None, "limit": None})
        assert_includes(ending, {"timed_out": False, "denials": []})
        with pytest.raises(ConnectionClosedOK):
            terminal.recv(TIMEOUT)


def test_the_terminal_takes_a_command_and_a_size_that_can_change(sandbox):
    command = "while :; do stty size; sleep 0.02; done"
    with sandbox.terminal(command=command, columns=100, rows=30) as terminal:
        read_until(terminal, b"30 100")
        terminal.send(json.dumps({"type": "resize", "columns": 120, "rows": 40}))
        read_until(terminal, b"40 120")
        terminal.send(b"\x03")
        assert read_ending(terminal)["exit_code"] == 130


def test_the_terminal_reports_a_wrong_message(sandbox):
    with sandbox.terminal(command="cat") as terminal:
        terminal.send(json.dumps({"type": "no_such_type"}))
        ending = read_ending(terminal)
    assert_includes(ending, {"type": "error", "code": "InvalidArgument"})
    assert ending["message"]


def test_the_terminal_is_killed_when_its_client_leaves(sandbox):
    with sandbox.terminal(command=HOLD_LOCK) as terminal:
        read_until(terminal, b"ready")
        assert sandbox.run("flock --nonblock lock true")["exit_code"] == 1
    assert sandbox.sh("flock lock echo free") == "free"


def test_the_terminal_needs_a_token_and_a_websocket(server, sandbox):
    assert_refused(sandbox.request("GET", "/terminal"), 400, "InvalidArgument")
    sandbox.api = server.client(token=None)
    with pytest.raises(InvalidStatus) as refusal:
        sandbox.terminal()
    assert refusal.value.response.status_code == 401
