"""What the stored audit logs must hold, and how to check a log against that."""

import json

from stored_data import COMMAND, V1, output_of, read_json, run

# Each log's entry names the file that has its records, and gives their count and the last hash.
LOGS = read_json("audit/expected.json")
KEY = "dummy-audit-key-0123456789abcdef"
KEY_VARIABLE = "STORED_AUDIT_KEY"


def parse_lines(content):
    # Bytes are split because `str.splitlines` would also split at a U+2028 inside a record.
    return [json.loads(line) for line in content.splitlines()]


def expected_records(name):
    records = parse_lines((V1 / "audit" / LOGS[name]["records"]).read_bytes())
    assert len(records) == LOGS[name]["count"]
    return records


def list_records(log, *filters):
    return json.loads(output_of(COMMAND, "audit", "list", log, "--json", *filters))


def verify(log, name):
    """Verifies a copy of the log `name`, which must still hold the stored log's last record."""
    key_flags = ["--key-env", KEY_VARIABLE] if LOGS[name]["keyed"] else []
    return run(COMMAND, "audit", "verify", log, "--head", LOGS[name]["head"], *key_flags)
