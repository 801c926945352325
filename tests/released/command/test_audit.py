"""`audit list`, `show`, `verify` and `export`, on both kinds of log."""

import json

import pytest

from command import FAILED, FOUND_A_FAULT, read_log

ESCAPE = "\x1b[31m"


@pytest.fixture(params=["log.jsonl", "log.db"])
def log(request, cagekit):
    """A log in which the sandbox `first` ran a command and `second` was refused one."""
    path = cagekit.top / request.param
    first = cagekit.write("first.toml", 'id = "first"')
    second = cagekit.write("second.toml", 'id = "second"\ndeny_commands = ["true"]')
    cagekit("run", "-c", first, "--audit", path, "true", ESCAPE)
    cagekit("run", "-c", second, "--audit", path, "true", status=FAILED)
    return path


def listed(cagekit, log, *flags):
    return cagekit.json("audit", "list", log, "--json", *flags)


def exported(cagekit, log, *flags):
    lines = cagekit("audit", "export", log, *flags).stdout.splitlines()
    return [json.loads(line) for line in lines]


def test_list_and_show_print_the_records_with_no_live_escape(cagekit, log):
    records = listed(cagekit, log)
    assert [record["seq"] for record in records] == list(range(1, len(records) + 1))
    assert {"created", "call", "outcome", "closed"} <= {record["event"] for record in records}
    call = next(record for record in records if record["event"] == "call")
    assert call["arguments"]["command"] == ["true", ESCAPE]

    shown = cagekit("audit", "show", log, call["seq"]).stdout
    assert json.loads(shown) == call
    cagekit("audit", "show", log, 9999, status=FAILED)

    table = cagekit("audit", "list", log).stdout
    assert any("second" in row and "denied" in row for row in table.splitlines())
    assert "first" not in cagekit("audit", "list", log, "--sandbox", "second").stdout
    assert ESCAPE not in table + shown


@pytest.mark.parametrize("read", [listed, exported])
def test_filters_choose_records(cagekit, log, read):
    records = read(cagekit, log)
    tool = next(record["tool"] for record in records if record["event"] == "call")
    for member, flag, value in [
        ("sandbox", "--sandbox", "second"),
        ("tool", "--tool", tool),
        ("decision", "--decision", "allowed"),
        ("decision", "--decision", "denied"),
    ]:
        expected = [record for record in records if record.get(member) == value]
        assert 0 < len(expected) < len(records)
        assert read(cagekit, log, flag, value) == expected

    middle = next(record["time"] for record in records if record["sandbox"] == "second")
    assert read(cagekit, log, "--since", middle) == [it for it in records if it["time"] >= middle]
    assert read(cagekit, log, "--until", middle) == [it for it in records if it["time"] < middle]
    for long_ago in "2d", "2020-01-31":
        assert read(cagekit, log, "--since", long_ago) == records
        assert read(cagekit, log, "--until", long_ago) == []


def test_an_exported_file_verifies_and_replaces_none(cagekit, log):
    for flag in "--output", "-o":
        copy = cagekit.top / f"copy{flag}.jsonl"
        cagekit("audit", "export", log, flag, copy)
        assert read_log(copy) == listed(cagekit, log)
        cagekit("audit", "verify", copy)
    kept = cagekit.write("kept.jsonl", "kept")
    cagekit("audit", "export", log, "-o", kept, status=FAILED)
    assert kept.read_text() == "kept"


def test_verify_finds_an_edit_and_with_head_a_cut_tail(cagekit, log):
    head = listed(cagekit, log)[-1]["hash"]
    assert head in cagekit("audit", "verify", log).stdout
    cagekit("audit", "verify", log, "--head", head)

    copy = cagekit.top / "copy.jsonl"
    cagekit("audit", "export", log, "-o", copy)
    lines = copy.read_text().splitlines(keepends=True)
    copy.write_text("".join(lines[:-1]))
    cagekit("audit", "verify", copy)
    cagekit("audit", "verify", copy, "--head", head, status=FOUND_A_FAULT)
    copy.write_text("".join(lines).replace('"second"', '"forged"'))
    cagekit("audit", "verify", copy, status=FOUND_A_FAULT)


def test_a_keyed_log_verifies_only_with_its_key(cagekit):
    policy = cagekit.write("policy.toml", 'audit = "log.db"\naudit_key.from_env = "RIGHT"')
    env = {"RIGHT": "a dummy key for the audit log", "WRONG": "another dummy key for the log"}
    cagekit("run", "-c", policy, "true", env=env)
    verify = ["audit", "verify", cagekit.top / "log.db"]
    cagekit(*verify, "--key-env", "RIGHT", env=env)
    cagekit(*verify, "--key-env", "WRONG", env=env, status=FOUND_A_FAULT)
    cagekit(*verify, status=FOUND_A_FAULT)
