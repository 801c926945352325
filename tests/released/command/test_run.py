"""`run` and `shell`: the program, its streams, signals and exit status, and their own flags."""

import os
import signal

import httpx
import pytest

from command import FAILED, FOUND_A_FAULT, TIMEOUT, read_address

both_subcommands = pytest.mark.parametrize("subcommand", ["run", "shell"])


def shell_words(subcommand, *flags):
    """Gives the words that start a shell which reads its script from standard input."""
    return [subcommand, *flags, *(["--", "sh"] if subcommand == "run" else [])]


def test_the_current_folder_is_the_workspace(cagekit):
    cagekit.write("project/given", "from the host")
    assert cagekit.sh("cat given; echo one >made; echo two >/workspace/also") == "from the host"
    assert (cagekit.project / "made").read_text() == "one\n"
    assert (cagekit.project / "also").read_text() == "two\n"


def test_other_files_and_variables_of_the_caller_are_not_visible(cagekit):
    private = cagekit.write("home/private", "text")
    script = f"test -e {private} && echo file; echo ${{MINE:-nothing}}"
    assert cagekit.sh(script, env={"MINE": "variable"}) == "nothing"
    assert cagekit.sh(script, "-m", private, "-e", "MINE", env={"MINE": "on"}) == "file\non"


def test_the_home_folder_is_the_workspace_only_if_it_is_named(cagekit):
    cagekit("run", "touch", "made", cwd=cagekit.home, status=FAILED)
    assert not (cagekit.home / "made").exists()
    cagekit("run", "-w", ".", "touch", "made", cwd=cagekit.home)
    assert (cagekit.home / "made").exists()


def test_only_the_flag_can_make_the_root_folder_the_workspace(cagekit):
    # `validate` resolves the policy as `run` does, and starts nothing in that folder.
    words = ["validate", "--json", "-c", cagekit.write("empty.toml", "")]
    assert cagekit.json(*words, "-w", "/")["workspace"] == "/"
    cagekit(*words, env={"CAGEKIT_WORKSPACE": "/"}, status=FOUND_A_FAULT)


@pytest.mark.parametrize("separator", [[], ["--"]])
def test_arguments_reach_the_program_unchanged(cagekit, separator):
    ended = cagekit("run", *separator, "printf", "[%s]", "a b", "", "--debug", "$HOME", "é")
    assert ended.stdout == "[a b][][--debug][$HOME][é]"


def test_the_policy_can_name_the_program(cagekit):
    policy = cagekit.write("policy.toml", 'command = "echo"\nargs = ["first"]')
    assert cagekit("run", "-c", policy).stdout == "first\n"
    assert cagekit("run", "-c", policy, "--", "--second").stdout == "first --second\n"
    assert cagekit("run", "-c", policy, "--", "printf", "other").stdout == "other"
    cagekit("run", status=FAILED)


def test_a_program_on_the_callers_path_is_brought_along(cagekit):
    tool = cagekit.write("tools/my-tool", "#!/bin/sh\necho found", 0o755)
    cagekit("run", "my-tool", status=127)
    path = f"{tool.parent}:{cagekit.env['PATH']}"
    assert cagekit("run", "my-tool", env={"PATH": path}).stdout == "found\n"


def test_streams_are_binary_safe_and_separate(cagekit):
    data = bytes(range(256)) * 4096
    ended = cagekit("run", "sh", "-c", "cat; echo problem >&2", input=data, text=False)
    assert ended.stdout == data
    assert b"problem\n" in ended.stderr


