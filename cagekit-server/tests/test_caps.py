"""The caps, clients that misbehave, expiry, and stopping."""

import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from serving import (
    ALICE,
    BOB,
    TENANTS,
    TIMEOUT,
    assert_refused,
    eventually,
    expect_json,
    is_sleep_running,
    serve_command,
    unique_sleep_argument,
)


def test_sandboxes_are_capped_for_each_tenant(two_tenant_server):
    bob = two_tenant_server.client(BOB)
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: bob.post("/api/v1/sandboxes"), range(8)))
    assert sorted(response.status_code for response in responses) == [201] * 2 + [429] * 6
    first = f"/api/v1/sandboxes/{bob.ids()[0]}"
    assert_refused(bob.post(f"{first}/fork"), 429, "Exhausted", "2 sandboxes")
    assert "2 sandboxes" in expect_json(bob.post("/v2/sandboxes"), 429)["message"]
    two_tenant_server.client(ALICE).start()
    bob.delete(first)
    for _ in range(3):
        assert_refused(bob.post("/api/v1/sandboxes", json={"tools": ["none"]}), 400, "ConfigError")
    bob.start()


def test_the_rate_is_capped_for_each_tenant(serve):
    server = serve("--max-rate", 3, tenants=TENANTS)
    alice, bob = server.client(ALICE), server.client(BOB)
    responses = (alice.get("/api/v1/sandboxes") for _ in range(1000))
    response = next(response for response in responses if response.status_code != 200)
    assert_refused(response, 429, "RateLimited", "3 requests a second")
    assert bob.ids() == []
    time.sleep(int(response.headers["Retry-After"]))
    assert alice.ids() == []


@pytest.mark.parametrize("wrap", [bytes, lambda body: iter([body])], ids=["sized", "chunked"])
def test_bodies_are_capped_and_a_refused_upload_keeps_the_old_file(serve, wrap):
    api = serve("--max-body", "1KiB", "--max-upload", "1MiB").client()
    sandbox = api.start()
    expect_json(api.post("/api/v1/sandboxes", content=wrap(b"{}".ljust(1024))), 201)
    assert_refused(
        api.post("/api/v1/sandboxes", content=wrap(b"{}".ljust(1025))), 413, "TooLarge", "1KiB"
    )
    expect_json(sandbox("PUT", "/files/f", content=wrap(b"a" * 2**20)))
    for size in 2**20 + 1, 2**25:
        assert_refused(
            sandbox("PUT", "/files/f", content=wrap(b"b" * size)), 413, "TooLarge", "1MiB"
        )
    assert sandbox("GET", "/files/f").content == b"a" * 2**20
    assert sandbox.sh("ls -A") == "f"


@pytest.mark.parametrize("wrap", [bytes, lambda body: iter([body])], ids=["sized", "chunked"])
def test_a_response_announces_the_close_only_if_the_body_was_not_read(serve, wrap):
    api = serve("--max-body", "1KiB").client()
    unread = api.post("/api/v1/sandboxes", content=wrap(b"{}".ljust(2**20)))
    assert (unread.status_code, unread.headers.get("Connection")) == (413, "close")
    read = api.post("/api/v1/sandboxes", content=wrap(b"not JSON"))
    assert (read.status_code, read.headers.get("Connection")) == (400, None)
    assert "Connection" not in api.get("/api/v1/sandboxes").headers


def test_the_values_in_a_body_are_capped(sandbox):
    many = {"a": [{}] * 10_000}
    for arguments in many, json.dumps(many):
        call = {"tool": "none", "arguments": arguments}
        assert_refused(
            sandbox("POST", "/tools/execute", json=call), 413, "TooLarge", "20000 values"
        )
    result = expect_json(sandbox.tool("file_write", path="f", content=json.dumps(many)))
    assert not result["is_error"]


def test_unread_input_counts_against_the_memory_budget(two_tenant_server):
    alice_sandbox = two_tenant_server.client(ALICE).start()
    bob_sandbox = two_tenant_server.client(BOB).start()
    request = {"command": "true", "stdin": "a" * (7 << 20)}
    with ExitStack() as open_connections:
        for _ in range(9):
            open_connections.enter_context(
                alice_sandbox.exec(**request | {"command": "sleep 2000"})
            )
        assert_refused(
            alice_sandbox("POST", "/exec", json=request), 429, "Exhausted", "too many large"
        )
        assert bob_sandbox("POST", "/exec", json=request).status_code == 200
    eventually(lambda: alice_sandbox("POST", "/exec", json=request).status_code == 200)


