"""`run` and `shell`, on a real terminal."""

import fcntl
import os
import select
import signal
import struct
import termios

import pytest
from conftest import reset_signals


class Terminal:
    """Runs the command on a pseudo-terminal."""

    def __init__(self, cagekit, *arguments, **options):
        self.master, self.slave = os.openpty()
        self.resize(90, 20)
        self.original_settings = termios.tcgetattr(self.slave)
        self.unread = b""

        def set_controlling_terminal():
            reset_signals()
            os.setsid()
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.slave)
        self.process = cagekit.start(
            *arguments, preexec_fn=set_controlling_terminal, **streams | options
        )

    def resize(self, columns, rows):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        """Reads until `text` appears, and returns the output before it."""
        while text.encode() not in self.unread:
            assert select.select([self.master], [], [], 60)[0], self.unread
            self.unread += os.read(self.master, 4096)
        before, self.unread = self.unread.split(text.encode(), 1)
        return before

    def assert_exits_and_restores(self, code):
        assert self.process.wait(60) == code
        assert termios.tcgetattr(self.slave) == self.original_settings


def test_a_shell_has_control_keys_job_control_and_the_window_size(cagekit):
    terminal = Terminal(cagekit, "shell", env={"TERM": "vt100"})
    terminal.expect(f"(cagekit) {cagekit.project}")
    assert termios.tcgetattr(terminal.slave) != terminal.original_settings
    terminal.type("echo $TERM $(stty size)\r")
    terminal.expect("vt100 20 90")
    terminal.resize(100, 30)
    terminal.type("until stty size | grep 30.100; do sleep 0.1; done\r")
    terminal.expect("30 100")
    for key, expected in ("\x1a", "Stopped"), ("\x03", "^C"):
        terminal.type("sh -c 'echo $((6 * 7)); exec sleep 1000'\r")
        terminal.expect("42\r")
        terminal.type(key)
        terminal.expect(expected)
        terminal.expect("(cagekit)")
    terminal.type("kill -9 %1; wait; exec sh -c 'exit 3'\r")
    terminal.assert_exits_and_restores(3)


@pytest.mark.parametrize("ending", ["killed", "terminated", "expired"])
def test_the_terminal_is_restored_however_the_command_ends(cagekit, ending):
    flags = ["--lifetime", "3s"] if ending == "expired" else []
    script = r"stty raw; printf '\033[?25lup'; head -c1; kill -9 $$"
    terminal = Terminal(cagekit, "run", *flags, "--", "sh", "-c", script)
    terminal.expect("up")
    if ending == "killed":
        terminal.type("x")
    elif ending == "terminated":
        terminal.process.send_signal(signal.SIGTERM)
    terminal.assert_exits_and_restores({"killed": 137, "terminated": 143, "expired": 125}[ending])
    terminal.expect("\x1b[?25h")


def test_what_is_typed_late_does_not_reach_the_callers_shell(cagekit):
    # The command reads nothing, so most of the input is still in the terminal when it ends.
    terminal = Terminal(cagekit, "run", "--", "sh", "-c", "stty raw -echo; echo up; sleep 1000")
    terminal.expect("up")
    os.set_blocking(terminal.master, False)
    while select.select([], [terminal.master], [], 1)[1]:
        terminal.type("echo typed\n" * 100)
    terminal.process.terminate()
    terminal.assert_exits_and_restores(143)
    assert not select.select([terminal.slave], [], [], 0.2)[0]


def test_flags_and_redirection_decide_on_a_terminal(cagekit):
    needs_terminal = ["sh", "-c", "[ -t 0 ]"]
    Terminal(cagekit, "run", *needs_terminal).assert_exits_and_restores(0)
    Terminal(cagekit, "run", "--no-tty", *needs_terminal).assert_exits_and_restores(1)
    with open(os.devnull, "w") as null:
        Terminal(cagekit, "run", *needs_terminal, stderr=null).assert_exits_and_restores(1)
    cagekit("run", *needs_terminal, code=1)
    cagekit("run", "--tty", *needs_terminal)


def test_the_command_runs_as_a_background_job(cagekit):
    job = f"set -m; {cagekit.path} run sleep 0.5 & wait $!; echo ended with $?"
    cagekit.path = "/bin/bash"
    Terminal(cagekit, "-c", job).expect("ended with 0")


def test_a_usage_error_escapes_the_argument_that_it_quotes(cagekit):
    assert b"\x1b]" not in Terminal(cagekit, "audit", "show", "a", "\x1b]0;x\a").expect("--help")


def test_no_color_takes_the_colour_away(cagekit):
    for extra_env, is_coloured in ({}, True), ({"NO_COLOR": "1"}, False):
        terminal = Terminal(cagekit, "run", env={"TERM": "xterm", **extra_env})
        assert (b"\x1b" in terminal.expect("no command")) == is_coloured
