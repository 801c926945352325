"""The manual's samples, but for those in Rust and TypeScript, which have tests of their own."""

import json
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import cagekit
import pytest
from frameworks.scripted import scripted

TOP = Path(__file__).parents[2]
PAGES = [TOP / "README.md", *sorted(TOP.glob("docs/*.md")), *TOP.glob("bindings-*/README.md")]
BLOCKS = [
    (page.name, language, code)
    for page in PAGES
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
]


def samples(wanted, only=None):
    chosen = [block for block in BLOCKS if block[1] == wanted and only in (None, block[0])]
    found = [pytest.param(code, id=page) for page, _, code in chosen]
    assert found
    return pytest.mark.parametrize("sample", found)


def test_no_sample_is_in_a_language_that_nothing_runs():
    # The shell blocks install and run the project, as scripts/test does in its own way.
    # The `ini` block is the unit file, which scripts/test-kernel runs under systemd.
    known = {"ini", "python", "toml", "json", "sql", "rust", "ts", "sh", "text"}
    assert {language for _, language, _ in BLOCKS} <= known
    assert {page for page, language, _ in BLOCKS if language == "json"} == {
        "audit.md",
        "command.md",
    }


@samples("python")
def test_python(sample):
    exec(sample, {"model": scripted()})


@samples("toml")
def test_a_policy_starts_a_sandbox(sample, tmp_path, monkeypatch):
    for folder in "project", "cache", "home/datasets":
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GITHUB_TOKEN", "a-canary-for-the-sample")
    (policy := tmp_path / "project/cagekit.toml").write_text(sample)
    with cagekit.Sandbox(policy_file=policy) as sb:
        assert sb.run("true").success


@samples("sql")
def test_a_query_finds_a_denial(sample, tmp_path):
    with cagekit.Sandbox(audit=tmp_path / "log.db") as sb:
        sb.call_tool("shell_exec", {"command": "rm -rf /"})
    ((_, tool, _),) = sqlite3.connect(tmp_path / "log.db").execute(sample)
    assert tool == "shell_exec"


@samples("json", "command.md")
def test_a_client_can_start_the_server(sample):
    server = json.loads(sample)["mcpServers"]["cagekit"]
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "", "version": ""},
    }
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    words = [Path(sys.executable).with_name(server["command"]), *server["args"]]
    done = subprocess.run(words, input=f"{request}\n", text=True, capture_output=True, timeout=60)
    assert json.loads(done.stdout)["result"]["serverInfo"]["name"] == "cagekit"


@samples("json", "audit.md")
def test_the_recipe_gives_each_records_hash(sample, tmp_path):
    recipe = {}
    exec(next(code for _, _, code in BLOCKS if "def record_hash" in code), recipe)
    assert recipe["record_hash"](sample.strip().encode()) == json.loads(sample)["hash"]

    secret = "a canary that is the key to a log"
    cagekit.Sandbox(audit=tmp_path / "log.jsonl", audit_key={"value": secret}).close()
    line = (tmp_path / "log.jsonl").read_bytes().splitlines()[0]
    assert recipe["record_hash"](line, secret.encode()) == json.loads(line)["hash"]
    assert recipe["key_id"](secret.encode()) == json.loads(line)["key_id"]
