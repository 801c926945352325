"""Metrics, logs, and the audit log in PostgreSQL."""

import json
import os
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from serving import ALICE, BOB, answer, command, refusal_to_start, refused


def test_metrics_count_what_happened(shared):
    alice, bob = shared.client(ALICE), shared.client(BOB)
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
    refused(bob.get("/metrics"), 403, "PolicyDenied")


def test_logs_are_json_and_hold_no_word_of_a_client(shared):
    sandbox = shared.client(ALICE).start(env={"A": "canary"})
    sandbox("GET", "/files/canary")
    shared.client("canary").get("/canary?canary")
    shared.stop()
    assert len(shared.logged()) == len(shared.printed().splitlines()) - 1
    assert "canary" not in shared.printed()
    assert ALICE not in shared.printed()
    assert [(it["message"], it.get("tenant"), it.get("code")) for it in shared.logged()] == [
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
    """The settings for a new one."""
    server, name = os.environ["CAGEKIT_TEST_POSTGRES"], f"test_{uuid.uuid4().hex}"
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


def verified(database, tmp_path):
    """The records, once the command has found their chain whole."""
    log = tmp_path / "export.jsonl"
    log.write_text(psql(database, "SELECT line FROM cagekit_audit ORDER BY seq"))
    subprocess.run([command(tmp_path)["args"][0], "audit", "verify", log], check=True)
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_two_servers_write_one_chain(serve, database, tmp_path):
    servers = [serve(env={"CAGEKIT_AUDIT_POSTGRES": database}) for _ in range(2)]
    sandboxes = [server.client().start() for server in servers * 2]

    def work(sandbox):
        for _ in range(10):
            answer(sandbox.tool("file_write", path="f", content="'); \0 \\ é"))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, sandboxes))
    records = verified(database, tmp_path)
    assert len(records) == 4 * 21
    assert sandboxes[0].records() == [it for it in records if it["sandbox"] == sandboxes[0].id]


def test_large_records_are_read_in_pages(serve, database):
    sandbox = serve(env={"CAGEKIT_AUDIT_POSTGRES": database}).client().start()
    for _ in range(5):
        sandbox.tool("none", command="a" * (3 << 20))
    assert [answer(sandbox("GET", f"/logs?after={after}"))["next"] for after in (0, 4)] == [4, None]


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
            assert "PostgreSQL" not in refused(response, 503, "AuditFailed")
        answer(unwanted("DELETE"), 204)
    assert sandbox.sh("ls") == "before"
    assert api.ids() == [sandbox.id]
    with database_down():
        pass
    assert sandbox.sh("echo at once") == "at once"
    assert "PostgreSQL failed" in server.printed()
    assert "during" not in json.dumps(verified(database, tmp_path))


def test_the_database_is_checked_at_the_start(serve, database, tmp_path):
    def refusal(settings, **options):
        return refusal_to_start(tmp_path, env={"CAGEKIT_AUDIT_POSTGRES": settings}, **options)

    for settings in f"{database} password=canary", f"{database} password='canary":
        assert "canary" not in refusal(settings)
    assert "use one of them" in refusal(database, policy="audit = 'audit.db'")
    assert "database's login" in refusal(database, policy="env_passthrough = '*_POSTGRES'")
    over_tls = f"{database} sslmode=require"
    assert "SSL_CERT_FILE" in refusal(over_tls)
    trusting = {"SSL_CERT_FILE": os.environ["CAGEKIT_TEST_POSTGRES_CERTIFICATE"]}
    serve(env={"CAGEKIT_AUDIT_POSTGRES": over_tls, **trusting}).client().start()


def test_no_sandbox_may_write_the_databases_authority(database, tmp_path):
    (tmp_path / "shared").mkdir()
    authority = shutil.copy(os.environ["CAGEKIT_TEST_POSTGRES_CERTIFICATE"], tmp_path / "shared")
    env = {"CAGEKIT_AUDIT_POSTGRES": f"{database} sslmode=verify-ca sslrootcert={authority}"}
    refusal = refusal_to_start(tmp_path, "-m", f"{tmp_path}/shared:/shared:rw", env=env)
    assert authority in refusal
    assert "writ" in refusal
