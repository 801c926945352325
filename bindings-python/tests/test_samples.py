"""Runs the manual's samples, except those in Rust and TypeScript, which have tests of their own.

A sample on a reference page runs by itself. The samples of a guide run in order, as one program.
"""

import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import cagekit
import pytest
from frameworks.scripted import scripted
from manual import blocks_of, follow_guide

TOP = Path(__file__).parents[2]
REFERENCE_PAGES = [
    TOP / "README.md",
    *sorted(TOP.glob("docs/*.md")),
    *sorted(TOP.glob("bindings-*/README.md")),
]
GUIDES = sorted(TOP.glob("docs/guides/*.md"))
# The steps `harbor` and `kubernetes` of `scripts/test` follow the guides that need an image.
GUIDES_WITH_IMAGES = {"run-benchmark-tasks.md", "run-on-a-cluster.md"}
GUIDES_WITHOUT_IMAGES = [guide for guide in GUIDES if guide.name not in GUIDES_WITH_IMAGES]
# A sample that names this server runs against one that the tests have started.
SAMPLE_SERVER = "http://localhost:8700"

BLOCKS = blocks_of(*REFERENCE_PAGES)


def samples(language, page=None):
    """Runs a test once for each block in this language, on one reference page or on all."""
    parameters = [
        pytest.param(block.code, id=block.page)
        for block in BLOCKS
        if block.language == language and page in (None, block.page)
    ]
    assert parameters
    return pytest.mark.parametrize("sample", parameters)


def test_no_sample_is_in_a_language_that_nothing_runs():
    # The shell blocks install and run the project, as scripts/test does in its own way.
    # The `ini` block is the unit file, which scripts/test-kernel runs under systemd.
    known = {"ini", "python", "toml", "json", "sql", "rust", "ts", "sh", "text"}
    assert {block.language for block in BLOCKS} <= known
    assert {block.page for block in BLOCKS if block.language == "json"} == {
        "audit.md",
        "command.md",
    }

    known_in_guides = {"python", "toml", "rust", "ts", "sh", "text"}
    assert GUIDES
    assert {block.language for block in blocks_of(*GUIDES)} <= known_in_guides


@samples("python")
def test_python(sample, tmp_path, monkeypatch, request):
    if SAMPLE_SERVER in sample:
        sample = sample.replace(SAMPLE_SERVER, request.getfixturevalue("server_url"))
    # The OpenAI Agents SDK would keep snapshots in the user's home folder.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    exec(sample, {"model": model_for(sample)})


def model_for(sample):
    """Returns a scripted model of the sample's framework."""
    if "from smolagents" in sample:
        from frameworks.scripted_smolagents import ScriptedModel

        return ScriptedModel("final_answer(sum(numbers))")
    if "from agents" in sample:
        from agents import set_tracing_disabled
        from agents.testing import ScriptedModel, assistant_message

        set_tracing_disabled(True)
        return ScriptedModel([[assistant_message("42")]])
    return scripted()


@pytest.mark.parametrize("guide", GUIDES_WITHOUT_IMAGES, ids=lambda guide: guide.name)
def test_a_guide_runs_and_prints_what_it_shows(guide, tmp_path, monkeypatch, capsys):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    follow_guide(guide, capsys)


@samples("toml")
def test_a_policy_starts_a_sandbox(sample, tmp_path, monkeypatch):
    for folder in "project", "cache", "home/datasets":
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GITHUB_TOKEN", "a-canary-for-the-sample")
    policy = tmp_path / "project/cagekit.toml"
    policy.write_text(sample)
    if any(line.startswith(("image =", "dockerfile =")) for line in sample.splitlines()):
        # A start would pull the image from the internet, so this policy is only checked.
        (tmp_path / "project/environment").mkdir()
        (tmp_path / "project/environment/Dockerfile").write_text("FROM scratch\n")
        command = [Path(sys.executable).with_name("cagekit"), "validate", "--config", policy]
        checked = subprocess.run(command, text=True, capture_output=True, timeout=60)
        assert checked.returncode == 0, checked.stderr
        return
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
    command = [Path(sys.executable).with_name(server["command"]), *server["args"]]
    done = subprocess.run(command, input=f"{request}\n", text=True, capture_output=True, timeout=60)
    assert json.loads(done.stdout)["result"]["serverInfo"]["name"] == "cagekit"


@samples("json", "audit.md")
def test_the_recipe_gives_each_records_hash(sample, tmp_path):
    recipe = {}
    exec(next(block.code for block in BLOCKS if "def record_hash" in block.code), recipe)
    assert recipe["record_hash"](sample.strip().encode()) == json.loads(sample)["hash"]

    secret = "a canary that is the key to a log"
    cagekit.Sandbox(audit=tmp_path / "log.jsonl", audit_key={"value": secret}).close()
    line = (tmp_path / "log.jsonl").read_bytes().splitlines()[0]
    assert recipe["record_hash"](line, secret.encode()) == json.loads(line)["hash"]
    assert recipe["key_id"](secret.encode()) == json.loads(line)["key_id"]
