"""An audit log that is restored from a PostgreSQL dump keeps its records and takes new ones."""

import os
import shutil
import uuid
from pathlib import Path

import pytest

from audit_logs import KEY, KEY_VARIABLE, LOGS, expected_records, list_records, verify
from stored_data import V1, assert_contains, output_of
from stored_server import Client, serve

TOKEN = "dummy-token-of-default"


def psql(settings, *words):
    # Debian keeps PostgreSQL's programs off `PATH`.
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/psql"))
    program = installed[-1] if installed else shutil.which("psql")
    assert program, "psql is not installed"
    settings += " client_encoding=UTF8"
    return output_of(program, "-XAtq", "-v", "ON_ERROR_STOP=1", "-d", settings, *words)


@pytest.fixture
def database():
    """Yields the settings of a new database, because other tests share the server."""
    server = os.environ["CAGEKIT_TEST_POSTGRES"]
    name = f"stored_{uuid.uuid4().hex}"
    psql(server, "-c", f"CREATE DATABASE {name}")
    yield f"{server} dbname={name}"
    psql(server, "-c", f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.parametrize("name", ["plain.sql", "keyed.sql"])
def test_a_server_continues_the_restored_log(name, database, tmp_path, monkeypatch):
    psql(database, "-f", V1 / "audit" / name)
    monkeypatch.setenv("CAGEKIT_AUDIT_POSTGRES", database)
    monkeypatch.setenv("CAGEKIT_TOKEN", TOKEN)
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    policy = tmp_path / "policy.toml"
    policy.write_text(f'audit_key.from_env = "{KEY_VARIABLE}"' if LOGS[name]["keyed"] else "")

    with serve(tmp_path, "--config", policy) as port:
        client = Client(port, TOKEN)
        sandbox = client.start_sandbox()
        call = {"tool": "shell_exec", "arguments": {"command": "echo später"}}
        client.call("POST", f"{sandbox}/tools/execute", call)
        served = client.call("GET", f"{sandbox}/logs")["records"]

    # No call reads a whole log from PostgreSQL, so this is the query that the manual gives.
    log = tmp_path / "log.jsonl"
    psql(database, "-c", "SELECT line FROM cagekit_audit ORDER BY seq", "-o", log)
    old = expected_records(name)
    records = list_records(log)
    assert_contains(records[: len(old)], old)
    assert records[len(old)]["previous"] == LOGS[name]["head"]
    assert "echo später" in [record.get("arguments", {}).get("command") for record in served]
    assert_contains([records[record["seq"] - 1] for record in served], served)
    result = verify(log, name)
    assert result.returncode == 0, result.stderr
