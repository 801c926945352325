"""Audit logs in JSON Lines and SQLite read back whole, verify, and take new records."""

import json

import cagekit
import pytest

from audit_logs import KEY, KEY_VARIABLE, LOGS, expected_records, list_records, parse_lines, verify
from stored_data import COMMAND, PRIVATE, V1, assert_contains, copy, output_of, run

FULL_LOGS = ["full.jsonl", "full.db"]
KEYED_LOGS = ["keyed.jsonl", "keyed.db"]
ALL_LOGS = [*FULL_LOGS, *KEYED_LOGS, "killed.db"]


@pytest.fixture
def log(name, tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    if (V1 / "audit" / f"{name}-wal").exists():
        copy(f"audit/{name}-wal", tmp_path / "logs", PRIVATE)
    return copy(f"audit/{name}", tmp_path / "logs", PRIVATE)


@pytest.mark.parametrize("name", ALL_LOGS)
def test_every_record_reads_back(name, log):
    assert_contains(list_records(log), expected_records(name))


@pytest.mark.parametrize("name", ALL_LOGS)
def test_the_chain_verifies_up_to_the_saved_head(name, log):
    result = verify(log, name)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ALL_LOGS)
def test_an_export_has_every_record_and_verifies(name, log, tmp_path):
    exported = tmp_path / "exported.jsonl"
    output_of(COMMAND, "audit", "export", log, "-o", exported)
    assert_contains(parse_lines(exported.read_bytes()), expected_records(name))
    assert verify(exported, name).returncode == 0


@pytest.mark.parametrize("name", FULL_LOGS)
def test_filters_understand_the_stored_fields(name, log):
    """A listing could pass lines on unread, but a filter has to parse them."""
    records = expected_records(name)
    filters = [
        ("decision", "allowed"),
        ("decision", "denied"),
        ("tool", "network.connect"),
        ("sandbox", "tools"),
    ]
    for field, value in filters:
        matching = [record for record in records if record.get(field) == value]
        assert matching
        assert_contains(list_records(log, f"--{field}", value), matching)

    middle = records[len(records) // 2]
    later = [record for record in records if record["time"] >= middle["time"]]
    assert_contains(list_records(log, "--since", middle["time"]), later)
    shown = output_of(COMMAND, "audit", "show", log, middle["seq"])
    assert_contains(json.loads(shown), middle)


@pytest.mark.parametrize("name", ALL_LOGS)
def test_new_records_continue_the_chain(name, log):
    key = {"value": KEY} if LOGS[name]["keyed"] else None
    with cagekit.Sandbox(id="later", audit=log, audit_key=key) as sandbox:
        sandbox.run("echo später", check=True)

    old = expected_records(name)
    records = list_records(log)
    assert_contains(records[: len(old)], old)
    new = [record for record in records[len(old) :] if record["sandbox"] == "later"]
    assert "echo später" in [record.get("arguments", {}).get("command") for record in new]
    assert_contains(sandbox.audit_log(), new)
    assert records[len(old)]["previous"] == LOGS[name]["head"]
    assert verify(log, name).returncode == 0


@pytest.mark.parametrize("name", FULL_LOGS + KEYED_LOGS)
def test_an_edited_record_does_not_verify(name, log):
    assert verify(log, name).returncode == 0
    content = log.read_bytes()
    assert b"echo hello" in content
    log.write_bytes(content.replace(b"echo hello", b"echo jello"))
    assert verify(log, name).returncode == 1


@pytest.mark.parametrize("name", KEYED_LOGS)
def test_a_keyed_log_needs_its_own_key(name, log, monkeypatch):
    assert verify(log, name).returncode == 0
    assert run(COMMAND, "audit", "verify", log).returncode == 1
    monkeypatch.setenv(KEY_VARIABLE, "another-dummy-key-0123456789abcdef")
    assert verify(log, name).returncode == 1
