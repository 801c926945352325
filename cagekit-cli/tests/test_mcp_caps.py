"""The caps of `mcp --http`."""

import contextlib
import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

TOKEN = "a-canary-that-is-the-token"
HEADERS = {
    "Authorization": f"Bearer {TOKEN}",
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
}
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "", "version": ""},
}


class Server:
    def __init__(self, port, cleanup):
        self.port, self.cleanup = port, cleanup

    def dial(self):
        return self.cleanup.enter_context(socket.create_connection(("127.0.0.1", self.port), 60))

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        return self.cleanup.enter_context(contextlib.closing(connection))

    def send(self, method, params=None, session=None, over=None, verb="POST"):
        """Gives the response, with its body as `text`."""
        connection = over or self.connect()
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
        headers = HEADERS | ({"Mcp-Session-Id": session} if session else {})
        connection.request(verb, "/mcp", json.dumps(message), headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        if not over:
            connection.close()
        return response

    def greet(self, over=None):
        return self.send("initialize", HELLO, over=over)


@pytest.fixture
def serve(cagekit):
    with contextlib.ExitStack() as cleanup:

        def serve(*flags):
            process = cagekit.start("mcp", "--http", 0, *flags, env={"CAGEKIT_TOKEN": TOKEN})
            cleanup.enter_context(process)
            cleanup.callback(process.terminate)
            address = process.stderr.readline().decode().split("/")[2]
            return Server(int(address.split(":")[1]), cleanup)

        yield serve


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_idle_sockets_keep_no_client_waiting(serve):
    # With this timeout, a client that had to wait for one of them would never get its answer.
    server = serve("--client-timeout", "1h")
    known = server.connect()
    session = server.greet(known).getheader("Mcp-Session-Id")
    strangers = [server.dial() for _ in range(520)]
    assert server.greet().status == 200
    assert strangers[0].recv(1) == b""
    assert server.send("ping", session=session, over=known).status == 200


def test_connections_are_capped(serve):
    server = serve("--max-connections", 2, "--client-timeout", "1h")
    held = [server.connect() for _ in range(2)]
    assert [server.greet(connection).status for connection in held] == [200, 200]
    refused = server.greet()
    assert (refused.status, "2 connections" in refused.text) == (429, True)
    held[0].close()
    eventually(lambda: server.greet().status == 200)


def test_sessions_are_capped_even_when_they_open_at_once(serve):
    server = serve("--max-sessions", 5)
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda _: server.greet(), range(40)))
    sessions = [it.getheader("Mcp-Session-Id") for it in answers if it.status == 200]
    assert len(sessions) == 5
    assert sum(it.status == 429 and "--max-sessions" in it.text for it in answers) == 35
    assert server.send("ping", session=sessions[0]).status == 200
    assert server.send("", session=sessions[0], verb="DELETE").status == 202
    assert [server.greet().status for _ in range(2)] == [200, 429]


def test_an_idle_session_ends_with_its_sandbox_and_a_busy_one_stays(cagekit, serve):
    log = cagekit.home / "log.jsonl"
    server = serve("--max-sessions", 1, "--idle-timeout", "3s", "--audit", log)
    session = server.greet().getheader("Mcp-Session-Id")
    call = {"name": "shell_exec", "arguments": {"command": "sleep 4; echo $((6 * 7))"}}
    assert "42" in server.send("tools/call", call, session).text
    eventually(lambda: '"closed"' in log.read_text())
    eventually(lambda: server.greet().status == 200)
    assert server.send("ping", session=session).status == 404


def test_requests_are_capped_by_rate(serve):
    server = serve("--max-rate", 1)
    refused = [it for it in (server.greet() for _ in range(20)) if it.status == 429]
    assert refused[0].getheader("Retry-After") == "1"


def head(length):
    lines = [f"{name}: {value}" for name, value in HEADERS.items()]
    lines += ["Host: localhost", f"Content-Length: {length}"]
    return "\r\n".join(["POST /mcp HTTP/1.1", *lines, "", ""]).encode()


def test_a_client_that_stalls_or_sends_too_much_is_dropped(serve):
    server = serve("--client-timeout", "3s")
    silent = server.dial()
    (stalled := server.dial()).sendall(head(10) + b"{")
    (large := server.dial()).sendall(head((32 << 20) + 1))
    assert b" 413 " in large.recv(4096)
    assert b" 408 " in stalled.recv(4096)
    assert silent.recv(4096) == b""


def test_a_cap_needs_http(cagekit):
    assert "--http" in cagekit("mcp", "--max-sessions", 1, code=125)[1]
