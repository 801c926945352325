"""HTTP and WebSocket clients reach a server inside a sandbox, at an origin of its own."""

import json
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from grpc_client import GrpcClient
from serving import (
    ALICE,
    BOB,
    TIMEOUT,
    Sandbox,
    assert_refused,
    eventually,
    expect_json,
    startup_error,
)
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

INSIDE_SERVER = Path(__file__).with_name("inside_server.py").read_text()
NAVIGATION = {"Sec-Fetch-Mode": "navigate", "Accept": "text/html"}


class Port:
    """Port 8000 of a sandbox. Calling it sends a request to its host, with no token of itself."""

    def __init__(self, server, sandbox):
        self.server = server
        self.sandbox = sandbox
        command = ["python3", "-c", INSIDE_SERVER, "8000"]
        expect_json(sandbox("POST", "/processes", json={"command": command}), 201)
        self.wait_for_output("listening")
        address = expect_json(sandbox("POST", "/ports/8000"))
        self.link, self.token = address["url"], address["token"]
        self.host = urlsplit(self.link).netloc
        self.header = {"Cagekit-Port-Token": self.token}
        self.cookie = {"Cookie": f"cagekit_port_token={self.token}"}
        self.client = server.client(None)

    def __call__(self, headers=(), path="/", method="GET", host=None, **options):
        self.client.cookies.clear()
        headers = [("Host", host or self.host), *(headers.items() if headers else ())]
        return self.client.request(method, self.server.url + path, headers=headers, **options)

    def wait_for_output(self, text):
        read = {"method": "POST", "route": "/processes/1/read", "json": {"wait": "1s"}}
        eventually(lambda: text in expect_json(self.sandbox(**read))["text"])

    def websocket(self, headers, query="", **options):
        url = f"ws://{self.host}/{query}"
        socket = self.server.raw_connection()
        return connect(url, sock=socket, additional_headers=headers, **options)


@pytest.fixture
def port(two_tenant_server):
    return Port(two_tenant_server, two_tenant_server.client(ALICE).start())


def test_a_request_and_its_answer_pass_through(port):
    assert port.link == f"http://{port.host}/?cagekit_token={port.token}"
    assert port.host == f"8000-{port.sandbox.id}.localhost:{port.server.port}"
    body = "a" * (1 << 20)
    response = port(port.header | {"X-Own": "kept"}, "/a%20b?c=d", "POST", content=body)
    seen = expect_json(response)
    assert (seen["path"], seen["body"], seen["headers"]["x-own"]) == ("/a%20b?c=d", body, "kept")
    assert response.headers["Set-Cookie"] == "inside=1"
    assert "Clear-Site-Data" not in response.headers
    address = GrpcClient(port.server, ALICE).OpenPort(sandbox=port.sandbox.id, port=8000)
    assert (address.url, address.token) == (port.link, port.token)
    forwards = [record for record in port.sandbox.records() if record.get("tool") == "forward"]
    assert forwards[0]["arguments"] == {"port": 8000}


@pytest.mark.parametrize("version", ["--http1.0", "--http1.1", "--http2-prior-knowledge"])
def test_curl_opens_the_link(port, version):
    argv = ["curl", "--silent", "--fail", version, "--connect-to", "::127.0.0.1:", port.link]
    output = subprocess.check_output(argv, env={"PATH": "/usr/bin"}, timeout=TIMEOUT)
    assert json.loads(output)["headers"]["host"] == port.host


def test_each_credential_opens_the_port_and_none_reaches_the_sandbox(port):
    in_query = f"/?a=1&cagekit_token={port.token}&b=2"
    own_key, own_bearer = {"X-API-Key": ALICE}, {"Authorization": f"Bearer {ALICE}"}
    for headers, path in (
        (port.header, "/"),
        (port.cookie, "/"),
        (own_key, "/"),
        (own_bearer, "/"),
        ({}, in_query),
        (port.header | port.cookie | own_key | own_bearer, in_query),
        (port.header | {"Authorization": f"Bearer {BOB}"}, "/"),
        (port.header | own_bearer | {"authorization": "Bearer twice"}, "/"),
        (port.cookie | {"Referer": port.link}, "/"),
    ):
        response = port(headers, path)
        assert expect_json(response)["path"] == ("/" if path == "/" else "/?a=1&b=2")
        assert not any(secret in response.text for secret in (port.token, ALICE, BOB)), headers

    # The control: what belongs to the server inside does reach it.
    cookies = f"a=1; {port.cookie['Cookie']}; b=2"
    own = {"authorization": "Bearer inside", "x-api-key": "inside", "referer": "http://a.test/"}
    seen = expect_json(port(own | {"Cookie": cookies}))["headers"]
    assert (own | {"cookie": "a=1; b=2"}).items() <= seen.items()


