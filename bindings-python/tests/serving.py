"""Runs the package's own `cagekit serve` on loopback."""

import contextlib
import re
import subprocess
import sys
import time
from typing import NamedTuple

TOKEN = "a-canary-that-is-the-token"


class Server(NamedTuple):
    url: str
    process: subprocess.Popen


@contextlib.contextmanager
def serving(folder, *flags):
    """Starts a server that keeps its data and its log in `folder`."""
    log = folder / "server.log"
    command = [sys.executable, "-m", "cagekit", "serve", "--port", "0", "--data", folder / "data"]
    env = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "CAGEKIT_TOKEN": TOKEN}
    with log.open("w") as stderr:
        process = subprocess.Popen([*command, *flags], cwd=folder, env=env, stderr=stderr)
    try:
        deadline = time.monotonic() + 60
        while not (announced := re.search(r"serving at (\S+)\s", log.read_text())):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline
            time.sleep(0.01)
        yield Server(announced[1], process)
    finally:
        process.terminate()
        process.wait(timeout=60)
