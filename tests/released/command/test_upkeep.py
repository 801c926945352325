"""`doctor` and `prune`. They are given no daemon, since `prune` would empty a shared cache."""

import io
import os
import shutil
import tarfile
import uuid

import httpx
import pytest

from command import FAILED, FOUND_A_FAULT, TIMEOUT, TOKEN
from mcp_client import http_server

PROTECTIONS = {
    "filesystem",
    "network",
    "syscalls",
    "process_isolation",
    "memory",
    "cpus",
    "processes",
    "disk",
}
IMAGE_BYTES = 1 << 20


def test_doctor_reports_on_each_backend(cagekit):
    # With no daemon and nothing on PATH, only Landlock can work.
    report = cagekit.json("doctor", "--json", env={"PATH": cagekit.home})
    landlock = report["landlock"]
    assert landlock["works"] is True
    assert landlock["error"] is None
    assert landlock["enforcement"].keys() >= PROTECTIONS
    assert landlock["enforcement"]["syscalls"]["level"] == "enforced"
    assert landlock["enforcement"]["syscalls"]["detail"]
    for backend, missing in ("docker", "docker"), ("gvisor", "runsc"):
        assert report[backend]["works"] is False
        assert report[backend]["enforcement"] is None
        assert report[backend]["error"]
        assert any(missing in fix for fix in report[backend]["fixes"])


def test_doctor_exits_with_1_if_no_backend_works(cagekit):
    printed = cagekit("doctor", "-b", "landlock").stdout
    assert all(name in printed for name in PROTECTIONS)
    assert "docker" in cagekit("doctor", "-b", "docker", status=FOUND_A_FAULT).stdout


@pytest.fixture
def store(cagekit):
    """A store with one snapshot. Of the subcommands, only `serve` can take one."""
    data = cagekit.top / "server"
    with http_server(cagekit, "serve", "--port", 0, "--data", data) as (http, _):
        http.headers["Authorization"] = f"Bearer {TOKEN}"
        sandbox = http.post("/api/v1/sandboxes", json={"files": {"a": "text"}}).json()
        assert http.post(f"/api/v1/sandboxes/{sandbox['id']}/snapshot").status_code == 201
    return data / "tenants/default/snapshots"


def count_snapshots(store):
    return len(list((store / "snapshots").iterdir()))


def test_prune_deletes_snapshots_only_when_asked(cagekit, store):
    usual = shutil.copytree(store, cagekit.top / "data/cagekit/snapshots")
    cagekit("prune")
    cagekit("prune", "--older-than", "1ms", status=FAILED)
    cagekit("prune", "--snapshots", "--older-than", "30d")
    assert count_snapshots(usual) == 1
    cagekit("prune", "--snapshots", "--older-than", "1ms")
    assert count_snapshots(usual) == 0


def test_prune_uses_the_store_that_a_policy_names(cagekit, store):
    policy = cagekit.write("policy.toml", 'snapshot_store = "named"')
    for flags, variable in (["--config", policy], None), (["-c", policy], None), ([], policy):
        named = shutil.copytree(store, cagekit.top / "named")
        cagekit("prune", "--snapshots")
        assert count_snapshots(named) == 1
        cagekit("prune", "--snapshots", *flags, env={"CAGEKIT_CONFIG": variable})
        assert count_snapshots(named) == 0
        shutil.rmtree(named)


def test_prune_leaves_a_running_sandbox_alone(cagekit):
    script = "echo kept >$HOME/file; echo ready; read line; cat $HOME/file"
    with cagekit.start("run", "--landlock-mode", "bare", "sh", "-c", script) as process:
        assert process.stdout.readline() == "ready\n"
        cagekit("prune")
        assert process.communicate("\n")[0] == "kept\n"


@pytest.fixture
def small_image(docker_host):
    """An image with one file of random bytes. The Debian image would take too long to unpack."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        entry = tarfile.TarInfo("data")
        entry.size = IMAGE_BYTES
        tar.addfile(entry, io.BytesIO(os.urandom(IMAGE_BYTES)))
    name = f"released-{uuid.uuid4().hex}"
    transport = httpx.HTTPTransport(uds=docker_host.removeprefix("unix://"), verify=False)
    with httpx.Client(transport=transport, base_url="http://localhost", timeout=TIMEOUT) as daemon:
        query = {"fromSrc": "-", "repo": name}
        daemon.post("/images/create", params=query, content=archive.getvalue()).raise_for_status()
        yield name
        daemon.delete(f"/images/{name}")


def cache_bytes(cagekit):
    paths = (cagekit.top / "cache/cagekit").rglob("*")
    return sum(path.lstat().st_size for path in paths)


def test_prune_removes_an_unpacked_image_from_the_cache(cagekit, docker_host, small_image):
    # The image has no program, so 127 shows that its sandbox started.
    words = ["run", "--backend", "gvisor", "--image", small_image, "true"]
    cagekit(*words, env={"DOCKER_HOST": docker_host}, status=127)
    before = cache_bytes(cagekit)
    cagekit("prune")
    assert cache_bytes(cagekit) < before - IMAGE_BYTES // 2
