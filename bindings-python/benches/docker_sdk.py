"""Times cagekit against Docker's SDK: single calls, and a whole evaluation job."""

import importlib
import io
import os
import tarfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cagekit
from timing import SCRIPT, compare, record_amount, timed_block

# This is imported dynamically, because it is not installed where mypy runs.
docker = importlib.import_module("docker")

IMAGE = os.environ["CAGEKIT_TEST_IMAGE"]
RUNS = 200
WORKERS = 2 * (os.cpu_count() or 1)

TEST = [
    "python3",
    "-c",
    "import solution; open('result', 'w').write(str(solution.square(7) - solution.OFFSET))",
]


def solution(number: int) -> bytes:
    return f"OFFSET = {number}\ndef square(x): return x * x\n".encode()


def evaluate_in_cagekit(number: int) -> bytes:
    with cagekit.Sandbox(backend="landlock", image=IMAGE) as sb:
        sb.files.write("solution.py", solution(number))
        sb.run(TEST, check=True)
        return sb.files.read("result")


def evaluate_in_docker(client: Any, number: int) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo("solution.py")
        member.size = len(solution(number))
        tar.addfile(member, io.BytesIO(solution(number)))

    container = client.containers.run(
        IMAGE, ["sleep", "infinity"], detach=True, network_mode="none", working_dir="/workspace"
    )
    try:
        container.put_archive("/workspace", archive.getvalue())
        assert container.exec_run(TEST).exit_code == 0
        chunks, _ = container.get_archive("/workspace/result")
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as tar:
            result = tar.extractfile("result")
            assert result is not None
            return result.read()
    finally:
        container.remove(force=True)


def runs_a_second(evaluate: Callable[[int], bytes]) -> float:
    # The first run is not timed, because cagekit unpacks the image in it.
    evaluate(0)
    began = time.perf_counter()
    with ThreadPoolExecutor(WORKERS) as workers:
        results = list(workers.map(evaluate, range(RUNS)))
    seconds = time.perf_counter() - began
    assert results == [str(49 - number).encode() for number in range(RUNS)]
    return RUNS / seconds


def job(client: Any) -> None:
    name = f"A job of {RUNS} evaluation runs: runs a second"
    record_amount(name, runs_a_second(evaluate_in_cagekit))
    in_docker = runs_a_second(lambda number: evaluate_in_docker(client, number))
    record_amount(f"{name} with Docker's SDK", in_docker)


def calls(client: Any) -> None:
    """Both sides run in the same container."""
    with cagekit.Sandbox(backend="docker", image=IMAGE) as sb:
        (container,) = client.containers.list(filters={"label": f"cagekit.id={sb.id}"})

        def exec_run() -> None:
            assert container.exec_run(SCRIPT).exit_code == 0

        call = timed_block(lambda: sb.run("true", check=True))
        compare("Docker: a call from Python", call, "the SDK's exec_run", timed_block(exec_run))


job(docker.from_env())
calls(docker.from_env())