def test_e2bs_tokens_do_not_reach_the_sandbox(two_tenant_server):
    api = two_tenant_server.client(ALICE)
    request = {"network": {"allowPublicTraffic": False}}
    created = expect_json(api.post("/v2/sandboxes", json=request), 201)
    port = Port(two_tenant_server, Sandbox(api, {"id": created["sandboxID"]}))
    for_commands = {"X-Access-Token": created["envdAccessToken"]}
    assert_refused(port(for_commands), 401, "Unauthorized")
    headers = for_commands | {"E2b-Traffic-Access-Token": created["trafficAccessToken"]}
    seen = json.dumps(expect_json(port(headers)))
    assert not any(token in seen for token in headers.values())


def test_no_other_token_opens_the_port(port):
    def token_for(sandbox, number):
        return expect_json(sandbox("POST", f"/ports/{number}"))["token"]

    bob = port.server.client(BOB)
    others = [token_for(port.sandbox, 8001), token_for(port.sandbox.api.start(), 8000)]
    assert_refused(port(), 401, "Unauthorized")
    for token in "", port.token[:-1], *others, token_for(bob.start(), 8000):
        for response in (
            port({"Cagekit-Port-Token": token}),
            port({"Cookie": f"cagekit_port_token={token}"}),
            port(path=f"/?cagekit_token={token}"),
        ):
            assert_refused(response, 401, "Unauthorized")
            assert "Set-Cookie" not in response.headers
    in_name = port.host.replace(".", f".{port.token}.", 1)
    assert_refused(port(host=in_name), 401, "Unauthorized")
    assert_refused(port({"Authorization": f"Bearer {BOB}"}), 404, "SandboxNotFound")
    assert_refused(bob.post(f"{port.sandbox.path}/ports/8000"), 404, "SandboxNotFound")
    expect_json(port(port.header))


# Over plain HTTP, a browser sends `Sec-Fetch-Mode` only to localhost.
@pytest.mark.parametrize("headers", [NAVIGATION, {"Accept": "text/html,*/*"}], ids=range(2))
def test_a_browser_trades_the_link_for_a_cookie(port, headers):
    response = port(headers, f"//evil.test/?cagekit_token={port.token}&a=1")
    assert response.status_code == 303
    assert response.headers["Location"] == f"http://{port.host}//evil.test/?a=1"
    expected = f"{port.cookie['Cookie']}; Path=/; HttpOnly; SameSite=Lax"
    assert response.headers["Set-Cookie"] == expected


def test_another_page_cannot_use_the_cookie(port):
    neighbour = f"http://{port.host.replace('8000', '8001', 1)}"
    for headers in {"Origin": neighbour}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}:
        assert_refused(port(port.cookie | headers), 403, "WrongOrigin")
    expect_json(port(port.cookie | {"Origin": f"http://{port.host}"}))
    expect_json(port(port.cookie | NAVIGATION | {"Sec-Fetch-Site": "cross-site"}))


def test_a_websocket_passes_through_with_a_token(port):
    for headers, query in (
        (port.header, ""),
        (port.cookie, ""),
        ({}, f"?cagekit_token={port.token}"),
    ):
        with port.websocket(headers, query, origin=f"http://{port.host}") as websocket:
            websocket.send("hello")
            assert websocket.recv(TIMEOUT) == "hello"
    with pytest.raises(InvalidStatus, match="401"), port.websocket({}):
        pass
    with (
        pytest.raises(InvalidStatus, match="403"),
        port.websocket(port.cookie, origin="http://a.b"),
    ):
        pass
    eventually(lambda: port.sandbox.api.metric("cagekit_connections") == 1)


