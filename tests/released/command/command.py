"""Runs the command with a project, a home and stores of its own."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

# This is far longer than anything should take. It only keeps a fault from hanging the suite.
TIMEOUT = 120

# The exit statuses after a check has found a fault, and after cagekit itself has failed.
FOUND_A_FAULT = 1
FAILED = 125

TOKEN = "a-dummy-token-for-the-tests"


class Command:
    def __init__(self, top):
        self.path = os.environ["CAGEKIT_TEST_COMMAND"]
        self.top = top
        self.home = self.folder("home")
        self.project = self.folder("project")
        self.folder("tmp").chmod(0o1777)
        self.env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": self.home,
            "TMPDIR": top / "tmp",
            "XDG_CACHE_HOME": top / "cache",
            "XDG_CONFIG_HOME": top / "config",
            "XDG_DATA_HOME": top / "data",
            "XDG_STATE_HOME": top / "state",
            # Nothing listens here, so no test meets the machine's own daemon by accident.
            "DOCKER_HOST": f"unix://{top}/no-daemon.sock",
        }

    def folder(self, name):
        path = self.top / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name, text, mode=0o644):
        path = self.top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    @contextmanager
    def start(self, *words, env=None, **options):
        """Starts the command, and kills it if it outlasts the block. None in `env` unsets."""
        merged = self.env | (env or {})
        variables = {name: str(value) for name, value in merged.items() if value is not None}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        options = {"cwd": self.project, "text": True, **pipes, **options}
        with subprocess.Popen(
            [self.path, *map(str, words)],
            env=variables,
            preexec_fn=reset_signals,
            start_new_session=True,
            **options,
        ) as process:
            watchdog = threading.Timer(TIMEOUT, process.kill)
            watchdog.start()
            try:
                yield process
            finally:
                watchdog.cancel()
                process.kill()

    def __call__(self, *words, status=0, input=None, **options):
        """Runs the command to its end, and checks its exit status unless `status` is None."""
        with self.start(*words, **options) as process:
            stdout, stderr = process.communicate(input)
        ended = subprocess.CompletedProcess(words, process.returncode, stdout, stderr)
        assert status in (None, ended.returncode), ended
        return ended

    def sh(self, script, *flags, **options):
        """Gives what a script prints under `cagekit run`."""
        return self("run", *flags, "--", "sh", "-c", script, **options).stdout.strip()

    def json(self, *words, **options):
        return json.loads(self(*words, **options).stdout)


def reset_signals():
    """A test run in the background inherits these as ignored, and cagekit would keep them so."""
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        signal.signal(number, signal.SIG_DFL)


def read_address(process):
    """Reads standard error up to the first loopback address. Gives it, and all that was read."""
    printed = ""
    for line in process.stderr:
        printed += line
        if found := re.search(r"127\.0\.0\.1:\d+", line):
            return found[0], printed
    raise AssertionError(f"no address was printed: {printed}")


def read_log(path):
    # The last line may still be unfinished.
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def last_created(path):
    """Gives an audit log's newest `created` record, which holds the policy that was applied."""
    return [record for record in read_log(path) if record["event"] == "created"][-1]


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result
