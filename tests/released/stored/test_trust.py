"""A record of trust still trusts its `cagekit.toml`, and no other content.

A record's name is the hash of its file's absolute path. Each run therefore uses bubblewrap to show
a copy of the project at that path, in a mount namespace that no other run can see.
"""

import os
from pathlib import Path

import pytest

from stored_data import COMMAND, PRIVATE, V1, copy, run

RECORDED_PATH = "/cagekit-stored/project"
CAGEKIT_FAILED = 125


@pytest.fixture
def project(tmp_path):
    return copy("trust/cagekit.toml", tmp_path / "project").parent


def install_records():
    folder = Path(os.environ["XDG_DATA_HOME"], "cagekit/trusted")
    for record in (V1 / "trust/trusted").iterdir():
        copy(f"trust/trusted/{record.name}", folder, PRIVATE)


def cagekit_in(project, *words):
    """Runs the command in `project`, which it sees at the recorded path."""
    # Binding the root's entries one by one leaves room for a new folder beside them.
    view = []
    for entry in Path("/").iterdir():
        if entry.is_symlink():
            view += ["--symlink", os.readlink(entry), entry]
        elif entry.is_dir():
            view += ["--dev-bind-try", entry, entry]
    view += ["--bind", project, RECORDED_PATH, "--chdir", RECORDED_PATH]
    return run("bwrap", "--die-with-parent", *view, COMMAND, *words)


def print_greeting(project):
    """Prints a variable that only the project's policy sets."""
    return cagekit_in(project, "run", "--", "sh", "-c", 'echo "[$GREETING]"')


def test_the_trusted_file_is_used(project):
    install_records()
    result = print_greeting(project)
    assert (result.returncode, result.stdout) == (0, "[Grüße]\n"), result.stderr


def test_without_the_record_the_file_is_left_aside(project):
    result = print_greeting(project)
    assert (result.returncode, result.stdout) == (0, "[]\n"), result.stderr


def test_a_changed_file_is_refused_until_it_is_trusted_again(project):
    install_records()
    (project / "cagekit.toml").write_text('env.GREETING = "changed"\n')
    result = print_greeting(project)
    assert (result.returncode, result.stdout) == (CAGEKIT_FAILED, ""), result.stderr

    assert cagekit_in(project, "trust").returncode == 0
    assert print_greeting(project).stdout == "[changed]\n"


def test_the_record_can_be_forgotten(project):
    install_records()
    assert print_greeting(project).stdout == "[Grüße]\n"
    assert cagekit_in(project, "trust", "--forget").returncode == 0
    assert print_greeting(project).stdout == "[]\n"
