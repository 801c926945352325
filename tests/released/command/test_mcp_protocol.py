"""The methods and the transports of `cagekit mcp`."""

import re

import pytest

from command import FAILED, TOKEN, eventually, read_log
from mcp_client import ACCEPT, HttpClient, greeting, http_server, message, over_stdio


@pytest.fixture
def http(cagekit):
    log = cagekit.top / "log.jsonl"
    with http_server(cagekit, "mcp", "--http", 0, "--audit", log) as (client, _):
        yield client


def greet(http, **headers):
    hello = message("initialize", greeting(), id=1)
    return http.post("/mcp", json=hello, headers=ACCEPT | headers)


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_initialize_agrees_on_the_clients_version(cagekit, version):
    with over_stdio(cagekit, initialize=False) as client:
        result = client.initialize(version)
        assert result["protocolVersion"] == version
        assert result["serverInfo"]["name"] == "cagekit"
        assert result["serverInfo"]["version"] in cagekit("--version").stdout
        assert "tools" in result["capabilities"]
        assert result["instructions"]
        assert client.request("ping") == {}


def test_a_newer_client_needs_no_initialize_on_stdio(cagekit):
    hello = greeting("2026-07-28")
    meta = {
        "io.modelcontextprotocol/protocolVersion": hello["protocolVersion"],
        "io.modelcontextprotocol/clientInfo": hello["clientInfo"],
        "io.modelcontextprotocol/clientCapabilities": hello["capabilities"],
    }
    with over_stdio(cagekit, initialize=False) as client:
        offered = client.request("server/discover", {"_meta": meta})
        assert "2026-07-28" in offered["supportedVersions"]
        call = {"name": "shell_exec", "arguments": {"command": "echo $((6 * 7))"}, "_meta": meta}
        assert "42" in client.request("tools/call", call)["content"][0]["text"]


def test_an_unknown_method_is_a_json_rpc_error(cagekit):
    with over_stdio(cagekit) as client:
        assert client.send(message("no/such/method", id=99))[-1]["error"]["code"] == -32601


def test_a_call_reports_progress_and_can_be_cancelled(cagekit):
    # The lock is free again only once the command has been killed.
    arguments = {"command": "flock lock sh -c 'touch began; sleep 1000'"}
    call = {"name": "shell_exec", "arguments": arguments, "_meta": {"progressToken": "mine"}}
    with over_stdio(cagekit, "-w", cagekit.project) as client:
        client.write(message("tools/call", call, id=99))
        progress = client.read()
        while progress["method"] != "notifications/progress":
            progress = client.read()
        assert progress["params"]["progressToken"] == "mine"
        assert progress["params"]["progress"] > 0
        assert progress["params"]["message"]
        eventually((cagekit.project / "began").exists)
        client.text("shell_exec", command="flock --nonblock lock true", is_error=True)
        client.send(message("notifications/cancelled", {"requestId": 99}))
        assert "free" in client.text("shell_exec", command="flock lock echo free")


def test_the_policy_chooses_the_tools(cagekit):
    policy = cagekit.write("policy.toml", 'tools = ["file_list"]\nfiles.given = ""')
    with over_stdio(cagekit, "-c", policy) as client:
        assert [tool["name"] for tool in client.request("tools/list")["tools"]] == ["file_list"]
        client.text("shell_exec", command="touch made", is_error=True)
        listing = client.text("file_list")
        assert "given" in listing
        assert "made" not in listing


def test_the_local_policy_file_is_never_read(cagekit):
    cagekit.write("project/cagekit.toml", 'env.FROM = "file"')
    cagekit("trust")
    with over_stdio(cagekit) as client:
        assert "nowhere" in client.text("shell_exec", command="echo ${FROM:-nowhere}")
        assert "cagekit.toml" not in client.text("file_list")


def test_each_http_session_has_a_sandbox_until_it_is_deleted(cagekit, http):
    first = HttpClient(http)
    second = HttpClient(http)
    for client in first, second:
        assert client.initialize()["protocolVersion"] == "2025-11-25"
        assert client.request("ping") == {}
        assert "file_list" in [tool["name"] for tool in client.request("tools/list")["tools"]]
    first.text("file_write", path="mine", content="text")
    assert "mine" in first.text("file_list")
    assert "mine" not in second.text("file_list")

    with http.stream("GET", "/mcp", headers=first.headers) as events:
        assert events.status_code == 200
        assert events.headers["Content-Type"].startswith("text/event-stream")

    assert http.delete("/mcp", headers=first.headers).is_success
    assert http.post("/mcp", json=message("ping", id=9), headers=first.headers).status_code == 404
    log = cagekit.top / "log.jsonl"
    eventually(lambda: any(record["event"] == "closed" for record in read_log(log)))
    assert second.request("ping") == {}


def test_http_checks_the_token_the_host_and_the_origin(http):
    login = {"Authorization": f"Bearer {TOKEN}"}
    assert greet(http, **login).status_code == 200
    assert greet(http, **login, Origin="http://localhost:6274").status_code == 200
    assert greet(http).status_code == 401
    refused = greet(http, Authorization=f"Bearer {TOKEN}x")
    assert refused.status_code == 401
    assert refused.headers["WWW-Authenticate"].startswith("Bearer")
    assert greet(http, **login, Origin="https://page.test").status_code == 403
    assert greet(http, **login, Host="other.test").status_code == 403


def test_a_token_is_printed_if_none_is_given(cagekit):
    with http_server(cagekit, "mcp", "--http", 0, token=None) as (http, printed):
        assert greet(http).status_code == 401
        long_words = re.findall(r"[\w-]{16,}", printed)
        assert any(greet(http, Authorization=f"Bearer {word}").is_success for word in long_words)


def test_a_short_token_is_refused(cagekit):
    ended = cagekit("mcp", "--http", 0, env={"CAGEKIT_TOKEN": "a" * 15}, status=FAILED)
    assert "CAGEKIT_TOKEN" in ended.stderr
    with http_server(cagekit, "mcp", "--http", 0, token="a" * 16) as (http, _):
        assert greet(http, Authorization=f"Bearer {'a' * 16}").status_code == 200
