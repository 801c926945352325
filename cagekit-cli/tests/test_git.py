"""Git, pre-commit and Husky under `cagekit run`, in a repository on the host."""

import os
import subprocess

import pytest

CODING_PROFILE = ["--profile", "coding-agent"]
IDENTITY = "[user]\nname = Ada\nemail = ada@a.test\n[credential]\nhelper = !echo dummy-secret\n"
WITH_PRIVATE_CONFIG = ["namespaced", "gvisor"]


class Repository:
    """The project as a repository with a remote, and one kind of sandbox to run it in."""

    def __init__(self, cagekit, kind, flags, env):
        self.cagekit = cagekit
        self.kind = kind
        self.flags = [*CODING_PROFILE, *flags]
        self.env = env
        (cagekit.home / ".gitconfig").write_text(IDENTITY)
        self.on_host(
            """git init -q -b main; git commit -q --allow-empty -m first
            git init -q --bare origin.git; git remote add origin ./origin.git
            git push -qu origin main"""
        )

    def on_host(self, script):
        options = {"cwd": self.cagekit.project, "env": self.cagekit.env, "text": True}
        return subprocess.check_output(["sh", "-ec", script], **options).strip()

    def run(self, script, *flags, **options):
        """Runs a script in a sandbox, and returns [stdout, stderr]."""
        arguments = [*self.flags, *flags, "--", "sh", "-ec", script]
        return self.cagekit("run", *arguments, env=self.env, **options)


@pytest.fixture(params=["namespaced", "bare", "docker", "gvisor"])
def repository(cagekit, request):
    kind = request.param
    if kind == "docker":
        host, image = request.getfixturevalue("docker")
        return Repository(cagekit, kind, ["--image", image], {"DOCKER_HOST": host})
    flags = ["--backend", kind] if kind == "gvisor" else ["--landlock-mode", kind]
    return Repository(cagekit, kind, flags, {})


def only_on(*kinds):
    return pytest.mark.parametrize("repository", kinds, indirect=True)


@pytest.fixture
def managers():
    """The folder in which `scripts/test` has installed pre-commit and Husky."""
    return os.environ["CAGEKIT_TEST_HOOK_MANAGERS"]


def test_a_commit_has_the_callers_name(repository):
    stdout, _ = repository.run("git commit -q --allow-empty -m second; git config --list")
    assert "dummy-secret" not in stdout
    assert repository.on_host("git log -1 --format='%s by %an <%ae>'") == (
        "second by Ada <ada@a.test>"
    )


@only_on(*WITH_PRIVATE_CONFIG)
def test_an_upstream_reaches_the_host_and_what_is_left_out_is_named(repository):
    quiet = "git checkout -qb a; git push -qu origin a; git branch -m a b"
    assert repository.run(quiet) == ["", ""]
    assert repository.on_host("git rev-parse --abbrev-ref b@{upstream}") == "origin/a"

    stdout, stderr = repository.run("git remote add fork https://a.test/a; git remote")
    assert stdout == "fork\norigin\n"
    assert '"remote.fork.url". Repeat on the host any that you trust' in stderr
    assert repository.on_host("git remote") == "origin"


@only_on("namespaced")
def test_a_write_back_does_not_hide_another_change_to_the_config(repository):
    script = "git config pull.rebase true; echo ready; read line"
    with repository.cagekit.start("run", "--", "sh", "-c", script) as process:
        assert process.stdout.readline() == b"ready\n"
        repository.on_host("printf '[core]\\npager = other\\n' >> .git/config")
        _, stderr = process.communicate(b"\n", timeout=120)
    assert b'changed    ".git/config"' in stderr
    assert repository.on_host("git config pull.rebase; git config core.pager") == "true\nother"


@only_on("docker")
@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("git config a.b c", 4),
        ("git remote add fork https://a.test/a", 128),
        ("git branch -m trunk", 128),
        ("git checkout -qb a; git push -u origin a", 0),
    ],
)
def test_without_a_private_config_the_cause_and_the_cure_are_named(repository, script, code):
    _, stderr = repository.run(script, code=code)
    assert '".git/config" is read-only in the sandbox, because it tells' in stderr
    assert "`writable_git_config`. On the landlock and gvisor backends" in stderr


@only_on("namespaced", "docker")
def test_pre_commit_install_is_explained_and_the_cure_works(repository, managers):
    install = f"PYTHONPATH={managers}/python python3 -m pre_commit install"
    hook = repository.cagekit.project / ".git/hooks/pre-commit"
    _, stderr = repository.run(install, "--mount", managers, code=3)
    assert '".git/hooks" is read-only in the sandbox' in stderr
    assert "install hooks on the host, or set `writable_git_config`" in stderr
    assert not hook.exists()

    policy = repository.cagekit.home / "policy.toml"
    policy.write_text("writable_git_config = true")
    repository.run(install, "--mount", managers, "--config", policy)
    assert hook.exists()


@only_on(*WITH_PRIVATE_CONFIG, "docker")
@pytest.mark.parametrize("is_installed_on_host", [False, True])
def test_husky_works_inside_and_installs_nothing_on_the_host(
    repository, managers, is_installed_on_host
):
    husky = f"node {managers}/node_modules/husky/bin.js"
    repository.on_host("mkdir .husky; echo 'echo the hook ran' > .husky/pre-commit")
    if is_installed_on_host:
        repository.on_host(husky)
    host_state = "cat .git/config; find .husky -type f | sort | xargs cat"
    before = repository.on_host(host_state)

    script = f"{husky}; git commit -q --allow-empty -m second"
    _, stderr = repository.run(script, "--mount", managers)
    assert repository.on_host(host_state) == before
    if repository.kind == "docker":
        assert '".git/config" is read-only in the sandbox' in stderr
    elif is_installed_on_host:
        assert stderr == "the hook ran\n"
    else:
        assert stderr.startswith("the hook ran\n")
        assert '"core.hookspath". Repeat on the host' in stderr


@only_on(*WITH_PRIVATE_CONFIG)
def test_hooks_that_are_a_link_run_and_are_guarded(repository):
    repository.on_host(
        """mkdir hooks; printf '#!/bin/sh\\necho the hook ran\\n' > hooks/pre-commit
        chmod +x hooks/pre-commit; rm -r .git/hooks; ln -s ../hooks .git/hooks"""
    )
    script = """git commit -q --allow-empty -m second
        touch hooks/pre-push || echo refused; rm .git/hooks || echo refused"""
    stdout, stderr = repository.run(script)
    assert stdout == "refused\nrefused\n"
    assert stderr.startswith("the hook ran\n")
    assert '"hooks" is read-only in the sandbox' in stderr


@only_on("namespaced")
def test_a_forced_push_is_refused_only_where_cagekit_sees_the_command(repository):
    """The manual says so, and tells users to protect their branches on the server."""
    repository.on_host("git commit -q --amend --allow-empty -m rewritten")
    push = "git push -q --force origin main"
    assert "deny_commands" in repository.run(push, code=125)[1]
    assert repository.on_host("git -C origin.git log --format=%s main") == "first"

    (repository.cagekit.project / "push.sh").write_text(push)
    repository.run("sh push.sh")
    assert repository.on_host("git -C origin.git log --format=%s main") == "rewritten"
