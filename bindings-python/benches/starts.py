"""Times a sandbox's whole life against bubblewrap and sandlock, which `scripts/bench` provides."""

import importlib
import os
import shlex

import cagekit
from timing import SCRIPT, compare, spawn, timed_block

# This is imported dynamically, because it is not installed where mypy runs.
sandlock = importlib.import_module("sandlock")

SYSTEM = ["/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev"]


def create() -> None:
    with cagekit.Sandbox(backend="landlock") as sb:
        sb.run("true", check=True)


def create_sandlock() -> None:
    with sandlock.Sandbox(fs_readable=SYSTEM, fs_writable=["/tmp"]) as sb:
        assert sb.run(SCRIPT).success


def main() -> None:
    name = "Create, run, close from Python"
    bubblewrap = shlex.split(os.environ["CAGEKIT_BENCH_BUBBLEWRAP"]) + SCRIPT
    compare(name, timed_block(create), "bubblewrap", timed_block(lambda: spawn(bubblewrap)))
    compare(name, timed_block(create), "sandlock", timed_block(create_sandlock))


main()
