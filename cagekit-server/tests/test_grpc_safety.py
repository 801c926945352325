"""gRPC has the same tokens, tenants, narrowing, caps, error codes and audit log as REST."""

import json
from contextlib import ExitStack

import grpc
import pytest
from grpc_client import METHODS, GrpcClient, failure_of, messages, request_type, shell
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from serving import ALICE, BOB, TENANTS, TIMEOUT, TOKEN, Sandbox, eventually, expect_json

# The calls that name neither a sandbox nor a snapshot.
LISTING_CALLS = {"List", "ListSnapshots"}


def valid_request(method, sandbox, snapshot):
    """Returns the fields of a request for any call, with those two ids wherever it has one."""
    start = {"sandbox": sandbox, "command": shell("true"), "name": "a"}
    values = {
        "sandbox": sandbox,
        "snapshot": snapshot,
        "start": start | {"terminal": {"columns": 80, "rows": 24}},
        "command": shell("true"),
        "program": {"shell": "true"},
        "delay": {"seconds": 1},
        "path": "f",
        "port": 8000,
        "arguments_json": "{}",
    }
    fields = request_type(method).DESCRIPTOR.fields_by_name
    return {name: value for name, value in values.items() if name in fields}


def test_every_call_needs_the_token(server, api, sandbox):
    port_token = expect_json(sandbox("POST", "/ports/8000"))["token"]
    for token in None, TOKEN[:-1], port_token:
        client = GrpcClient(server, token)
        for method in METHODS:
            failure = failure_of(client.call, method, valid_request(method, sandbox.id, "0"))
            assert failure[:2] == ("UNAUTHENTICATED", "Unauthorized"), method
    assert api.ids() == [sandbox.id]


def test_a_health_check_needs_no_token_but_a_watch_and_reflection_do(server):
    client = GrpcClient(server)
    health = health_pb2_grpc.HealthStub(client.channel)
    for service in "", "cagekit.v1.Sandboxes":
        reply = health.Check(health_pb2.HealthCheckRequest(service=service), TIMEOUT)
        assert reply.status == reply.SERVING
    unknown = health_pb2.HealthCheckRequest(service="other")
    assert failure_of(health.Check, unknown, TIMEOUT)[0] == "NOT_FOUND"
    watch = health.Watch(health_pb2.HealthCheckRequest(), TIMEOUT)
    assert failure_of(next, watch)[0] == "UNAUTHENTICATED"

    def list_services(metadata):
        reflection = reflection_pb2_grpc.ServerReflectionStub(client.channel)
        requests = iter([reflection_pb2.ServerReflectionRequest(list_services="")])
        [reply] = reflection.ServerReflectionInfo(requests, TIMEOUT, metadata)
        return {service.name for service in reply.list_services_response.service}

    assert {"cagekit.v1.Sandboxes", "grpc.health.v1.Health"} <= list_services(client.metadata)
    assert failure_of(list_services, [])[0] == "UNAUTHENTICATED"


def test_the_host_is_checked_and_an_unknown_call_is_unimplemented(server):
    elsewhere = GrpcClient(server, options=[("grpc.default_authority", "evil.test")])
    assert failure_of(elsewhere.List)[:2] == ("PERMISSION_DENIED", "WrongHost")
    client = GrpcClient(server)
    for path in "/cagekit.v1.Sandboxes/Later", "/other.Service/Call":
        call = client.channel.unary_unary(path)
        assert failure_of(call, b"", TIMEOUT, client.metadata)[0] == "UNIMPLEMENTED"