def test_unread_responses_count_against_the_memory_budget(server, sandbox):
    for _ in range(3):
        sandbox.tool("none", command="\1" * (1 << 20))
    with ExitStack() as open_connections:
        unread = (
            open_connections.enter_context(server.raw_connection(f"GET {sandbox.path}/logs"))
            for _ in range(20)
        )
        assert any(b" 429 " in connection.recv(20) for connection in unread)
    eventually(lambda: sandbox("GET", "/logs").status_code == 200)


def test_a_snapshot_counts_even_if_its_client_leaves(serve, tmp_path):
    server = serve("--max-snapshots", 1, "--data", tmp_path / "data")
    sandbox = server.client().start()
    sandbox.sh("for name in $(seq 50); do head -c 1M /dev/urandom >$name; done")
    with server.raw_connection(f"POST {sandbox.path}/snapshot"):
        eventually(lambda: list(tmp_path.glob("data/tenants/default/snapshots/blobs/*")))
    assert_refused(sandbox("POST", "/snapshot"), 429, "Exhausted", "1 snapshots")


def test_a_forms_part_headers_cannot_fill_memory(server, api, sandbox):
    headers = {"E2b-Sandbox-Id": sandbox.id, "Content-Type": "multipart/form-data; boundary=b"}
    before = server.peak_memory()
    response = api.post("/files", headers=headers, content=b"--b\r\n" + b"a" * (100 << 20))
    assert "too long" in expect_json(response, 400)["message"]
    assert server.peak_memory() - before < 40 << 20


def test_connections_are_capped_and_unauthenticated_ones_lock_nobody_out(serve):
    server = serve("--max-connections", 2, "--client-timeout", "1h", tenants=TENANTS)
    open_connections = [server.raw_connection("GET /api/v1/sandboxes", ALICE) for _ in range(2)]
    assert all(b" 200 " in connection.recv(4096) for connection in open_connections)
    alice = server.client(ALICE)
    assert_refused(alice.get("/api/v1/sandboxes"), 429, "TooManyConnections", "2 connections")
    unauthenticated = [server.raw_connection() for _ in range(600)]
    assert server.client(BOB).ids() == []
    assert unauthenticated[0].recv(1) == b""
    for connection in open_connections + unauthenticated:
        connection.close()
    eventually(lambda: alice.get("/api/v1/sandboxes").status_code == 200)


@pytest.mark.parametrize("route", ["tools/execute", "exec", "terminal"])
def test_a_client_that_leaves_ends_its_command(server, api, sandbox, route):
    sleep_argument = unique_sleep_argument()
    script = f"sleep {sleep_argument} & sleep 2000"
    request = {"command": script}
    if route == "terminal":
        connection = sandbox.terminal(f"?command={script.replace(' ', '+').replace('&', '%26')}")
    else:
        if route == "tools/execute":
            request = {"tool": "shell_exec", "arguments": request}
        connection = server.raw_connection(
            f"POST {sandbox.path}/{route}", body=json.dumps(request).encode()
        )
    with connection:
        eventually(lambda: is_sleep_running(sleep_argument))
    eventually(
        lambda: not is_sleep_running(sleep_argument) and api.metric("cagekit_connections") == 1
    )


def test_a_client_that_disconnects_during_a_start_leaks_no_sandbox(serve):
    server = serve("--max-sandboxes", 4, "--idle-timeout", "1s")
    api = server.client()
    for number in range(60):
        with server.raw_connection("POST /api/v1/sandboxes"):
            time.sleep(number / 5000)
    assert api.metric("cagekit_requests_total", status="499") > 0
    children = ["pgrep", "-P", str(server.process.pid)]
    eventually(lambda: subprocess.run(children, capture_output=True, check=False).returncode == 1)
    eventually(lambda: api.metric("cagekit_sandboxes") == 0)
    api.start()


