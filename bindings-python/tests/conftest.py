import os
import signal
import subprocess
import sys
import textwrap
import time

import cagekit
import pytest


@pytest.fixture(autouse=True)
def own_snapshot_store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def backend():
    """The options that choose the backend under test."""
    names = ("backend", "image", "docker_host", "runsc")
    return {name: os.environ.get(f"CAGEKIT_TEST_{name.upper()}") for name in names}


@pytest.fixture
def sb():
    with cagekit.Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def eventually():
    def wait(holds):
        deadline = time.monotonic() + 60
        while not holds():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait


@pytest.fixture
def sleepers():
    """Counts a sandbox's `sleep` processes."""
    return lambda sandbox: int(sandbox.run("grep -lx sleep /proc/[0-9]*/comm | wc -l").stdout)


# On a busy machine any step can be slow, and asyncio would say so on standard error.
NO_NOTE_OF_SLOW_STEPS = """import logging
logging.getLogger("asyncio").addFilter(lambda it: not str(it.msg).startswith("Executing"))
"""


@pytest.fixture
def program(tmp_path):
    """Runs code in a Python of its own, which must exit cleanly, and gives what it printed."""

    def run(code):
        (tmp_path / "program.py").write_text(NO_NOTE_OF_SLOW_STEPS + textwrap.dedent(code))
        done = subprocess.run(
            [sys.executable, "-X", "dev", "-W", "ignore::DeprecationWarning", "program.py"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
            # A background job inherits Ctrl-C as ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
