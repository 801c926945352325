import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import cagekit
import pytest
from serving import TOKEN, serving


@pytest.fixture(autouse=True)
def private_snapshot_store(tmp_path, monkeypatch):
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


@pytest.fixture(scope="session")
def rootfs(tmp_path_factory):
    """A small root file system, for a sandbox whose user is root."""
    folder = tmp_path_factory.mktemp("busybox") / "rootfs"
    subprocess.run([Path(__file__).parents[2] / "scripts/busybox-rootfs", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def server_url(shared_server, monkeypatch):
    """The URL of a running server, whose token is in `CAGEKIT_TOKEN`."""
    monkeypatch.setenv("CAGEKIT_TOKEN", TOKEN)
    return shared_server.url


@pytest.fixture(params=[cagekit.Sandbox, cagekit.AsyncSandbox])
def sandbox_class(request):
    return request.param


@pytest.fixture
def eventually():
    """Waits until a condition is true."""

    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait


# On a busy machine any step can be slow, and asyncio would say so on standard error.
SILENCE_SLOW_STEP_WARNINGS = """import logging
logging.getLogger("asyncio").addFilter(lambda record: not str(record.msg).startswith("Executing"))
"""


@pytest.fixture
def program(tmp_path):
    """Runs code in a Python of its own, which must exit cleanly, and returns what it printed."""

    def run(code):
        (tmp_path / "program.py").write_text(SILENCE_SLOW_STEP_WARNINGS + textwrap.dedent(code))
        finished = subprocess.run(
            [sys.executable, "-X", "dev", "-W", "ignore::DeprecationWarning", "program.py"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
            # A shell's background job ignores SIGINT, and the program would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        assert (finished.returncode, finished.stderr) == (0, "")
        return finished.stdout

    return run