def test_a_broken_upload_changes_nothing(serve):
    server = serve("--client-timeout", "1s")
    sandbox = server.client().start(files={"f": "old"})
    partial_upload = {"headers": "Content-Length: 100\r\n", "body": b"new"}
    with server.raw_connection(f"PUT {sandbox.path}/files/f", **partial_upload) as stalled:
        assert b" 408 " in stalled.recv(4096)
    with server.raw_connection(f"PUT {sandbox.path}/files/f", **partial_upload) as cut:
        cut.shutdown(socket.SHUT_WR)
        cut.recv(4096)
    sandbox.api = server.client()
    eventually(lambda: sandbox.sh("ls -A; cat f") == "f\nold")


def test_a_client_that_does_not_read_costs_no_memory_and_is_dropped(serve):
    server = serve("--client-timeout", "2s")
    sleep_argument = unique_sleep_argument()
    sandbox = server.client().start()
    sandbox.sh("truncate -s 900M large")
    sandbox.api.close()
    before = server.peak_memory()
    flood = json.dumps({"command": f"sleep {sleep_argument} & yes"}).encode()
    with (
        server.raw_connection() as silent,
        server.raw_connection(f"GET {sandbox.path}/files/large"),
        server.raw_connection(f"POST {sandbox.path}/exec", body=flood),
    ):
        eventually(lambda: is_sleep_running(sleep_argument))
        api = server.client()
        eventually(
            lambda: not is_sleep_running(sleep_argument) and api.metric("cagekit_connections") == 1
        )
        assert silent.recv(1) == b""
    assert server.peak_memory() - before < 40 << 20


def test_a_client_that_waits_for_a_slow_command_is_not_dropped(serve):
    sandbox = serve("--client-timeout", "1s").client().start()
    with (
        sandbox.terminal("?command=cat") as terminal,
        sandbox.exec("sleep 2; echo done") as events,
    ):
        result = expect_json(sandbox.tool("shell_exec", command="sleep 2; echo done"))
        assert result["text"] == "done\n"
        assert next(events)[1] == {"text": "done\n"}
        terminal.send(b"a")
        assert terminal.recv(TIMEOUT) == b"a"


def test_an_idle_sandbox_expires_and_a_busy_one_does_not(serve):
    api = serve("--idle-timeout", "2s", "--max-sandboxes", 2).client()
    sleep_argument = unique_sleep_argument()
    idle, busy = api.start(), api.start()
    with busy.exec("echo up; until [ -e go ]; do sleep 0.1; done") as events:
        idle.sh(f"sleep {sleep_argument} &")
        next(events)
        eventually(lambda: api.ids() == [busy.id] and not is_sleep_running(sleep_argument))
        eventually(lambda: api.post("/api/v1/sandboxes").status_code == 201)
        busy("PUT", "/files/go")
        assert next(events)[1]["exit_code"] == 0
    assert_refused(idle("GET"), 404, "SandboxNotFound", "expired")
    eventually(lambda: api.ids() == [])


def test_sigterm_lets_calls_finish_and_then_closes_everything(serve, tmp_path):
    log = tmp_path / "audit.jsonl"
    sleep_argument = unique_sleep_argument()
    server = serve("--drain", "4s", "--audit", log)
    sandbox = server.client().start()
    with (
        sandbox.exec("echo up; sleep 1; echo done") as short,
        sandbox.exec(f"echo up; sleep {sleep_argument}") as endless,
        sandbox.terminal("?command=cat") as terminal,
    ):
        assert next(short) == next(endless)
        server.process.terminate()
        eventually(lambda: "draining" in server.stderr())
        with pytest.raises(httpx.ConnectError):
            server.client().get("/healthz")
        assert [data.get("text", name) for name, data in short] == ["done\n", "exit"]
        assert next(endless)[1]["code"] == "SandboxClosed"
        assert json.loads(terminal.recv(TIMEOUT))["code"] == "SandboxClosed"
    assert server.process.wait(TIMEOUT) == 0
    assert not is_sleep_running(sleep_argument)
    assert json.loads(log.read_text().splitlines()[-1])["event"] == "closed"
    assert server.log_entries()[-1]["message"] == "stopped"


def test_a_log_that_nobody_reads_does_not_block_the_server(tmp_path):
    with subprocess.Popen(**serve_command(tmp_path), stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+", process.stderr.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=TIMEOUT) as client:
                assert all(client.get("/healthz").status_code == 200 for _ in range(1000))
        finally:
            process.terminate()
        assert process.wait(TIMEOUT) == 0
