"""From Python, beside bubblewrap, sandlock and Docker's SDK. `scripts/bench` provides them."""

import importlib
import os
import shlex

import cagekit
from timing import SCRIPT, block_of, compare, spawn

# They are not installed where the types are checked.
docker, sandlock = map(importlib.import_module, ["docker", "sandlock"])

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
    compare(name, block_of(create), "bubblewrap", block_of(lambda: spawn(bubblewrap)))
    compare(name, block_of(create), "sandlock", block_of(create_sandlock))


def docker_calls() -> None:
    """Both sides run in the same container."""
    with cagekit.Sandbox(backend="docker", image=os.environ["CAGEKIT_TEST_IMAGE"]) as sb:
        (container,) = docker.from_env().containers.list(filters={"label": f"cagekit.id={sb.id}"})

        def exec_run() -> None:
            assert container.exec_run(SCRIPT).exit_code == 0

        call = block_of(lambda: sb.run("true", check=True))
        compare("Docker: a call from Python", call, "the SDK's exec_run", block_of(exec_run))


starts()
if "DOCKER_HOST" in os.environ:
    docker_calls()
