"""The `logs` route, and where the server keeps its audit log."""

import json
import os
import subprocess
import uuid

import pytest

from rest_client import answer, assert_includes, assert_refused, parse_time
from server import TOKEN


def test_logs_gives_the_sandboxs_records(api):
    sandbox = api.start(deny_commands=["touch"])
    sandbox.tool("file_list", path=".")
    sandbox.request("POST", "/exec", json={"command": "touch made"})
    api.start()
    records = sandbox.records()
    assert {record["sandbox"] for record in records} == {sandbox.id}

    created = records[0]
    assert_includes(created, {"event": "created", "backend": "landlock", "previous": None})
    assert created["version"] >= 1
    assert created["policy"]["labels"]["cagekit.tenant"] == "default"
    assert created["enforcement"]["syscalls"]["level"] == "enforced"
    assert records[1]["previous"] == created["hash"]
    assert parse_time(records[-1]["time"]) > parse_time(created["time"])

    call, *_, outcome = [record for record in records if record.get("tool") == "file_list"]
    assert_includes(call, {"event": "call", "decision": "allowed", "arguments": {"path": "."}})
    assert_includes(outcome, {"event": "outcome", "call": call["seq"]})
    assert outcome["duration_us"] >= 0
    assert outcome["result"]
    [denied] = [record for record in records if record.get("decision") == "denied"]
    assert "touch" in denied["reason"]


def test_logs_comes_in_pages(sandbox):
    # A file call is recorded whole before its answer, so the log does not grow between pages.
    answer(sandbox.request("PUT", "/files/file"))
    whole = answer(sandbox.request("GET", "/logs"))
    assert whole["next"] is None
    first = answer(sandbox.request("GET", "/logs", params={"limit": 2}))
    assert first["records"] == whole["records"][:2]
    rest = answer(sandbox.request("GET", "/logs", params={"after": first["next"]}))
    assert rest["records"] == whole["records"][2:]
    assert_refused(sandbox.request("GET", "/logs", params={"limit": 0}), 400, "InvalidArgument")


def test_calls_get_503_while_the_audit_file_is_gone(serve, top):
    log = top / "log.jsonl"
    sandbox = serve("--audit", log).client().start()
    answer(sandbox.request("PUT", "/files/file"))
    assert sandbox.id in log.read_text()
    log.unlink()
    assert_refused(sandbox.request("PUT", "/files/file"), 503, "AuditFailed")


def psql(settings, query):
    command = ["psql", "-XAt", settings, "-c", query]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def database():
    """The settings of a new database, since other tests may share the server."""
    settings = os.environ["CAGEKIT_TEST_POSTGRES"]
    name = f"released_{uuid.uuid4().hex}"
    psql(settings, f"CREATE DATABASE {name}")
    yield f"{settings} dbname={name}"
    psql(settings, f"DROP DATABASE {name} WITH (FORCE)")


def test_servers_share_a_log_in_postgresql(database, serve):
    by_flag = serve("--audit-postgres", database)
    by_variable = serve(env={"CAGEKIT_AUDIT_POSTGRES": database})
    sandboxes = [server.client().start() for server in (by_flag, by_variable)]
    for sandbox in sandboxes:
        sandbox.sh("true")
    lines = psql(database, "SELECT line FROM cagekit_audit ORDER BY seq")
    stored = [json.loads(line) for line in lines.splitlines()]
    assert TOKEN not in lines
    for sandbox in sandboxes:
        own = [record for record in stored if record["sandbox"] == sandbox.id]
        assert own[0]["event"] == "created"
        assert sandbox.records()[: len(own)] == own
