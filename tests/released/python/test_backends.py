"""The options that choose a backend, and those that only one backend takes."""

import json
import os
import re
import shutil
import subprocess
import uuid
from pathlib import Path

import cagekit
import pytest


@pytest.fixture
def docker():
    """The options that reach the tests' own daemon and image."""
    return {
        "backend": "docker",
        "docker_host": os.environ["CAGEKIT_TEST_DOCKER_HOST"],
        "image": os.environ["CAGEKIT_TEST_IMAGE"],
    }


@pytest.fixture
def rootfs(tmp_path):
    """A root file system that has only a shell, its libraries and the file `/marker`."""
    root = tmp_path / "rootfs"
    libraries = subprocess.run(["ldd", "/bin/sh"], capture_output=True, text=True, check=True)
    for path in ["/bin/sh", *re.findall(r"/\S+", libraries.stdout)]:
        copy = root / Path(path).relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    (root / "marker").write_text("from the rootfs\n")
    subprocess.run(["chmod", "-R", "a+rX", root], check=True)
    return root


async def test_landlock_has_two_modes(start, shell):
    namespaced = await start(backend="landlock", landlock_mode="namespaced")
    assert not namespaced.enforcement["filesystem"].detail.startswith("bare mode")
    bare = await start(backend="landlock", landlock_mode="bare")
    assert bare.enforcement["filesystem"].detail.startswith("bare mode")
    assert await shell(bare, "pwd") == f"{bare.workdir}\n"


async def test_docker_builds_an_image_once_unless_told_to_rebuild(docker):
    # The comment makes the script new to the cache, and each run of it leaves a different marker.
    script = f"# {uuid.uuid4()}\ncat /proc/sys/kernel/random/uuid > /marker; echo built"
    steps = []
    with cagekit.Sandbox(**docker, build_script=script, on_progress=steps.append) as sb:
        marker = sb.files.read_text("/marker")
    step = next(step for step in steps if "built" in step.message)
    assert isinstance(step, cagekit.Progress)
    assert (step.phase, step.layer) == ("build", None)
    assert (step.done_bytes, step.total_bytes) == (None, None)

    async with cagekit.AsyncSandbox(**docker, build_script=script) as sb:
        assert await sb.files.read_text("/marker") == marker
    async with cagekit.AsyncSandbox(**docker, build_script=script, rebuild=True) as sb:
        assert await sb.files.read_text("/marker") != marker


async def test_docker_takes_a_runtime_and_a_filter(start, shell, docker, tmp_path):
    rule = {"names": ["symlink", "symlinkat"], "action": "SCMP_ACT_ERRNO"}
    profile = tmp_path / "seccomp.json"
    profile.write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}))
    script = "touch file; ln -s file link; ls"
    plain = await start(**docker, docker_runtime="runc")
    assert (plain.backend, await shell(plain, script)) == ("docker", "file\nlink\n")
    assert await shell(await start(**docker, docker_seccomp=profile), script) == "file\n"


async def test_what_a_progress_listener_raises_ends_the_start(start, docker):
    async def on_progress(step):
        raise LookupError(step.message)

    with pytest.raises(LookupError):
        await start(**docker, build_script="echo built", rebuild=True, on_progress=on_progress)


async def test_docker_needs_its_daemon_and_its_runtime(start, docker, tmp_path):
    with pytest.raises(cagekit.BackendUnavailable):
        await start(**docker | {"docker_host": f"unix://{tmp_path}/none"})
    with pytest.raises(cagekit.ConfigError):
        await start(**docker, docker_runtime="no-such-runtime")


async def test_gvisor_takes_a_root_file_system_and_a_runsc(start, shell, rootfs, tmp_path):
    sb = await start(backend="gvisor", rootfs=rootfs, runsc=shutil.which("runsc"))
    assert sb.backend == "gvisor"
    assert await shell(sb, "read line < /marker; echo $line") == "from the rootfs\n"
    with pytest.raises(cagekit.ConfigError):
        await start(backend="gvisor", rootfs=rootfs, runsc=tmp_path / "none")
