"""Who may call, what each caller sees, and what a request may ask for."""

import json
import re
import socket
import subprocess
from pathlib import Path

import pytest
from serving import (
    ALICE,
    BOB,
    TENANTS,
    TOKEN,
    Sandbox,
    assert_refused,
    expect_json,
    hello_server,
    serve_command,
    startup_error,
)
from websockets.exceptions import InvalidStatus

E2B_ROUTES = [
    "GET /v2/sandboxes",
    "POST /v2/sandboxes",
    "POST /v2/sandboxes/{id}/connect",
    "GET /sandboxes/{id}",
    "DELETE /sandboxes/{id}",
    "POST /sandboxes/{id}/timeout",
    "GET /health",
    "GET /files?path=f",
    "POST /files?path=f",
    "POST /process.Process/Start",
    "POST /process.Process/List",
    "POST /filesystem.Filesystem/Stat",
]


def routes(api, **values):
    """Returns every documented route and E2B's routes, each as [method, path]."""
    paths = expect_json(api.get("/openapi.json"))["paths"]
    rest = [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]
    return [
        route.format(path="f", port=8000, process=1, context="a", **values).split()
        for route in rest + E2B_ROUTES
    ]


def test_the_server_listens_only_on_loopback(server):
    rows = [row.split() for row in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f"{server.port:04X}")]
    assert listening == [f"0100007F:{server.port:04X}"]


@pytest.mark.parametrize("token", [None, "x", TOKEN[:-1], TOKEN + "x"], ids=range(4))
def test_every_route_but_health_needs_the_token(server, api, sandbox, token):
    unauthenticated = server.client(token)
    others = [["GET", "/openapi.json"], ["GET", "/nowhere"], ["PATCH", "/metrics"]]
    for method, path in routes(api, id=sandbox.id, snapshot="0") + others:
        for name in "X-Other", "X-API-Key", "X-Access-Token":
            headers = {name: token or "", "E2b-Sandbox-Id": sandbox.id}
            status = unauthenticated.request(method, path, headers=headers).status_code
            assert status == (200 if path == "/healthz" else 401), path
    assert api.ids() == [sandbox.id]


def test_a_token_is_made_if_none_is_given(serve, tmp_path):
    server = serve(env={"CAGEKIT_TOKEN": None})
    token = re.search(r"the token is (\w{64})", server.stderr())[1]
    assert server.client(token).ids() == []
    assert_refused(server.client().get("/api/v1/tools"), 401, "Unauthorized")
    for weak in "", "short":
        assert "too short" in startup_error(tmp_path, env={"CAGEKIT_TOKEN": weak})


def test_host_and_origin_are_checked(serve):
    server = serve("--allow-host", "cage.test")
    api = server.client()
    own_host = f"localhost:{server.port}"
    for host in own_host, "127.0.0.1", "[::1]:1", "CAGE.test:443":
        expect_json(api.get("/api/v1/sandboxes", headers={"Host": host}))
    for host in "evil.test", "localhost.evil.test", "evil.test@localhost", "192.0.2.1", "":
        for path in "/healthz", "/api/v1/sandboxes":
            assert_refused(api.get(path, headers={"Host": host}), 403, "WrongHost")
    expect_json(
        api.get("/api/v1/sandboxes", headers={"Host": own_host, "Origin": f"http://{own_host}"})
    )
    for origin in (
        "http://evil.test",
        "null",
        "http://localhost:1",
        f"http://{own_host}.evil.test",
        "",
    ):
        headers = {"Host": own_host, "Origin": origin}
        assert_refused(api.post("/api/v1/sandboxes", headers=headers), 403, "WrongOrigin")
    with pytest.raises(InvalidStatus, match="403"), api.start().terminal(origin="http://evil.test"):
        pass


