"""The flags that need Docker or gVisor. Those start slowly, so each start checks several."""

import hashlib
import json
import os

import pytest

from command import FAILED, last_created
from mcp_client import over_stdio

# Each build leaves a new random stamp, which shows whether a sandbox got the cached build.
BUILD = 'build_script = "cat /proc/sys/kernel/random/uuid >/stamp # {unique}"'


def test_gvisor_runs_a_command_on_its_own_kernel(cagekit):
    assert cagekit.sh("uname -r", "--backend", "landlock") == os.uname().release
    assert cagekit.sh("uname -r", "--backend", "gvisor") != os.uname().release


def test_an_image_is_built_once_until_it_is_rebuilt(cagekit, docker_host, image):
    policy = cagekit.write("policy.toml", BUILD.format(unique=cagekit.top.name))
    flags = ["-c", policy, "--backend", "docker"]
    cagekit("run", *flags, "--image", image, "true", status=FAILED)

    cagekit.env["DOCKER_HOST"] = docker_host
    # While the first sandbox is open, nobody else's `prune` can remove the build.
    with cagekit.start("run", *flags, "--image", image, "cat", "/stamp", "-") as first:
        built = first.stdout.readline().strip()
        assert built, first.stderr.read()
        assert cagekit.sh("cat /stamp", *flags, env={"CAGEKIT_IMAGE": image}) == built
        first.stdin.close()
        assert first.wait() == 0
    assert cagekit.sh("cat /stamp", *flags, "--image", image, "--rebuild") != built


@pytest.mark.parametrize("spelling", ["flag", "variable"])
def test_the_other_subcommands_take_an_image(cagekit, docker_host, image, spelling):
    log = cagekit.top / "log.jsonl"
    policy = cagekit.write("policy.toml", f'docker_host = "{docker_host}"\naudit = "log.jsonl"')
    flags = ["-c", policy, "-b", "docker", "--rebuild"]
    if spelling == "flag":
        flags += ["--image", image]
    else:
        cagekit.env["CAGEKIT_IMAGE"] = image

    def check(resolved):
        assert resolved["backend"] == "docker"
        assert resolved["image"] == image
        assert resolved["rebuild"] is True

    def check_log():
        check(last_created(log)["policy"])
        log.unlink()

    check(cagekit.json("validate", "--json", *flags))
    assert cagekit.json("doctor", "--json", *flags)["docker"]["works"]
    check_log()
    assert cagekit("shell", *flags, input="echo $((6 * 7))").stdout == "42\n"
    check_log()
    with over_stdio(cagekit, *flags) as client:
        assert "42" in client.text("shell_exec", command="echo $((6 * 7))")
    check_log()


def test_the_daemon_can_come_from_a_docker_context(cagekit, docker_host, image):
    context = {"Name": "mine", "Endpoints": {"docker": {"Host": docker_host}}}
    folder = hashlib.sha256(b"mine").hexdigest()
    cagekit.write(f"docker/contexts/meta/{folder}/meta.json", json.dumps(context))
    env = {"DOCKER_HOST": None, "DOCKER_CONFIG": cagekit.top / "docker", "DOCKER_CONTEXT": "mine"}
    assert cagekit.sh("echo ran", "--image", image, env=env) == "ran"
