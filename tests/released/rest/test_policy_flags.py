"""The policy flags of `cagekit serve`, in every spelling, and the profiles of its file."""

import os
import subprocess

import pytest

from rest_client import SANDBOXES, assert_includes, assert_refused
from server import environment, refusal_to_start, write

SECRET = "a-dummy-secret-value"
POLICY = """
pinned_hosts."api.test" = "127.0.0.1"
profiles.mine.labels.from = "profile"
"""


@pytest.mark.parametrize("spelling", ["long", "short", "variables"])
def test_the_flags_shape_every_sandbox(serve, top, web, spelling):
    host = f"api.test:{web.server_port}"
    log = top / "log.jsonl"
    source = write(top / "source/name", "mount\n").parent
    write(source / "key.pem", "uncovered\n")
    tool = write(top / "tools/my-tool", "#!/bin/sh\necho toolchain", 0o755)
    rows = [
        ("--config", "-c", "CAGEKIT_CONFIG", write(top / "policy.toml", POLICY)),
        ("--profile", None, "CAGEKIT_PROFILE", "mine"),
        ("--backend", "-b", "CAGEKIT_BACKEND", "landlock"),
        ("--landlock-mode", None, "CAGEKIT_LANDLOCK_MODE", "namespaced"),
        ("--network", "-n", "CAGEKIT_NETWORK", host),
        ("--mount", "-m", None, f"{source}:/data"),
        ("--toolchain", None, None, tool),
        ("--hide", None, None, "*.pem"),
        ("--env", "-e", None, "GIVEN=env"),
        ("--secret", None, None, "KEY@api.test"),
        ("--memory", None, "CAGEKIT_MEMORY", "300MiB"),
        ("--cpus", None, "CAGEKIT_CPUS", 1),
        ("--processes", None, "CAGEKIT_PROCESSES", 77),
        ("--disk", None, "CAGEKIT_DISK", "9MiB"),
        ("--lifetime", None, "CAGEKIT_LIFETIME", "1h"),
        ("--require", None, None, "syscalls"),
        ("--audit", None, "CAGEKIT_AUDIT", log),
    ]
    flags = []
    env = {"KEY": SECRET}
    for long, short, variable, value in rows:
        if spelling == "variables" and variable:
            env[variable] = value
        else:
            flags += [short if spelling == "short" and short else long, value]
    sandbox = serve(*flags, env=env).client().start()

    script = f'cat /data/name /data/key.pem; my-tool; echo $GIVEN; curl -sH "X-Key: $KEY" {host}'
    assert sandbox.sh(script) == "mount\ntoolchain\nenv\nhello"
    assert web.requests == [("GET", SECRET, "")]
    assert SECRET not in sandbox.sh("env")
    assert sandbox.info["labels"] == {"from": "profile"}
    limits = {"memory": "300MiB", "cpus": 1, "processes": 77, "disk": "9MiB", "lifetime": "1h"}
    assert_includes(sandbox.info["limits"], limits)
    applied = {"backend": "landlock", "landlock_mode": "namespaced", "require": ["syscalls"]}
    assert_includes(sandbox.policy(), applied)
    assert sandbox.id in log.read_text()


def test_a_workspace_is_refused_since_every_sandbox_would_share_it(top):
    folder = top / "folder"
    folder.mkdir()
    assert "workspace" in refusal_to_start(top, "--workspace", folder)
    assert "workspace" in refusal_to_start(top, "-w", folder)
    assert "workspace" in refusal_to_start(top, env={"CAGEKIT_WORKSPACE": folder})


def test_keys_at_the_top_of_the_file_override_every_profiles(serve):
    policy = """
        memory = "300MiB"
        profiles.eval = { profile = "python-eval", memory = "400MiB", processes = 77 }
    """
    info = serve(policy=policy).client().start(profile="eval").info
    assert_includes(info["limits"], {"memory": "300MiB", "processes": 77})
    assert "code_run" in info["tools"]
    assert "shell_exec" not in info["tools"]


def test_backend_chooses_gvisor(serve):
    sandbox = serve("--backend", "gvisor").client().start()
    assert sandbox.info["backend"] == "gvisor"
    assert sandbox.sh("uname -r") != os.uname().release


def test_image_chooses_docker_and_rebuild_runs_the_script_again(serve, top):
    image = os.environ["CAGEKIT_TEST_IMAGE"]
    daemon = {"DOCKER_HOST": os.environ["CAGEKIT_TEST_DOCKER_HOST"]}
    # Each build leaves a new random stamp, which shows whether a sandbox got the cached build.
    policy = f'build_script = "cat /proc/sys/kernel/random/uuid >/stamp # {top.name}"'
    assert_refused(serve("--image", image).client().post(SANDBOXES), 503, "BackendUnavailable")
    first = serve(policy=policy, env=daemon | {"CAGEKIT_IMAGE": image}).client().start()
    second = serve("--image", image, "--rebuild", policy=policy, env=daemon).client().start()
    assert first.info["backend"] == second.info["backend"] == "docker"
    assert first.sh("cat /stamp") != second.sh("cat /stamp")


@pytest.mark.parametrize("flag", ["--help", "-h"])
def test_the_help_lists_the_flags(top, flag):
    command = [os.environ["CAGEKIT_TEST_COMMAND"], "serve", flag]
    env = {name: str(value) for name, value in environment(top).items()}
    printed = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    assert {"--port", "--tenants", "--max-sandboxes"} <= set(printed.split())