def test_a_tenant_sees_only_its_own_sandboxes_snapshots_and_logs(two_tenant_server):
    alice, bob = two_tenant_server.client(ALICE), two_tenant_server.client(BOB)
    alice_sandbox, bob_sandbox = alice.start(files={"f": "canary"}), bob.start()
    snapshot = expect_json(alice_sandbox("POST", "/snapshot"), 201)["id"]
    records_before = alice_sandbox.records()

    def attempts(id, snapshot):
        chosen = [
            route for route in routes(bob, id=id, snapshot=snapshot) if "/v2/sandboxes" not in route
        ]
        for method, path in chosen:
            if id in path or snapshot in path or not path.startswith("/api"):
                response = bob.request(method, path, headers={"E2b-Sandbox-Id": id})
                yield path, response.status_code, response.text

    # Alice's ids must give Bob the same responses as ids that do not exist.
    unknown_ids = "sb-" + "0" * 16, "0" * 32
    for tried, control in zip(
        attempts(alice_sandbox.id, snapshot), attempts(*unknown_ids), strict=True
    ):
        path, status, text = tried
        # With E2B's header, `/metrics` is a call of E2B's that is not supported.
        assert status in (403, 404, 502) or (path, status) in (("/healthz", 200), ("/metrics", 501))
        text = text.replace(alice_sandbox.id, unknown_ids[0]).replace(snapshot, unknown_ids[1])
        assert (status, text) == control[1:]
    assert_refused(
        bob_sandbox("POST", "/restore", json={"snapshot": snapshot}), 404, "SnapshotNotFound"
    )
    assert_refused(
        bob.post("/api/v1/sandboxes", json={"snapshot": snapshot}), 404, "SnapshotNotFound"
    )
    e2b_ids = [info["sandboxID"] for info in expect_json(bob.get("/v2/sandboxes"))]
    assert bob.ids() == e2b_ids == [bob_sandbox.id]
    assert expect_json(bob.get("/api/v1/snapshots")) == {"snapshots": []}
    assert {record["sandbox"] for record in bob_sandbox.records()} == {bob_sandbox.id}
    assert alice_sandbox.records() == records_before
    assert alice_sandbox.sh("cat f") == "canary"
    assert records_before[0]["policy"]["labels"] == {"cagekit.tenant": "alice"}
    assert_refused(two_tenant_server.client(TOKEN).get("/api/v1/tools"), 401, "Unauthorized")


def test_a_sandbox_token_gives_access_to_that_sandbox_only(server, api):
    first, second = (expect_json(api.post("/v2/sandboxes"), 201) for _ in range(2))
    holder = server.client(None)
    own_id = first["sandboxID"]

    def status(path, id, token=first["envdAccessToken"]):
        return holder.get(path, headers={"E2b-Sandbox-Id": id, "X-Access-Token": token}).status_code

    assert status("/health", own_id) == 204
    assert status("/health", second["sandboxID"]) == 401
    for path in "/v2/sandboxes", f"/sandboxes/{own_id}", f"/api/v1/sandboxes/{own_id}":
        assert status(path, own_id) == 401
    # With E2B's header, this is an unsupported call of E2B's, and not the server's metrics.
    assert status("/metrics", own_id) == 501
    assert server.client(first["envdAccessToken"]).get("/api/v1/tools").status_code == 401


def test_a_persistent_workspace_and_snapshots_survive_a_restart(serve):
    first = serve(tenants=TENANTS)
    alice = first.client(ALICE)
    sandbox = alice.start(persistent=True)
    sandbox.sh("echo kept >f; git init -q .")
    snapshot = expect_json(sandbox("POST", "/snapshot"), 201)
    for other in first, serve(tenants=TENANTS):
        again = other.client(ALICE).post("/api/v1/sandboxes", json={"persistent": True})
        assert_refused(again, 409, "WorkspaceInUse")
    fork = Sandbox(alice, expect_json(sandbox("POST", "/fork"), 201))
    assert fork.sh("cat f; echo changed >f") == "kept"
    assert alice.start().sh("ls -A") == ""
    response = first.client(BOB).post("/api/v1/sandboxes", json={"persistent": True})
    assert_refused(response, 403, "PolicyDenied", "no persistent workspace")
    assert first.stop() == 0

    alice = serve(tenants=TENANTS).client(ALICE)
    assert alice.ids() == []
    assert expect_json(alice.get("/api/v1/snapshots"))["snapshots"] == [snapshot]
    sandbox = alice.start(persistent=True)
    assert sandbox.sh("git config user.name me && cat f") == "kept"
    sandbox("DELETE")
    assert alice.start(persistent=True).sh("git config user.name") == "me"


def test_a_request_can_name_nothing_on_the_host(api, tmp_path):
    program = serve_command(tmp_path)["args"][0]
    keys = set(json.loads(subprocess.check_output([program, "schema"]))["properties"])
    schemas = expect_json(api.get("/openapi.json"))["components"]["schemas"]
    allowed = set(schemas["NewSandbox"]["properties"])
    assert allowed == {
        *("profile", "snapshot", "persistent", "files", "env", "labels"),
        *("memory", "cpus", "processes", "disk", "call_timeout", "max_output", "lifetime"),
        *("idle_timeout", "network", "tools", "require"),
        *("deny_network", "deny_commands", "deny_syscalls"),
    }
    assert {"workspace", "mounts", "image", "build_script", "pinned_hosts", "audit"} < keys
    for key in keys - allowed:
        for value in str(tmp_path), [str(tmp_path)], {"a": "b"}, True:
            response = api.post("/api/v1/sandboxes", json={key: value})
            assert_refused(response, 400, "InvalidArgument", f"unknown field `{key}`")
            assert api.post("/v2/sandboxes", json={key: value}).status_code == 501
    from_the_host = {"env": {"A": {"from_env": "HOME"}}}
    assert_refused(api.post("/api/v1/sandboxes", json=from_the_host), 400, "InvalidArgument")
    assert api.ids() == []

    (tmp_path / "f").write_text("the host's")
    sandbox = api.start(files={f"{tmp_path}/f": "its own"}, env={"A": "$HOME"})
    assert sandbox.sh(f"cat {tmp_path}/f; echo $A") == "its own$HOME"
    assert (tmp_path / "f").read_text() == "the host's"


