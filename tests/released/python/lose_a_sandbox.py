"""Kills its own sandbox from outside, and prints the code of the error that follows.

It is a separate program so that its only descendants are the processes of that sandbox.
"""

import contextlib
import os
import signal
from pathlib import Path

import cagekit


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        # A thread or a process may end while it is being read.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for child in listing.read_text().split():
                found += [int(child), *descendants(child)]
    return found


def kill_descendants(_text):
    for pid in descendants(os.getpid()):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


with cagekit.Sandbox() as sb:
    try:
        sb.run("echo ready; sleep 1000", on_stdout=kill_descendants)
        # The first call may report only that its command was killed.
        sb.run("true")
    except cagekit.SandboxLost as error:
        print(error.code)
