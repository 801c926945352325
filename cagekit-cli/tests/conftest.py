"""Runs the program that CAGEKIT_TEST_COMMAND names, in a project and a home of its own."""

import os
import signal
import subprocess

import pytest

PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin"


def default_signals():
    """A background job inherits these as ignored."""
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP:
        signal.signal(number, signal.SIG_DFL)


class Command:
    def __init__(self, top):
        self.path = os.environ["CAGEKIT_TEST_COMMAND"]
        self.home, self.project = top / "home", top / "home/project"
        self.project.mkdir(parents=True)
        self.env = {"PATH": PATH, "HOME": str(self.home), "LANG": "C.UTF-8"}

    def start(self, *words, env=None, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        options = {"cwd": self.project, "preexec_fn": default_signals, **pipes, **options}
        return subprocess.Popen(
            [self.path, *map(str, words)], env=self.env | (env or {}), **options
        )

    def __call__(self, *words, code=0, input=b"", **options):
        """Gives what it printed on each stream, once it has exited with this code."""
        with self.start(*words, **options) as process:
            printed = process.communicate(input, timeout=120)
        assert process.returncode == code, printed
        return [text.decode(errors="surrogateescape") for text in printed]

    def sh(self, script, *flags, **options):
        return self("run", *flags, "--", "sh", "-c", script, **options)[0]


@pytest.fixture
def cagekit(tmp_path):
    return Command(tmp_path)


@pytest.fixture
def docker():
    """The address of the tests' daemon, and an image that it has."""
    return os.environ["CAGEKIT_TEST_DOCKER_HOST"], os.environ["CAGEKIT_TEST_IMAGE"]
