"""`ls`, `exec`, `attach` and `kill`, against a server that each test starts on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
import uuid

import pytest
from test_terminal import Terminal

TOKEN = uuid.uuid4().hex
DETACH = "\x10\x11"


class Server:
    """A running server. The command's variables point at it."""

    def __init__(self, cagekit, *flags):
        cagekit.env["CAGEKIT_TOKEN"] = TOKEN
        log = cagekit.home / "server.log"
        with log.open("w") as stderr:
            self.process = cagekit.start("serve", "--port", 0, *flags, stderr=stderr)
        while not (found := re.search(r"serving at (\S+)\n", log.read_text())):
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.01)
        self.url = cagekit.env["CAGEKIT_SERVER"] = found[1]

    def post(self, route, **body):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        data = json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/api/v1/{route}", data, headers)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request) as response:
            return json.loads(response.read() or "null")

    def start_sandbox(self, **request):
        return self.post("sandboxes", **request)["id"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate(timeout=60)


@pytest.fixture
def server(cagekit):
    with Server(cagekit, "--drain", "100ms") as server:
        yield server


@pytest.fixture
def sandbox(server):
    return server.start_sandbox()


def listed_ids(cagekit):
    return [info["id"] for info in json.loads(cagekit("ls", "--json")[0])]


def attach(cagekit, *arguments):
    terminal = Terminal(cagekit, "attach", *arguments, env={"TERM": "vt100"})
    terminal.expect("to detach")
    return terminal


def test_ls_prints_a_table_or_json_with_the_labels_escaped(cagekit, server):
    assert listed_ids(cagekit) == []
    hostile = "a\x1b]0;x\a\nb\tc\u202e"
    first, second = server.start_sandbox(labels={"job": hostile}), server.start_sandbox()
    server.post(f"sandboxes/{second}/pause")

    heading, *rows = (line.split() for line in cagekit("ls")[0].splitlines())
    assert heading == ["ID", "PROFILE", "BACKEND", "STATE", "CREATED", "LABELS"]
    assert [row[:4] for row in rows] == [
        [first, "default", "landlock", "running"],
        [second, "default", "landlock", "paused"],
    ]
    assert r"job=a\u001b]0;x\u0007\nb\tc\u202e" in rows[0][5]

    text = cagekit("ls", "--json")[0]
    assert text.isascii()
    described = json.loads(text)
    assert described[0]["labels"]["job"] == hostile
    assert [info["paused"] for info in described] == [False, True]


def test_kill_closes_every_sandbox_that_it_can(cagekit, server):
    first, second, third = (server.start_sandbox() for _ in range(3))
    assert cagekit("kill", first) == ["", ""]
    errors = cagekit("kill", first, "\x1b[2J", second, code=125)[1]
    assert errors.count("cannot close") == 2
    assert "\x1b" not in errors
    assert listed_ids(cagekit) == [third]


def test_a_wrong_token_address_or_id_is_explained(cagekit, server):
    assert "set CAGEKIT_TOKEN" in cagekit("ls", env={"CAGEKIT_TOKEN": ""}, code=125)[1]
    assert "token" in cagekit("ls", env={"CAGEKIT_TOKEN": "wrong"}, code=125)[1]
    assert "no server's URL" in cagekit("ls", "--server", "nonsense", code=125)[1]
    assert "sandbox" in cagekit("exec", "unknown", "true", code=125)[1]
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        assert f"cannot connect to {url}" in cagekit("ls", "--server", url, code=125)[1]


def test_a_server_with_tls_is_verified(cagekit):
    key, certificate = cagekit.home / "key.pem", cagekit.home / "certificate.pem"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True)
    with Server(cagekit, "--tls-cert", certificate, "--tls-key", key):
        assert "certificate" in cagekit("ls", code=125)[1]
        assert cagekit("ls", "--json", "--ca-file", certificate)[0] == "[]\n"


def test_exec_passes_the_streams_and_the_exit_code(cagekit, sandbox):
    data = os.urandom(3 << 20)
    script = "cat; echo warning >&2; exit 3"
    out, err = cagekit("exec", sandbox, "--", "sh", "-c", script, input=data, code=3)
    assert (out.encode(errors="surrogateescape"), err) == (data, "warning\n")
    cagekit("exec", sandbox, "no-such-program", code=127)
    assert listed_ids(cagekit) == [sandbox]


