"""The allowlist, secrets and forwarded ports. Every server is the test's own, on loopback."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cagekit
import pytest

PINNED_HOSTS = {"api.example.test": "127.0.0.1", "admin.example.test": "127.0.0.1"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.keys.append(self.headers["X-Key"])
        self.send_response(200)
        self.send_header("Content-Length", "5")
        self.end_headers()
        self.wfile.write(b"hello")

    def log_message(self, *_arguments):
        pass


@pytest.fixture
def server():
    """Answers `hello`, and keeps each request's `X-Key` header in `keys`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


async def test_a_denial_names_the_rule_that_allows_the_host(start, done, shell, server):
    port = server.server_port
    fetch = f"curl -sf http://admin.example.test:{port}"
    sb = await start(network=f"api.example.test:{port}", pinned_hosts=PINNED_HOSTS)
    denial = (await done(sb.run(fetch))).denials[0]
    assert isinstance(denial, cagekit.Denial)
    assert (denial.host, denial.port) == ("admin.example.test", port)
    assert denial.reason
    assert denial.host in denial.message
    assert str(denial) == denial.message
    assert server.keys == []

    allowed = await start(network=[denial.rule], pinned_hosts=PINNED_HOSTS)
    assert await shell(allowed, fetch) == "hello"


async def test_a_deny_rule_wins(start, done, shell, server):
    port = server.server_port
    sb = await start(
        network=[f"*.example.test:{port}"],
        deny_network=["admin.example.test"],
        pinned_hosts=PINNED_HOSTS,
    )
    assert await shell(sb, f"curl -sf http://api.example.test:{port}") == "hello"
    cell = await done(sb.run_code(f"curl -sf http://admin.example.test:{port}", "bash"))
    assert (cell.stdout, cell.denials[0].host) == ("", "admin.example.test")


async def test_a_secret_reaches_only_its_host(start, shell, server):
    port = server.server_port
    secrets = {
        "FIRST": cagekit.Secret(value="dummy-key-in-the-policy", send_to=["api.example.test"]),
        "SECOND": cagekit.Secret(from_env="RELEASED_KEY", send_to="api.example.test"),
    }
    sb = await start(network=f"*.example.test:{port}", pinned_hosts=PINNED_HOSTS, secrets=secrets)
    placeholders = await shell(sb, 'printf %s "$FIRST $SECOND"')
    assert "dummy-key" not in placeholders
    for host in ("api", "admin"):
        await shell(sb, f'curl -sf -H "X-Key: $FIRST $SECOND" http://{host}.example.test:{port}')
    assert server.keys == ["dummy-key-in-the-policy dummy-key-from-the-host", placeholders]


async def test_a_forwarded_port_reaches_a_server_inside(sb, done):
    program = """
import socket
server = socket.create_server(("127.0.0.1", 8000))
print(flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(b"hello")
"""
    process = await done(sb.spawn(["python3", "-c", program]))
    assert await done(process.stdout.readline()) == b"\n"
    for address in (await done(sb.forward(8000)), await done(sb.forward(port=8000))):
        assert isinstance(address, cagekit.Address)
        assert tuple(address) == ("127.0.0.1", address.port)
        assert str(address) == f"{address.host}:{address.port}"
        assert address.url == f"http://{address}"
        with socket.create_connection(address, timeout=120) as client:
            assert client.makefile("rb").read() == b"hello"
