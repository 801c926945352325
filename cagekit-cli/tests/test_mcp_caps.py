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
INITIALIZE_PARAMS = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "", "version": ""},
}


class Server:
    def __init__(self, port, cleanup):
        self.port = port
        self.cleanup = cleanup

    def raw_connection(self):
        return self.cleanup.enter_context(socket.create_connection(("127.0.0.1", self.port), 60))

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        return self.cleanup.enter_context(contextlib.closing(connection))

    def send(self, method, params=None, session=None, reuse=None, verb="POST"):
        """Sends a request, over `reuse` if given. The response has its body as `text`."""
        connection = reuse or self.connect()
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
        headers = HEADERS | ({"Mcp-Session-Id": session} if session else {})
        connection.request(verb, "/mcp", json.dumps(message), headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        if not reuse:
            connection.close()
        return response

    def initialize(self, reuse=None):
        return self.send("initialize", INITIALIZE_PARAMS, reuse=reuse)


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


def test_idle_sockets_do_not_block_a_client(serve):
    # With this timeout, a client that had to wait for an idle socket would never get its answer.
    server = serve("--client-timeout", "1h")
    authenticated = server.connect()
    session = server.initialize(authenticated).getheader("Mcp-Session-Id")
    unauthenticated = [server.raw_connection() for _ in range(520)]
    assert server.initialize().status == 200
    assert unauthenticated[0].recv(1) == b""
    assert server.send("ping", session=session, reuse=authenticated).status == 200


def test_connections_are_capped(serve):
    server = serve("--max-connections", 2, "--client-timeout", "1h")
    held = [server.connect() for _ in range(2)]
    assert [server.initialize(connection).status for connection in held] == [200, 200]
    refused = server.initialize()
    assert (refused.status, "2 connections" in refused.text) == (429, True)
    held[0].close()
    eventually(lambda: server.initialize().status == 200)


def test_sessions_are_capped_even_when_they_open_at_once(serve):
    server = serve("--max-sessions", 5)
    with ThreadPoolExecutor(20) as pool:
        responses = list(pool.map(lambda _: server.initialize(), range(40)))
    sessions = [
        response.getheader("Mcp-Session-Id") for response in responses if response.status == 200
    ]
    assert len(sessions) == 5
    refused = [response for response in responses if response.status == 429]
    assert sum("--max-sessions" in response.text for response in refused) == 35
    assert server.send("ping", session=sessions[0]).status == 200
    assert server.send("", session=sessions[0], verb="DELETE").status == 202
    assert [server.initialize().status for _ in range(2)] == [200, 429]


def test_an_idle_session_ends_with_its_sandbox_and_a_busy_one_stays(cagekit, serve):
    log = cagekit.home / "log.jsonl"
    server = serve("--max-sessions", 1, "--idle-timeout", "3s", "--audit", log)
    session = server.initialize().getheader("Mcp-Session-Id")
    call = {"name": "shell_exec", "arguments": {"command": "sleep 4; echo $((6 * 7))"}}
    assert "42" in server.send("tools/call", call, session).text
    eventually(lambda: '"closed"' in log.read_text())
    eventually(lambda: server.initialize().status == 200)
    assert server.send("ping", session=session).status == 404


def test_requests_are_capped_by_rate(serve):
    server = serve("--max-rate", 1)
    responses = [server.initialize() for _ in range(20)]
    refused = [response for response in responses if response.status == 429]
    assert refused[0].getheader("Retry-After") == "1"


def request_head(length):
    lines = [f"{name}: {value}" for name, value in HEADERS.items()]
    lines += ["Host: localhost", f"Content-Length: {length}"]
    return "\r\n".join(["POST /mcp HTTP/1.1", *lines, "", ""]).encode()


def test_a_client_that_stalls_or_sends_too_much_is_dropped(serve):
    server = serve("--client-timeout", "3s")
    silent = server.raw_connection()
    stalled = server.raw_connection()
    stalled.sendall(request_head(10) + b"{")
    large = server.raw_connection()
    large.sendall(request_head((32 << 20) + 1))
    assert b" 413 " in large.recv(4096)
    assert b" 408 " in stalled.recv(4096)
    assert silent.recv(4096) == b""


def test_a_cap_needs_http(cagekit):
    assert "--http" in cagekit("mcp", "--max-sessions", 1, code=125)[1]