def test_another_tenants_ids_are_like_ids_that_do_not_exist(two_tenant_server):
    alice, bob = GrpcClient(two_tenant_server, ALICE), GrpcClient(two_tenant_server, BOB)
    sandbox = alice.Create(narrowing={"files": {"f": b"canary"}}).id
    snapshot = alice.TakeSnapshot(sandbox=sandbox).id
    log_before = alice.ReadLog(sandbox=sandbox)
    unknown = "sb-" + "0" * 16, "0" * 32

    for method in set(METHODS) - LISTING_CALLS:
        status, code, text = failure_of(bob.call, method, valid_request(method, sandbox, snapshot))
        assert status == "NOT_FOUND", (method, text)
        text = text.replace(sandbox, unknown[0]).replace(snapshot, unknown[1])
        assert (status, code, text) == failure_of(bob.call, method, valid_request(method, *unknown))
    own = bob.Create().id
    for call in bob.Restore, bob.Diff:
        assert failure_of(call, sandbox=own, snapshot=snapshot)[1] == "SnapshotNotFound"
    assert [listed.id for listed in bob.List().sandboxes] == [own]
    assert not bob.ListSnapshots().snapshots
    assert alice.ReadLog(sandbox=sandbox) == log_before
    assert alice.read(sandbox, "f") == b"canary"


def test_a_request_only_narrows_its_profile(serve):
    policy = "profiles.web = { profile = 'python-eval', network = ['a.test', 'b.test'] }"
    server = serve(policy=policy)
    client = GrpcClient(server)
    for wider in (
        {"memory_bytes": 2 << 30},
        {"call_timeout": {"seconds": 61}},
        {"idle_timeout": {"seconds": 31 * 60}},
        {"network": {"names": ["c.test"]}},
        {"tools": {"names": ["shell_exec"]}},
        {"labels": {"cagekit.tenant": "another"}},
    ):
        failure = failure_of(client.Create, profile="web", narrowing=wider)
        assert failure[:2] == ("PERMISSION_DENIED", "PolicyDenied"), wider
    for senseless in (
        {"cpus": float("nan")},
        {"cpus": -1},
        {"memory_bytes": 0},
        {"call_timeout": {"seconds": -1}},
        {"require": ["nothing"]},
        {"env": {"A=B": "\0"}},
    ):
        assert failure_of(client.Create, narrowing=senseless)[0] == "INVALID_ARGUMENT", senseless
    assert failure_of(client.Create, profile="claude-code")[0] == "INVALID_ARGUMENT"

    client.Create(profile="web", narrowing={"memory_bytes": 256 << 20, "network": {}})
    client.Create(profile="web")
    narrowed, whole = expect_json(server.client().get("/api/v1/sandboxes"))["sandboxes"]
    assert (narrowed["limits"]["memory"], narrowed["network"]) == ("256MiB", [])
    assert whole["network"] == ["a.test", "b.test"]


def test_an_error_has_the_same_code_and_message_as_in_rest(serve):
    server = serve(policy="deny_commands = ['touch']")
    client, sandbox = GrpcClient(server), server.client().start(files={"a/f": "text"})

    def check(status, response, method, **fields):
        error = response.json()["error"]
        failure = failure_of(client.call, method, {"sandbox": sandbox.id, **fields})
        assert failure == (status, error["code"], error["message"])

    check("NOT_FOUND", sandbox("GET", "/files/é"), "ReadFile", path="é")
    check("INVALID_ARGUMENT", sandbox("GET", "/files/a"), "ReadFile", path="a")
    check("PERMISSION_DENIED", sandbox("PUT", "/files//usr/f"), "WriteFile", path="/usr/f", last=1)
    check("INVALID_ARGUMENT", sandbox("GET", "/logs?limit=0"), "ReadLog", limit=0)
    denied = sandbox("POST", "/exec", json={"command": "touch f"})
    check("PERMISSION_DENIED", denied, "Run", command=shell("touch f"))

    with pytest.raises(grpc.RpcError) as caught:
        client.Stat(sandbox=sandbox.id, path="missing")
    packed = dict(caught.value.trailing_metadata())["cagekit-error-bin"]
    details = messages.ErrorDetails.FromString(packed)
    assert (details.code, details.errno, details.path) == ("ENOENT", 2, "missing")

    sandbox("POST", "/pause")
    paused = sandbox("POST", "/exec", json={"command": "true"})
    check("FAILED_PRECONDITION", paused, "Run", command=shell("true"))
    sandbox("DELETE")
    check("NOT_FOUND", sandbox("GET"), "Get")


