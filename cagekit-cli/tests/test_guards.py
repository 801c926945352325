"""What `cagekit run` guards in the workspace, and what it says when it ends."""

import shutil
import subprocess

import pytest

SECRET = 'secrets.KEY = { value = "a-dummy-secret", send_to = ["api.test"] }\n'
CODING = ["--profile", "coding-agent"]


def listed(stderr):
    """The files in the closing note, as {path: what became of it}."""
    rows = [line.split(maxsplit=1) for line in stderr.splitlines() if line.startswith("  ")]
    return {path.strip('"'): change for change, path in rows}


def run(cagekit, script, *flags, **options):
    return cagekit("run", *flags, "--", "sh", "-c", script, **options)


@pytest.fixture(params=["namespaced", "bare", "docker", "gvisor"])
def backend(request):
    """The flags that choose each kind of sandbox, and the variables that it needs."""
    if request.param == "docker":
        host, image = request.getfixturevalue("docker")
        return ["--image", image], {"DOCKER_HOST": host}
    if request.param == "gvisor":
        return ["--backend", "gvisor"], {}
    return ["--landlock-mode", request.param], {}


def test_files_that_were_missing_and_have_appeared_are_listed(cagekit, backend):
    flags, env = backend
    script = """mkdir -p .vscode real .env.d app node_modules/a; ln -s real .claude
        git init -q nested
        touch .envrc .mcp.json .vscode/tasks.json real/settings.json .env.d/.envrc app/.npmrc
        touch nested/.git/hooks/pre-commit main.py node_modules/a/.npmrc"""
    _, stderr = run(cagekit, script, *CODING, *flags, env=env)
    names = """.envrc .mcp.json .vscode/tasks.json .claude real/settings.json .env.d/.envrc
        app/.npmrc nested/.git/config nested/.git/hooks/pre-commit"""
    assert listed(stderr) == dict.fromkeys(names.split(), "appeared")


def test_nothing_is_listed_when_nothing_has_changed(cagekit):
    subprocess.run(["git", "init", "--quiet", cagekit.project], check=True)
    (cagekit.project / ".envrc").touch()
    assert run(cagekit, "touch main.py; git add .", *CODING) == ["", ""]


def test_bare_mode_lists_what_it_could_not_keep_from_changing(cagekit):
    subprocess.run(["git", "init", "--quiet", cagekit.project], check=True)
    for name in ".envrc", ".npmrc", ".mcp.json":
        (cagekit.project / name).write_text("a")
    script = """cp -p .envrc old; printf b > .envrc; touch -r old .envrc; rm .npmrc
        touch .mcp.json .git/hooks/pre-push"""
    _, stderr = run(cagekit, script, *CODING, "--landlock-mode", "bare")
    expected = {".envrc": "changed", ".npmrc": "removed", ".git/hooks/pre-push": "appeared"}
    assert listed(stderr) == expected


def test_a_search_that_the_command_spoils_is_not_taken_for_a_clean_one(cagekit):
    script = "for n in $(seq 300); do mkdir $n; touch $n/.envrc; done"
    _, stderr = run(cagekit, script, *CODING)
    assert "could be checked" in stderr
    assert listed(stderr)


def test_the_flag_adds_to_the_profile_and_a_refused_write_is_explained(cagekit):
    for name in ".envrc", ".npmrc", "Makefile":
        (cagekit.project / name).touch()
    flags = [*CODING, "--protect", "Makefile", "--protect", "!.npmrc"]
    script = "for f in .envrc .npmrc Makefile; do echo x >> $f && echo $f; done; true"
    stdout, stderr = run(cagekit, script, *flags)
    assert stdout == ".npmrc\n"
    assert '"Makefile" is read-only in the sandbox, because it is under `protect`' in stderr


def test_the_command_itself_is_read_only_in_the_workspace(cagekit):
    cagekit.path = shutil.copy(cagekit.path, cagekit.project / "cagekit")
    _, stderr = run(cagekit, "rm cagekit", code=1)
    assert "cagekit's own installation" in stderr
    _, stderr = run(cagekit, "true", "--landlock-mode", "bare", code=125)
    assert "install cagekit outside the workspace" in stderr


@pytest.mark.parametrize("flags", [[], ["--no-config"], ["-c", "cagekit.toml"]])
@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_secret_in_the_local_policy_file_is_never_readable(cagekit, flags, is_trusted):
    file = cagekit.project / "cagekit.toml"
    for text, seen in (SECRET, ""), ('memory = "1GiB"', 'memory = "1GiB"'):
        file.write_text(text)
        if is_trusted:
            cagekit("trust")
        assert cagekit.sh("cat cagekit.toml", *flags) == seen
