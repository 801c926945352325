"""The audit log, and where it goes."""

import json

import cagekit
import pytest


async def test_the_log_is_a_chain_of_records(sb, done, shell):
    await shell(sb, "true")
    await done(sb.close())
    records: list[cagekit.AuditRecord] = await done(sb.audit_log())
    by_event = {record["event"]: record for record in records}
    assert set(by_event) >= {"created", "call", "outcome", "closed"}
    assert (by_event["call"]["tool"], by_event["call"]["decision"]) == ("run", "allowed")
    assert by_event["outcome"]["call"] == by_event["call"]["seq"]
    previous = None
    for seq, record in enumerate(records, start=1):
        assert (record["seq"], record["sandbox"], record["previous"]) == (seq, sb.id, previous)
        assert record["version"] >= 1
        assert record["time"].endswith("Z")
        previous = record["hash"]


async def test_the_log_goes_to_a_file_of_lines(start, done, tmp_path):
    sb = await start(audit=tmp_path / "log.jsonl")
    await done(sb.close())
    lines = (tmp_path / "log.jsonl").read_text().splitlines()
    assert [json.loads(line) for line in lines] == await done(sb.audit_log())


async def test_the_log_goes_to_a_database(start, done, tmp_path):
    sb = await start(audit=str(tmp_path / "log.db"))
    await done(sb.close())
    assert (await done(sb.audit_log()))[0]["event"] == "created"
    assert (tmp_path / "log.db").read_bytes().startswith(b"SQLite format 3")


async def test_a_key_is_a_value_or_a_variable(start, done):
    async def key_id(audit_key):
        sb = await start(audit_key=audit_key)
        return (await done(sb.audit_log()))[0].get("key_id")

    from_variable = await key_id(cagekit.Key(from_env="RELEASED_KEY"))
    assert from_variable == await key_id(cagekit.Key(value="dummy-key-from-the-host"))
    assert from_variable != await key_id({"value": "another-dummy-key-of-ours"})
    assert await key_id(None) is None


async def test_a_callback_gets_every_record_and_can_refuse_a_call(start, done, shell):
    records = []

    def keep(record):
        if record.get("tool") == "files.write":
            raise OSError("the collector is down")
        records.append(record)

    sb = await start(audit=keep)
    with pytest.raises(cagekit.AuditFailed):
        await done(sb.files.write("note", ""))
    assert await shell(sb, "ls") == ""
    await done(sb.close())
    assert records == await done(sb.audit_log())


async def test_the_callback_may_be_async(start, done):
    records = []

    async def keep(record):
        records.append(record)

    sb = await start(audit=keep)
    await done(sb.close())
    assert (records[0]["event"], records[-1]["event"]) == ("created", "closed")
