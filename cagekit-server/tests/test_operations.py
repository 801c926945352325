"""Metrics, logs, and the audit log in PostgreSQL."""

import json
import os
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from grpc_client import GrpcClient, failure_of
from serving import ALICE, BOB, TENANTS, assert_refused, expect_json, serve_command, startup_error


def test_metrics_count_what_happened(two_tenant_server):
    alice, bob = two_tenant_server.client(ALICE), two_tenant_server.client(BOB)
    kept, deleted = bob.start(), bob.start()
    deleted("DELETE")
    for number in range(3):
        kept("GET", f"/files/{number}")
        alice.request(f"ODD{number}", f"/nowhere/{number}")
    assert alice.metric("cagekit_sandboxes", tenant="bob") == 1
    assert alice.metric("cagekit_sandboxes_started_total") == 2
    route = "/api/v1/sandboxes/{id}/files/{*path}"
    assert alice.metric("cagekit_requests_total", tenant="bob", route=route, status="404") == 3
    assert alice.metric("cagekit_request_seconds_count", route=route) == 3
    assert alice.metric("cagekit_requests_total", method="other", route="other") == 3
    assert_refused(bob.get("/metrics"), 403, "PolicyDenied")


def test_logs_are_json_and_contain_no_text_from_a_client(two_tenant_server):
    sandbox = two_tenant_server.client(ALICE).start(env={"A": "canary"})
    sandbox("GET", "/files/canary")
    two_tenant_server.client("canary").get("/canary?canary")
    two_tenant_server.stop()
    assert len(two_tenant_server.log_entries()) == len(two_tenant_server.stderr().splitlines()) - 1
    assert "canary" not in two_tenant_server.stderr()
    assert ALICE not in two_tenant_server.stderr()
    assert [
        (entry["message"], entry.get("tenant"), entry.get("code"))
        for entry in two_tenant_server.log_entries()
    ] == [
        ("sandbox started", "alice", None),
        ("request", "alice", None),
        ("request", "alice", "ENOENT"),
        ("request", "", "Unauthorized"),
        ("draining", None, None),
        ("sandbox closed", "alice", None),
        ("stopped", None, None),
    ]


def psql(settings, sql):
    return subprocess.check_output(["psql", "-XAtq", settings, "-c", sql], text=True)


@pytest.fixture
def database():
    """Creates a database, and returns its connection string."""
    server = os.environ["CAGEKIT_TEST_POSTGRES"]
    name = f"test_{uuid.uuid4().hex}"
    psql(server, f"CREATE DATABASE {name}")
    return f"{server} dbname={name}"


@contextmanager
def database_down():
    control = os.environ["CAGEKIT_TEST_POSTGRES_CONTROL"]
    subprocess.run([control, "stop"], check=True)
    try:
        yield
    finally:
        subprocess.run([control, "start"], check=True)


def verified_records(database, tmp_path):
    """Checks the log's hash chain with `cagekit audit verify`, and returns the records."""
    log = tmp_path / "export.jsonl"
    log.write_text(psql(database, "SELECT line FROM cagekit_audit ORDER BY seq"))
    subprocess.run([serve_command(tmp_path)["args"][0], "audit", "verify", log], check=True)
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_two_servers_write_one_chain(serve, database, tmp_path):
    servers = [serve(env={"CAGEKIT_AUDIT_POSTGRES": database}) for _ in range(2)]
    sandboxes = [server.client().start() for server in servers * 2]

    def work(sandbox):
        for _ in range(10):
            expect_json(sandbox.tool("file_write", path="f", content="'); \0 \\ é"))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, sandboxes))
    records = verified_records(database, tmp_path)
    assert len(records) == 4 * 21
    assert sandboxes[0].records() == [
        record for record in records if record["sandbox"] == sandboxes[0].id
    ]


