"""Fixtures that run CAGEKIT_TEST_COMMAND, with a temporary home folder and project folder."""

import os
import signal
import subprocess

import pytest

PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin"


def reset_signals():
    """Resets the signals that a background job inherits as ignored."""
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP:
        signal.signal(number, signal.SIG_DFL)


class Command:
    """The command under test. Calling it runs it to its end."""

    def __init__(self, folder):
        self.path = os.environ["CAGEKIT_TEST_COMMAND"]
        self.home = folder / "home"
        self.project = folder / "home/project"
        self.project.mkdir(parents=True)
        self.env = {"PATH": PATH, "HOME": str(self.home), "LANG": "C.UTF-8"}

    def start(self, *arguments, env=None, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        options = {"cwd": self.project, "preexec_fn": reset_signals, **pipes, **options}
        return subprocess.Popen(
            [self.path, *map(str, arguments)], env=self.env | (env or {}), **options
        )

    def __call__(self, *arguments, code=0, input=b"", **options):
        """Runs the command, checks that it exits with `code`, and returns [stdout, stderr]."""
        with self.start(*arguments, **options) as process:
            outputs = process.communicate(input, timeout=120)
        assert process.returncode == code, outputs
        return [text.decode(errors="surrogateescape") for text in outputs]

    def sh(self, script, *flags, **options):
        """Runs a script with `cagekit run`, and returns its standard output."""
        return self("run", *flags, "--", "sh", "-c", script, **options)[0]


@pytest.fixture
def cagekit(tmp_path):
    return Command(tmp_path)


@pytest.fixture
def docker():
    """The address of the tests' daemon, and an image that it has."""
    return os.environ["CAGEKIT_TEST_DOCKER_HOST"], os.environ["CAGEKIT_TEST_IMAGE"]


@pytest.fixture(params=["landlock", "bare", "docker", "gvisor"])
def backend(request, cagekit):
    """The flags that choose each backend in turn."""
    if request.param == "bare":
        return ["--backend", "landlock", "--landlock-mode", "bare"]
    if request.param == "docker":
        host, image = request.getfixturevalue("docker")
        (cagekit.home / "docker.toml").write_text(f"docker_host = '{host}'\nimage = '{image}'")
        return ["--backend", "docker", "-c", str(cagekit.home / "docker.toml")]
    return ["--backend", request.param]
