"""Times cagekit against bubblewrap, sandlock and Docker's SDK, which `scripts/bench` provides."""

import importlib
import os
import shlex

import cagekit
from timing import SCRIPT, compare, spawn, timed_block

# These are imported dynamically, because they are not installed where mypy runs.
docker = importlib.import_module("docker")
sandlock = importlib.import_module("sandlock")

SYSTEM = ["/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev"]


def create() -> None:
    with cagekit.Sandbox(backend="landlock") as sb:
        sb.run("true", check=True)


def create_sandlock() -> None:
    with sandlock.Sandbox(fs_readable=SYSTEM, fs_writable=["/tmp"]) as sb:
        assert sb.run(SCRIPT).success


def starts() -> None:
    name = "Create, run, close from Python"
    bubblewrap = shlex.split(os.environ["CAGEKIT_BENCH_BUBBLEWRAP"]) + SCRIPT
    compare(name, timed_block(create), "bubblewrap", timed_block(lambda: spawn(bubblewrap)))
    compare(name, timed_block(create), "sandlock", timed_block(create_sandlock))


def docker_calls() -> None:
    """Both sides run in the same container."""
    with cagekit.Sandbox(backend="docker", image=os.environ["CAGEKIT_TEST_IMAGE"]) as sb:
        (container,) = docker.from_env().containers.list(filters={"label": f"cagekit.id={sb.id}"})

        def exec_run() -> None:
            assert container.exec_run(SCRIPT).exit_code == 0

        call = timed_block(lambda: sb.run("true", check=True))
        compare("Docker: a call from Python", call, "the SDK's exec_run", timed_block(exec_run))


starts()
if "DOCKER_HOST" in os.environ:
    docker_calls()
