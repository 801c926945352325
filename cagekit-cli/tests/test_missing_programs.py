"""A program that is not found, however far below the command, gets the flag that would bring it."""

import pytest
from test_terminal import Terminal

NOTE = "could not find `gadget`; to bring it, add `--toolchain gadget`"


@pytest.fixture
def gadget(cagekit):
    """A program that the caller has, and that no profile brings."""
    folder = cagekit.home / "gadgets"
    folder.mkdir()
    (folder / "gadget").write_text("#!/bin/sh\necho gadget ran\n")
    (folder / "gadget").chmod(0o755)
    cagekit.env["PATH"] += f":{folder}"
    return folder / "gadget"


@pytest.mark.parametrize(
    "script",
    [
        "gadget",
        "gadget 2>&1",
        "bash -c gadget",
        "busybox sh -c gadget",
        "printf 'test:\\n\\tgadget\\n' >Makefile; make test",
        "env gadget",
        "echo | xargs gadget",
        "timeout 60 gadget",
        "echo '#!/usr/bin/env gadget' >script; chmod +x script; ./script",
        "python3 -c 'import subprocess; subprocess.run([\"gadget\"])'",
        "node -e 'child_process.execFileSync(\"gadget\")'",
        "ruby -e 'exec \"gadget\"'",
    ],
)
def test_each_kind_of_caller_gets_the_note(cagekit, gadget, script):
    assert cagekit("run", "sh", "-c", f"{script}; true")[1].count(NOTE) == 1


def test_the_flag_in_the_note_works(cagekit, gadget):
    for program in "gadget", gadget:
        command = ["--", "sh", "-c", f"{program}"]
        errors = cagekit("run", "--profile", "coding-agent", *command, code=127)[1]
        flag = errors.rsplit("`", 2)[1].split()
        assert cagekit("run", "--profile", "coding-agent", *flag, *command) == ["gadget ran\n", ""]


def test_the_top_command_gets_the_note_if_the_policy_keeps_it_out(cagekit, gadget):
    (cagekit.home / "p.toml").write_text("toolchains = []")
    assert NOTE in cagekit("run", "-c", "../p.toml", "gadget", code=127)[1]


def test_a_shell_gets_the_note_when_it_ends(cagekit, gadget):
    terminal = Terminal(cagekit, "shell")
    terminal.expect("(cagekit)")
    terminal.type("gadget; exit\r")
    terminal.expect(NOTE)
    terminal.assert_exits_and_restores(127)


def test_there_is_no_note_if_no_flag_would_help(cagekit, gadget):
    (cagekit.home / "secret").write_text("not a program")
    script = f"no-such-program; cat ls; {cagekit.home}/secret; {cagekit.home}; true"
    assert "cagekit:" not in cagekit("run", "sh", "-c", script)[1]


def test_a_name_from_the_sandbox_stays_text(cagekit, gadget):
    names = ["a;b", "$(id)", "\x1b]0;x\a", "--mount=.."]
    for name in names:
        gadget.with_name(name).hardlink_to(gadget)
    lines = "".join(f"sh: 1: {name}: not found\n" for name in [*names, "gadget"])
    output, errors = cagekit("run", "cat", input=lines.encode())
    assert (output, errors) == (lines, f"cagekit: the sandbox {NOTE}\n")