@both_subcommands
@pytest.mark.parametrize(("script", "status"), [("true", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_the_exit_status_is_the_programs(cagekit, subcommand, script, status):
    ended = cagekit(*shell_words(subcommand), input=f"echo $((6 * 7)); {script}", status=status)
    assert ended.stdout == "42\n"


def test_a_program_that_cannot_be_run_gives_126_or_127(cagekit):
    cagekit("run", "./script", status=127)
    script = cagekit.write("project/script", "#!/bin/sh\necho ran")
    cagekit("run", "./script", status=126)
    script.chmod(0o755)
    assert cagekit("run", "./script").stdout == "ran\n"


def test_a_refused_command_gives_125_and_does_not_run(cagekit):
    policy = cagekit.write("policy.toml", 'deny_commands = ["touch denied"]')
    cagekit("run", "-c", policy, "touch", "denied", status=FAILED)
    cagekit("run", "-c", policy, "touch", "allowed")
    assert not (cagekit.project / "denied").exists()
    assert (cagekit.project / "allowed").exists()


@pytest.mark.parametrize("name", ["HUP", "INT", "QUIT", "TERM", "ALRM", "USR1", "USR2"])
def test_signals_are_passed_on(cagekit, name):
    script = f"trap 'exit 42' {name}; echo ready; while :; do sleep 0.02; done"
    with cagekit.start("run", "sh", "-c", script) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.Signals[f"SIG{name}"])
        assert process.wait() == 42


def test_the_program_gets_sigpipe_when_its_reader_leaves(cagekit):
    with cagekit.start("run", "yes") as process:
        assert process.stdout.readline() == "y\n"
        process.stdout.close()
        assert process.wait() == 128 + signal.SIGPIPE


@both_subcommands
@pytest.mark.parametrize(
    ("flags", "status"), [([], 4), (["--tty"], 3), (["-t"], 3), (["--tty", "--no-tty"], 4)]
)
def test_tty_gives_a_terminal_to_a_caller_with_pipes(cagekit, subcommand, flags, status):
    with cagekit.start(*shell_words(subcommand, *flags)) as process:
        print("test -t 1 && exit 3; exit 4", file=process.stdin, flush=True)
        assert process.wait() == status


@both_subcommands
@pytest.mark.parametrize(("flags", "status"), [([], 3), (["--no-tty"], 4)])
def test_no_tty_gives_pipes_to_a_caller_with_a_terminal(cagekit, subcommand, flags, status):
    keyboard, terminal = os.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    try:
        with cagekit.start(*shell_words(subcommand, *flags), **streams) as process:
            os.write(keyboard, b"test -t 1 && exit 3; exit 4\n")
            assert process.wait() == status
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_a_terminal_is_described_by_the_callers_variables(cagekit):
    env = {"TERM": "xterm", "COLORTERM": "truecolor", "NO_COLOR": "1"}
    assert "xterm truecolor 1" in cagekit.sh("echo $TERM $COLORTERM $NO_COLOR", "-t", env=env)


@both_subcommands
@pytest.mark.parametrize("flag", ["--forward", "-p"])
def test_a_forwarded_port_reaches_a_server_inside(cagekit, subcommand, flag):
    cagekit.write(
        "project/server.py",
        "import socket\n"
        "listener = socket.create_server(('127.0.0.1', 8123))\n"
        "print('ready', flush=True)\n"
        "client, _ = listener.accept()\n"
        "client.recv(4096)\n"
        "client.sendall(b'HTTP/1.1 200 OK\\r\\nContent-Length: 6\\r\\n\\r\\ninside')\n"
        "client.recv(4096)\n",
    )
    with cagekit.start(*shell_words(subcommand, flag, 8123)) as process:
        print("exec python3 -S server.py", file=process.stdin, flush=True)
        address, _ = read_address(process)
        assert process.stdout.readline() == "ready\n"
        reply = httpx.get(f"http://{address}", timeout=TIMEOUT, trust_env=False, verify=False)
        assert reply.text == "inside"
        assert process.wait() == 0


@both_subcommands
@pytest.mark.parametrize(
    ("flags", "variable", "is_printed"),
    [([], None, False), ([], "0", False), ([], "1", True), (["--debug"], None, True)],
)
def test_debug_prints_the_policy_and_the_enforcement(
    cagekit, subcommand, flags, variable, is_printed
):
    words = shell_words(subcommand, "--memory", "321MiB", *flags)
    ended = cagekit(*words, input="echo out", env={"CAGEKIT_DEBUG": variable})
    assert ended.stdout == "out\n"
    assert ("321MiB" in ended.stderr) == is_printed
    assert ("syscalls" in ended.stderr) == is_printed
