"""What a tenant may take of a shared server: workspace, memory and profiles."""

import pytest
from grpc_client import GrpcClient, failure_of, shell
from serving import (
    ALICE,
    BOB,
    TENANTS,
    assert_refused,
    eventually,
    expect_json,
    startup_error,
    tar_of,
)

MEBIBYTE = b"a" * 2**20
PROFILES = "profiles.small.memory = '256MiB'\nprofiles.hidden.memory = '512MiB'"


@pytest.fixture
def capped_server(serve):
    return serve("--persistent-workspace", "--max-workspace", "4MiB")


def test_an_upload_that_would_not_fit_in_the_workspace_is_refused(capped_server):
    api = capped_server.client()
    sandbox = api.start(persistent=True)
    large = MEBIBYTE * 5
    assert_refused(sandbox("PUT", "/files/f", content=large), 507, "WorkspaceFull", "4MiB")
    assert_refused(sandbox("PUT", "/archive", content=tar_of({"f": large})), 507, "WorkspaceFull")
    write = GrpcClient(capped_server).WriteFile
    assert (
        failure_of(write, sandbox=sandbox.id, path="f", data=large, last=True)[1] == "WorkspaceFull"
    )
    assert sandbox.sh("ls -A") == ""
    expect_json(api.start()("PUT", "/files/f", content=large))


def test_removing_a_file_makes_room_at_once(capped_server):
    api = capped_server.client()
    first = api.start(persistent=True)
    expect_json(first("PUT", "/files/old", content=MEBIBYTE * 3))
    first("DELETE")
    sandbox = api.start(persistent=True)
    assert_refused(sandbox("PUT", "/files/new", content=MEBIBYTE * 3), 507, "WorkspaceFull")
    expect_json(sandbox("DELETE", "/files/old"), 204)
    expect_json(sandbox("PUT", "/files/new", content=MEBIBYTE * 3))


def test_a_command_that_overfills_the_workspace_is_paused_until_there_is_room(capped_server):
    api = capped_server.client()
    sandbox = api.start(persistent=True)
    sandbox.sh("echo kept >small")
    sandbox("POST", "/processes", json={"command": "head -c 5M /dev/zero >large"})
    eventually(lambda: expect_json(sandbox("GET"))["paused"])
    assert_refused(sandbox("POST", "/resume"), 403, "PolicyDenied", "over its cap of 4MiB")
    assert_refused(sandbox("PUT", "/files/f", content="a"), 403, "PolicyDenied", "over its cap")
    assert sandbox("GET", "/files/small").text == "kept\n"

    # Closing the sandbox is no way around the cap.
    sandbox("DELETE")
    with_files = {"persistent": True, "files": {"f": "a"}}
    assert_refused(api.post("/api/v1/sandboxes", json=with_files), 507, "WorkspaceFull")
    sandbox = api.start(persistent=True)
    assert_refused(sandbox("POST", "/exec", json={"command": "true"}), 403, "PolicyDenied")
    eventually(lambda: expect_json(sandbox("GET"))["paused"])

    expect_json(sandbox("DELETE", "/files/large"), 204)
    expect_json(sandbox("PUT", "/files/f", content="a"))
    expect_json(sandbox("POST", "/resume"), 204)
    assert sandbox.sh("ls") == "f\nsmall"


@pytest.mark.parametrize("route", ["/tools/execute", "/code", "/exec", "gRPC"])
def test_a_call_that_overfills_the_workspace_is_told_so(capped_server, route):
    script = "head -c 5M /dev/zero >large; sleep 1000; echo"
    sandbox = capped_server.client().start(persistent=True)
    if route == "gRPC":
        run = GrpcClient(capped_server).Run
        assert failure_of(run, sandbox=sandbox.id, command=shell(script))[1] == "WorkspaceFull"
    else:
        bodies = {
            "/tools/execute": {"tool": "shell_exec", "arguments": {"command": script}},
            "/code": {"code": script, "language": "bash"},
            "/exec": {"command": script},
        }
        assert "WorkspaceFull" in sandbox("POST", route, json=bodies[route]).text

    expect_json(sandbox("DELETE", "/files/large"), 204)
    expect_json(sandbox("POST", "/resume"), 204)
    eventually(lambda: "sleep" not in sandbox.sh("cat /proc/[0-9]*/comm || true"))


def test_the_sum_of_memory_is_capped_over_all_tenants(serve):
    server = serve("--max-memory", "768MiB", tenants=TENANTS)
    alice, bob = server.client(ALICE), server.client(BOB)
    large, small = alice.start(memory="512MiB"), bob.start(memory="256MiB")
    assert alice.metric("cagekit_memory_reserved_bytes") == 768 << 20
    assert alice.metric("cagekit_memory_reserved_bytes", tenant="bob") == 256 << 20
    for response in bob.post("/api/v1/sandboxes", json={"memory": "64MiB"}), small("POST", "/fork"):
        assert_refused(response, 429, "Exhausted", "768MiB of `memory`")
    assert bob.post("/v2/sandboxes").status_code == 429
    assert failure_of(GrpcClient(server, BOB).Create)[:2] == ("RESOURCE_EXHAUSTED", "Exhausted")

    large("DELETE")
    assert alice.metric("cagekit_memory_reserved_bytes") == 256 << 20
    # A start that fails, and a sandbox that expires, give their share back too.
    failing = {"memory": "512MiB", "snapshot": "0" * 32}
    assert_refused(bob.post("/api/v1/sandboxes", json=failing), 404, "SnapshotNotFound")
    expiring = bob.start(memory="512MiB")
    expect_json(expiring("POST", "/close_after", json={"delay": "1ms"}), 204)
    eventually(lambda: alice.metric("cagekit_memory_reserved_bytes") == 256 << 20)
    alice.start(memory="512MiB")


def test_a_tenant_may_use_only_its_profiles(serve):
    tenants = TENANTS.replace("max_sandboxes = 2", "profiles = ['small']")
    server = serve(policy=PROFILES, tenants=tenants)
    bob, bob_by_grpc = server.client(BOB), GrpcClient(server, BOB)
    for name in "default", "hidden", "hiden":
        for response in (
            bob.post("/api/v1/sandboxes", json={"profile": name}),
            bob.get(f"/api/v1/tools?profile={name}"),
        ):
            assert_refused(response, 403, "PolicyDenied", "use one of its own: small")
        assert failure_of(bob_by_grpc.Create, profile=name)[1] == "PolicyDenied"
        assert bob.post("/v2/sandboxes", json={"templateID": name}).status_code in (400, 403, 404)
    assert_refused(bob.post("/api/v1/sandboxes"), 403, "PolicyDenied")
    assert bob.ids() == []
    assert bob.start(profile="small").info["limits"]["memory"] == "256MiB"
    assert server.client(ALICE).start(profile="hidden").info["limits"]["memory"] == "512MiB"


@pytest.mark.parametrize(
    ("profiles", "message_part"), [("[]", "has no `profiles`"), ("['smal']", "unknown profile")]
)
def test_a_tenants_profiles_are_checked_at_the_start(tmp_path, profiles, message_part):
    tenants = TENANTS.replace("max_sandboxes = 2", f"profiles = {profiles}")
    assert message_part in startup_error(tmp_path, policy=PROFILES, tenants=tenants)