def test_a_ports_origin_and_the_apis_never_mix(port):
    api = port.sandbox.api
    token = {"Authorization": f"Bearer {ALICE}"}
    for path in "/healthz", "/metrics", "/api/v1/sandboxes", "/v2/sandboxes", "/files":
        assert expect_json(port(token | {"E2b-Sandbox-Id": port.sandbox.id}, path))["path"] == path
        assert_refused(port(path=path), 401, "Unauthorized")
    call = "/cagekit.v1.Sandboxes/List"
    assert (
        expect_json(port(token | {"Content-Type": "application/grpc"}, call, "POST"))["path"]
        == call
    )
    for host in f"{port.sandbox.id}.localhost", f"x-{port.sandbox.id}.localhost":
        assert_refused(port(token, "/api/v1/sandboxes", host=host), 403, "WrongHost")

    for headers in (
        {"X-Forwarded-Host": port.host},
        {"E2b-Sandbox-Id": port.sandbox.id, "E2b-Sandbox-Port": "8000"},
    ):
        response = api.get(f"/?cagekit_token={port.token}", headers=port.header | headers)
        assert response.status_code in (404, 501)
    from_page = {"Origin": f"http://{port.host}"}
    assert_refused(api.get("/api/v1/sandboxes", headers=from_page), 403, "WrongOrigin")
    assert_refused(port.server.client(port.token).get(port.sandbox.path), 401, "Unauthorized")


def test_a_port_that_cannot_answer_says_why(port):
    token = {"Authorization": f"Bearer {ALICE}"}
    unused = port.host.replace("8000", "8001", 1)
    assert_refused(port(token, host=unused), 502, "PortUnreachable", "nothing listens")
    assert_refused(port(token, "/broken"), 502, "PortUnreachable")
    # The sandbox's loopback is its own, so the server's port number leads nowhere.
    servers_own = port.host.replace("8000", str(port.server.port), 1)
    assert_refused(port(token, "/healthz", host=servers_own), 502, "PortUnreachable")
    for number in 0, 65536, "a":
        assert_refused(port.sandbox("POST", f"/ports/{number}"), 400, "InvalidArgument")
    port.sandbox("POST", "/pause")
    assert_refused(port(port.header), 409, "SandboxPaused")
    port.sandbox("DELETE")
    assert_refused(port(port.header), 404, "SandboxNotFound")


def test_a_client_that_leaves_ends_its_connection_inside(port):
    with port.server.raw_connection() as connection:
        head = f"GET /silent?cagekit_token={port.token} HTTP/1.1\r\nHost: {port.host}\r\n\r\n"
        connection.sendall(head.encode())
        port.wait_for_output("waiting")
    port.wait_for_output("the client has left")


def test_the_owner_names_the_origin(serve):
    server = serve("--port-origin", "https://Pages.test", "--max-upload", "1KiB")
    port = Port(server, server.client().start())
    assert port.link == f"https://8000-{port.sandbox.id}.pages.test/?cagekit_token={port.token}"
    assert expect_json(port(port.header))["headers"]["x-forwarded-proto"] == "https"
    assert (
        port(NAVIGATION, f"/?cagekit_token={port.token}").headers["Set-Cookie"].endswith("Secure")
    )
    for domain in "localhost", "evilpages.test", "pages.test.evil.test":
        assert_refused(port(port.header, host=f"8000-{port.sandbox.id}.{domain}"), 403, "WrongHost")
    assert expect_json(port(port.header, method="POST", content=iter([b"a", b"b"])))["body"] == "ab"
    assert_refused(port(port.header, method="POST", content="a" * 1025), 413, "TooLarge")
    assert_refused(port(port.header, method="POST", content=iter([b"a" * 1025])), 413, "TooLarge")


def test_a_client_on_another_machine_gets_no_link_to_localhost(serve):
    sandbox = serve("--allow-host", "cage.test").client().start()
    assert expect_json(sandbox("POST", "/ports/8000", headers={"Host": "cage.test"}))["url"] is None
    assert expect_json(sandbox("POST", "/ports/8000"))["url"]


def test_an_origin_that_is_wrong_or_could_be_the_apis_stops_the_start(tmp_path):
    for origin in "pages.test", "ftp://pages.test", "http://127.0.0.1", "https://pages.test/path":
        assert "not a scheme and a domain" in startup_error(tmp_path, "--port-origin", origin)
    flags = "--port-origin", "https://pages.test", "--allow-host", "1-api.pages.test"
    assert "both the API and" in startup_error(tmp_path, *flags)