def test_exec_takes_variables_a_folder_and_a_timeout(cagekit, sandbox):
    flags = ["-e", "A=1", "-e", "B", "--cwd", "/tmp"]
    script = "echo $A $B $PWD $CAGEKIT_TOKEN"
    assert cagekit("exec", *flags, sandbox, "sh", "-c", script, env={"B": "2"})[0] == "1 2 /tmp\n"
    assert "is not set" in cagekit("exec", *flags, sandbox, "true", code=125)[1]
    assert "--timeout" in cagekit("exec", "--timeout", "50ms", sandbox, "sleep", 100, code=137)[1]


def test_exec_does_not_wait_for_a_background_job(cagekit, sandbox):
    assert cagekit("exec", sandbox, "sh", "-c", "sleep 1000 & echo left")[0] == "left\n"


def test_exec_passes_signals_on_and_stops_for_a_closed_pipe(cagekit, sandbox):
    script = "trap 'exit 7' TERM; echo up; sleep 100 & wait"
    with cagekit.start("exec", sandbox, "sh", "-c", script) as process:
        assert process.stdout.readline() == b"up\n"
        process.terminate()
        assert process.wait(60) == 7
    with cagekit.start("exec", sandbox, "yes") as process:
        assert process.stdout.readline() == b"y\n"
        process.stdout.close()
        assert process.wait(60) == 128 + signal.SIGPIPE


def test_exec_holds_off_the_idle_timeout(cagekit, server):
    sandbox = server.start_sandbox(idle_timeout="2s")
    cagekit("exec", sandbox, "sleep", 2.5)


def test_exec_has_a_terminal_only_if_asked(cagekit, sandbox):
    Terminal(cagekit, "exec", sandbox, "test", "-t", 0).assert_exits_and_restores(1)

    script = "echo $TERM $(stty size); sleep 100"
    terminal = Terminal(cagekit, "exec", "-t", sandbox, "sh", "-c", script, env={"TERM": "vt100"})
    terminal.expect("vt100 20 90")
    terminal.type("\x03")
    terminal.assert_exits_and_restores(130)


def test_attach_follows_the_window_and_finds_the_shell_again(cagekit, sandbox):
    terminal = attach(cagekit, sandbox)
    terminal.type("echo $TERM $(stty size)\r")
    terminal.expect("vt100 20 90")
    terminal.resize(100, 30)
    terminal.type("until stty size | grep 30.100; do sleep 0.1; done\r")
    terminal.expect("30 100")
    terminal.type("x=6\r" + DETACH)
    terminal.assert_exits_and_restores(0)
    terminal.expect("still running")

    terminal = attach(cagekit, sandbox)
    terminal.type("echo $((x * 7)) $(stty size); exit 3\r")
    terminal.expect("42 20 90")
    terminal.assert_exits_and_restores(3)


def test_clients_share_a_terminal_and_a_signal_only_detaches(cagekit, sandbox):
    first = attach(cagekit, sandbox, "--", "sh")
    second = attach(cagekit, sandbox)
    first.type("x=6; echo $((x * 7))\r")
    second.expect("42")
    first.process.send_signal(signal.SIGHUP)
    first.assert_exits_and_restores(128 + signal.SIGHUP)

    other = attach(cagekit, "--name", "other", sandbox, "sh")
    other.type("exit ${x:-1}\r")
    other.assert_exits_and_restores(1)
    second.type("exit $x\r")
    second.assert_exits_and_restores(6)


def test_only_the_whole_sequence_of_keys_detaches(cagekit, sandbox):
    script = "stty raw -echo; echo up; head -c4 | od -An -c; sleep 100"
    terminal = attach(cagekit, "--detach-keys", "ctrl-a,d", sandbox, "sh", "-c", script)
    terminal.expect("up")
    terminal.type(DETACH + "\x01x")
    terminal.expect("020 021 001   x")
    terminal.type("\x01\x01d")
    terminal.assert_exits_and_restores(0)

    assert "ctrl-p" in cagekit("attach", "--detach-keys", "ctrl-", sandbox, code=125)[1]
    assert "needs a terminal" in cagekit("attach", sandbox, code=125)[1]


@pytest.mark.parametrize("ending", ["closed", "disconnected"])
def test_the_terminal_is_restored_when_the_sandbox_is_gone(cagekit, server, sandbox, ending):
    program = ["sh", "-c", "echo up; sleep 100"]
    terminals = [Terminal(cagekit, *way, sandbox, *program) for way in (["attach"], ["exec", "-t"])]
    for terminal in terminals:
        terminal.expect("up")
    if ending == "closed":
        cagekit("kill", sandbox)
    else:
        server.process.kill()
    for terminal in terminals:
        terminal.assert_exits_and_restores(125)
        terminal.expect("closed" if ending == "closed" else "connection")