@pytest.mark.parametrize("store", ["memory", "audit.jsonl", "audit.db", "postgres"])
def test_only_its_tenant_reads_the_log_of_a_closed_sandbox(serve, request, tmp_path, store):
    flags = ["--audit", tmp_path / store] if store.startswith("audit") else []
    database = request.getfixturevalue("database") if store == "postgres" else None

    def start_server():
        return serve(*flags, tenants=TENANTS, env={"CAGEKIT_AUDIT_POSTGRES": database})

    def check(server):
        sandbox.api = server.client(ALICE)
        *earlier, last = sandbox.records()
        assert (earlier, last["event"]) == (while_open, "closed")
        page = GrpcClient(server, ALICE).ReadLog(sandbox=sandbox.id, limit=1)
        assert (json.loads(page.records[0]), page.next) == (earlier[0], earlier[0]["seq"])
        assert_refused(server.client(BOB).get(f"{sandbox.path}/logs"), 404, "SandboxNotFound")
        read_as_bob = GrpcClient(server, BOB).ReadLog
        assert failure_of(read_as_bob, sandbox=sandbox.id)[1] == "SandboxNotFound"
        for unknown_id in "%25", "%00", sandbox.id[:-1]:
            response = sandbox.api.get(f"/api/v1/sandboxes/{unknown_id}/logs")
            assert_refused(response, 404, "SandboxNotFound")

    server = start_server()
    sandbox = server.client(ALICE).start()
    server.client(BOB).start()
    sandbox.sh("true")
    while_open = sandbox.records()
    sandbox("DELETE")
    check(server)
    if store != "memory":
        server.stop()
        check(start_server())


def test_large_records_are_read_in_pages(serve, database):
    sandbox = serve(env={"CAGEKIT_AUDIT_POSTGRES": database}).client().start()
    for _ in range(5):
        sandbox.tool("none", command="a" * (3 << 20))
    pages = [expect_json(sandbox("GET", f"/logs?after={after}")) for after in (0, 4)]
    assert [page["next"] for page in pages] == [4, None]


@pytest.mark.alone
def test_calls_are_refused_while_the_database_is_down_and_then_resume(serve, database, tmp_path):
    server = serve(env={"CAGEKIT_AUDIT_POSTGRES": database})
    api = server.client()
    sandbox, unwanted = api.start(), api.start()
    sandbox.sh("touch before")
    with database_down():
        for response in (
            sandbox.tool("shell_exec", command="touch during"),
            sandbox("POST", "/exec", json={"command": "touch during"}),
            sandbox("PUT", "/files/during"),
            api.post("/api/v1/sandboxes"),
        ):
            assert "PostgreSQL" not in assert_refused(response, 503, "AuditFailed")
        expect_json(unwanted("DELETE"), 204)
    assert sandbox.sh("ls") == "before"
    assert api.ids() == [sandbox.id]
    with database_down():
        pass
    assert sandbox.sh("echo at once") == "at once"
    assert "PostgreSQL failed" in server.stderr()
    assert "during" not in json.dumps(verified_records(database, tmp_path))


def test_the_database_is_checked_at_the_start(serve, database, tmp_path):
    def error_for(settings, **options):
        return startup_error(tmp_path, env={"CAGEKIT_AUDIT_POSTGRES": settings}, **options)

    for settings in f"{database} password=canary", f"{database} password='canary":
        assert "canary" not in error_for(settings)
    assert "use one of them" in error_for(database, policy="audit = 'audit.db'")
    assert "database's login" in error_for(database, policy="env_passthrough = '*_POSTGRES'")
    over_tls = f"{database} sslmode=require"
    assert "SSL_CERT_FILE" in error_for(over_tls)
    trust_env = {"SSL_CERT_FILE": os.environ["CAGEKIT_TEST_POSTGRES_CERTIFICATE"]}
    serve(env={"CAGEKIT_AUDIT_POSTGRES": over_tls, **trust_env}).client().start()


def test_no_sandbox_may_write_the_databases_ca_certificate(database, tmp_path):
    (tmp_path / "shared").mkdir()
    ca_certificate = shutil.copy(
        os.environ["CAGEKIT_TEST_POSTGRES_CERTIFICATE"], tmp_path / "shared"
    )
    env = {"CAGEKIT_AUDIT_POSTGRES": f"{database} sslmode=verify-ca sslrootcert={ca_certificate}"}
    error = startup_error(tmp_path, "-m", f"{tmp_path}/shared:/shared:rw", env=env)
    assert ca_certificate in error
    assert "writ" in error
