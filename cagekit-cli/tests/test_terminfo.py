"""Terminal programs work inside, whatever terminal the caller has."""

import subprocess

import pytest
from test_terminal import Terminal

# No database has this terminal, or one with this many colours.
SOURCE = "xterm-novel|a new terminal,\n colors#77, use=xterm-256color,\n"
CURSES = "import curses; curses.wrapper(lambda screen: None); print('colours', curses.COLORS)"


def install_entry(folder):
    folder.mkdir(parents=True)
    subprocess.run(["tic", "-x", "-o", folder, "-"], input=SOURCE.encode(), check=True)


def test_an_entry_in_the_callers_home_serves_programs_inside(cagekit, backend):
    install_entry(cagekit.home / ".terminfo")
    script = f'python3 -c "{CURSES}" && top -n 1 && echo "$TERM $(tput colors)"'
    terminal = Terminal(cagekit, "run", *backend, "sh", "-c", script, env={"TERM": "xterm-novel"})
    terminal.expect("colours 77")
    terminal.expect("COMMAND")
    terminal.expect("xterm-novel 77")
    terminal.assert_exits_and_restores(0)


@pytest.mark.parametrize("name", ["TERMINFO", "TERMINFO_DIRS"])
def test_an_entry_is_found_through_the_callers_variables(cagekit, name):
    install_entry(cagekit.home / "entries")
    env = {"TERM": "xterm-novel", name: str(cagekit.home / "entries")}
    assert cagekit.sh("tput colors", env=env) == "77\n"


def test_an_entry_that_is_in_the_variable_itself_is_passed_on(cagekit):
    install_entry(cagekit.home / "entries")
    inline = "hex:" + (cagekit.home / "entries/x/xterm-novel").read_bytes().hex()
    assert cagekit.sh("tput colors", env={"TERM": "xterm-novel", "TERMINFO": inline}) == "77\n"


def test_a_pager_takes_the_whole_screen(cagekit):
    install_entry(cagekit.home / ".terminfo")
    (cagekit.project / "text").write_text("some text\n")
    terminal = Terminal(cagekit, "run", "less", "text", env={"TERM": "xterm-novel"})
    assert b"\x1b[?1049h" in terminal.expect("some text")
    terminal.expect("(END)")
    terminal.type("q")
    terminal.assert_exits_and_restores(0)


@pytest.mark.parametrize("term", ["xterm-novel", "../x/xterm"])
def test_a_terminal_that_has_no_entry_anywhere_is_taken_for_xterm(cagekit, term):
    assert cagekit.sh("echo $TERM; tput colors", env={"TERM": term}) == "xterm-256color\n256\n"


def test_the_policys_term_wins(cagekit):
    assert cagekit.sh("echo $TERM", "-e", "TERM=mine", env={"TERM": "xterm"}) == "mine\n"


def test_only_the_variables_that_describe_the_terminal_go_in(cagekit):
    described = {"TERM": "xterm", "COLORTERM": "truecolor", "TERM_PROGRAM": "ghostty"}
    lines = cagekit.sh("env", env=described | {"TMUX": "/tmp/socket"}).splitlines()
    inside = dict(line.split("=", 1) for line in lines)
    assert described.items() <= inside.items()
    assert "TMUX" not in inside
    assert "TERMINFO" not in inside


def test_no_other_file_is_taken_for_an_entry(cagekit):
    install_entry(cagekit.home / "outside")
    entries = cagekit.project / "entries/x"
    entries.mkdir(parents=True)
    (entries / "xterm-novel").symlink_to(cagekit.home / "outside/x/xterm-novel")
    (cagekit.home / "outside/x/xterm-text").write_text("a secret")
    for term, folder in ("xterm-novel", entries.parent), ("xterm-text", cagekit.home / "outside"):
        env = {"TERM": term, "TERMINFO": str(folder)}
        assert cagekit.sh("echo $TERM $TERMINFO", env=env) == "xterm-256color\n"