def test_the_audit_log_and_the_metrics_are_the_same_as_in_rest(server, api):
    client = GrpcClient(server)
    by_rest = api.start()
    by_rest("PUT", "/files/f", content=b"text")
    by_rest("GET", "/files/f")
    by_rest("GET", "/files/missing")
    by_rest("POST", "/code", json={"code": "true", "language": "bash"})
    by_rest("POST", "/processes", json={"command": "true"})
    by_rest.sh("echo hello")

    sandbox_id = client.Create().id
    client.WriteFile(sandbox=sandbox_id, path="f", data=b"text", last=True)
    client.read(sandbox_id, "f")
    failure_of(client.read, sandbox_id, "missing")
    client.RunCode(sandbox=sandbox_id, code="true", language="bash")
    client.StartProcess(sandbox=sandbox_id, program={"shell": "true"})
    client.sh(sandbox_id, "echo hello")

    def calls(records):
        return [
            (record["tool"], record["arguments"]) for record in records if "arguments" in record
        ]

    records = [json.loads(line) for line in client.ReadLog(sandbox=sandbox_id).records]
    assert records == Sandbox(api, {"id": sandbox_id}).records()
    assert len(calls(records)) == 6
    assert calls(records)[:-1] == calls(by_rest.records())[:-1]
    assert calls(records)[-1][1]["command"] == calls(by_rest.records())[-1][1]["command"]
    route = "/cagekit.v1.Sandboxes/ReadFile"
    assert api.metric("cagekit_requests_total", tenant="default", route=route, status="404") == 1


def test_the_caps_on_sandboxes_and_rate_are_shared_with_rest(serve):
    server = serve(tenants=TENANTS)
    bob = GrpcClient(server, BOB)
    server.client(BOB).start()
    sandbox_id = bob.Create().id
    assert failure_of(bob.Create)[:2] == ("RESOURCE_EXHAUSTED", "Exhausted")
    assert failure_of(bob.Fork, sandbox=sandbox_id)[:2] == ("RESOURCE_EXHAUSTED", "Exhausted")

    server = serve("--max-rate", 3, tenants=TENANTS)
    alice = GrpcClient(server, ALICE)
    failure = failure_of(lambda: [alice.List() for _ in range(1000)])
    assert failure[:2] == ("RESOURCE_EXHAUSTED", "RateLimited")
    assert not GrpcClient(server, BOB).List().sandboxes


def test_messages_and_uploads_are_capped(serve):
    client = GrpcClient(serve("--max-body", "2MiB", "--max-upload", "3MiB"))
    sandbox_id = client.Create().id
    head, mebibyte = {"sandbox": sandbox_id, "path": "f"}, {"data": b"a" * 2**20}
    client.call("WriteFile", head, *[mebibyte] * 3, {"last": True})
    too_large = ("RESOURCE_EXHAUSTED", "TooLarge")
    for rest in [mebibyte] * 4, [{"data": b"b" * (2**21 + 1)}]:
        assert failure_of(client.call, "WriteFile", head, *rest, {"last": True})[:2] == too_large
    failure = failure_of(client.Run, sandbox=sandbox_id, command=shell("true"), stdin=b"a" * 2**21)
    assert failure[:2] == too_large
    assert client.sh(sandbox_id, "ls -A; wc -c <f") == f"f\n{3 << 20}"


def test_connections_and_calls_at_once_are_capped(serve):
    server = serve("--max-connections", 1, tenants=TENANTS)
    alice = GrpcClient(server, ALICE)
    sandbox_id = alice.Create().id
    too_many = ("RESOURCE_EXHAUSTED", "TooManyConnections")
    assert failure_of(GrpcClient(server, ALICE).List)[:2] == too_many
    with ExitStack() as watches:
        for _ in range(2):
            _, events = watches.enter_context(alice.conversation("Watch", sandbox=sandbox_id))
            next(events)
        assert failure_of(alice.List)[:2] == too_many
        assert not GrpcClient(server, BOB).List().sandboxes

    def is_served():
        try:
            return alice.List()
        except grpc.RpcError:
            return False

    eventually(is_served)