def test_a_request_picks_a_profile_of_the_file_and_only_narrows_it(serve):
    with hello_server() as first, hello_server() as second, hello_server() as unlisted:
        policy = f"""
            [profiles.web]
            profile = "python-eval"
            network = ["{first}", "{second}"]
            env.FROM_PROFILE = "yes"
        """
        api = serve(policy=policy).client()
        for name in "web-scraper", "claude-code", "python-eval":
            response = api.post("/api/v1/sandboxes", json={"profile": name})
            assert_refused(response, 400, "InvalidArgument", "known: default, web")
        for wider in (
            {"memory": "2GiB"},
            {"call_timeout": "61s"},
            {"idle_timeout": "31min"},
            {"network": [unlisted]},
            {"network": ["public"]},
            {"tools": ["shell_exec"]},
            {"labels": {"cagekit.tenant": "another"}},
        ):
            response = api.post("/api/v1/sandboxes", json={"profile": "web", **wider})
            assert_refused(response, 403, "PolicyDenied")

        fetch = (
            f"for at in {first} {second}; do curl -sf $at || printf no; done; echo $FROM_PROFILE"
        )
        assert api.start(profile="web").sh(fetch) == "hellohelloyes"
        narrow = api.start(profile="web", network=[second], memory="256MiB", env={"A": "b"})
        assert narrow.sh(fetch) == "nohelloyes"
        assert narrow.info["limits"]["memory"] == "256MiB"
        assert Sandbox(api, expect_json(narrow("POST", "/fork"), 201)).sh(fetch) == "nohelloyes"
        assert api.start().sh(fetch) == "nono"
        assert len(expect_json(api.get("/api/v1/tools?profile=web"))["tools"]) == 4


def test_a_sandbox_reaches_neither_the_server_nor_its_token(server, sandbox):
    socket.create_connection(("127.0.0.1", server.port)).close()
    assert sandbox.run(f"curl -sf {server.url}/healthz")[2]["exit_code"] != 0
    assert TOKEN not in sandbox.sh("env; cat /proc/*/environ 2>/dev/null; true")


@pytest.mark.parametrize(
    ("options", "message_part"),
    [
        ({"policy": "[profiles.a]\nnetwork = 'githb'"}, 'the profile "a"'),
        ({"policy": "workspace = '/var/tmp'"}, "would share its `workspace`"),
        ({"policy": "snapshot_store = 'store'"}, "would share its `snapshot_store`"),
        ({"policy": "id = 'one'"}, "the same `id`"),
        ({"policy": "env_passthrough = 'CAGEKIT_*'"}, "would see a token"),
        ({"policy": "profiles.a.audit_key.value = 'key'"}, "another `audit_key`"),
        ({"tenants": "version = 2\nnew = 1"}, "upgrade cagekit"),
        ({"tenants": "[tenants]"}, "has no tenants"),
        ({"tenants": f"[tenants.a]\ntoken = '{ALICE}'"}, "line 2"),
        ({"tenants": f"tenants.a = '{ALICE}'"}, "line 1"),
        ({"tenants": f"[tenants.a]\ntoken.value = {ALICE}z"}, "line 2"),
        ({"tenants": "tenants.a.token.value = 'short'"}, "too short"),
        ({"tenants": "tenants.a.token.from_env = 'UNSET'"}, "UNSET"),
        ({"tenants": f"tenants.'../a'.token.value = '{ALICE}'"}, "no name for a tenant"),
        ({"tenants": f"{TENANTS}tenants.c.token.value = '{ALICE}'"}, "another's token"),
    ],
    ids=range(15),
)
def test_settings_that_are_wrong_or_unsafe_stop_the_start(tmp_path, options, message_part):
    output = startup_error(tmp_path, **options)
    assert message_part in output
    assert ALICE not in output
    assert TOKEN not in output


@pytest.mark.parametrize("flag", ["--data", "--audit", "--tenants"])
def test_no_profile_may_mount_the_servers_private_files(tmp_path, flag):
    (tmp_path / "srv").mkdir()
    (tmp_path / "link").symlink_to("srv")
    (tmp_path / "srv/private.jsonl").write_text(TENANTS)
    policy = "profiles.a.mounts = [{ source = 'srv', target = '/mnt' }]"
    assert "keep private" in startup_error(tmp_path, flag, "link/private.jsonl", policy=policy)
