"""`help`, `--version`, `completions`, `schema`, and command lines that are wrong."""

import re
import subprocess

import pytest

from command import FAILED

SUBCOMMANDS = [
    "run",
    "shell",
    "init",
    "validate",
    "trust",
    "doctor",
    "audit",
    "prune",
    "mcp",
    "serve",
    "schema",
    "completions",
]
AUDIT_SUBCOMMANDS = ["audit list", "audit show", "audit verify", "audit export"]


@pytest.mark.parametrize("word", ["--help", "-h", "help"])
def test_the_help_lists_every_subcommand(cagekit, word):
    assert set(SUBCOMMANDS) <= set(cagekit(word).stdout.split())


@pytest.mark.parametrize("name", SUBCOMMANDS + AUDIT_SUBCOMMANDS)
def test_each_subcommand_has_help(cagekit, name):
    words = name.split()
    for line in [*words, "--help"], [*words, "-h"], ["help", *words]:
        assert f"cagekit {name}" in cagekit(*line).stdout


def test_serve_has_its_usual_port(cagekit):
    # Another program may have that port, so no test can listen on it.
    assert "8700" in cagekit("serve", "--help").stdout


def test_audit_has_a_help_subcommand(cagekit):
    assert "--key-env" in cagekit("audit", "help", "verify").stdout


@pytest.mark.parametrize("flag", ["--version", "-V"])
def test_the_version_is_printed(cagekit, flag):
    assert re.match(r"cagekit \d+\.\d+\.\d+", cagekit(flag).stdout)


@pytest.mark.parametrize(
    ("shell", "registration"),
    [
        ("bash", "complete "),
        ("elvish", "arg-completer"),
        ("fish", "complete "),
        ("powershell", "Register-ArgumentCompleter"),
        ("zsh", "compdef"),
    ],
)
def test_each_shell_has_a_completion_script(cagekit, shell, registration):
    script = cagekit("completions", shell).stdout
    assert registration in script
    assert "cagekit" in script


def test_bash_accepts_its_completion_script(cagekit):
    script = cagekit("completions", "bash").stdout + "\ncomplete -p cagekit"
    ended = subprocess.run(["bash"], input=script, text=True, capture_output=True, check=True)
    assert ended.stdout.split()[-1] == "cagekit"


def test_the_schema_describes_a_policy_file(cagekit):
    schema = cagekit.json("schema")
    assert "json-schema.org" in schema["$schema"]
    assert {"backend", "memory", "mounts", "network", "profiles"} <= schema["properties"].keys()


@pytest.mark.parametrize(
    "words",
    [["no-such-subcommand"], ["schema", "--no-such-flag"], ["completions", "no-such-shell"]],
)
def test_a_wrong_word_is_named_and_exits_with_125(cagekit, words):
    ended = cagekit(*words, status=FAILED)
    assert words[-1] in ended.stderr
    assert ended.stdout == ""
