"""What `cagekit run` guards in the workspace, and what it reports when it ends."""

import re
import resource
import shutil
import subprocess

import pytest

SECRET = 'secrets.KEY = { value = "a-dummy-secret", send_to = ["api.test"] }\n'
CODING_PROFILE = ["--profile", "coding-agent"]


def reported_changes(stderr):
    """Parses the list of guarded files that ends a run, as {path: kind of change}."""
    rows = [line.split(maxsplit=1) for line in stderr.splitlines() if re.match(r"  \w", line)]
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
    _, stderr = run(cagekit, script, *CODING_PROFILE, *flags, env=env)
    names = """.envrc .mcp.json .vscode/tasks.json .claude real/settings.json .env.d/.envrc
        app/.npmrc nested/.git/config nested/.git/hooks/pre-commit"""
    assert reported_changes(stderr) == dict.fromkeys(names.split(), "appeared")


def test_a_new_file_is_found_even_if_its_folders_mtime_was_restored(cagekit):
    for name in "a/b/c", "d":
        (cagekit.project / name).mkdir(parents=True)
    # This run only lets the folders age, so that the next one may rely on its listing of them.
    run(cagekit, "sleep 0.2")
    _, stderr = run(cagekit, "touch a/b/c/.envrc; touch -r d a/b/c", *CODING_PROFILE)
    assert reported_changes(stderr) == {"a/b/c/.envrc": "appeared"}


def test_nothing_is_listed_when_nothing_has_changed(cagekit):
    subprocess.run(["git", "init", "--quiet", cagekit.project], check=True)
    (cagekit.project / ".envrc").touch()
    (cagekit.project / ".npmrc").touch()
    assert run(cagekit, "touch main.py; git add .", *CODING_PROFILE, "--hide", ".npmrc") == ["", ""]


def test_bare_mode_lists_the_changes_that_it_cannot_prevent(cagekit):
    subprocess.run(["git", "init", "--quiet", cagekit.project], check=True)
    for name in ".envrc", ".npmrc", ".mcp.json":
        (cagekit.project / name).write_text("a")
    script = """cp -p .envrc old; printf b > .envrc; touch -r old .envrc; rm .npmrc
        touch .mcp.json .git/hooks/pre-push"""
    _, stderr = run(cagekit, script, *CODING_PROFILE, "--landlock-mode", "bare")
    expected = {".envrc": "changed", ".npmrc": "removed", ".git/hooks/pre-push": "appeared"}
    assert reported_changes(stderr) == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("git worktree add -q new", {}),
        ("git worktree remove old", {}),
        ("git worktree add -q b; echo ../../. > .git/worktrees/b/commondir", {"b": "appeared"}),
        ("echo ../../. > .git/worktrees/old/commondir", {"old": "changed"}),
        ("rm .git/worktrees/old/commondir", {"old": "removed"}),
        ("mkdir -p .zed/worktrees/a; echo ../.. > .zed/worktrees/a/commondir", {"a": "appeared"}),
    ],
)
def test_a_worktrees_commondir_is_listed_unless_it_is_gits_own(cagekit, script, expected):
    setup = """git init -q; git -c user.name=a -c user.email=a@a.test commit -qm a --allow-empty
        git worktree add -q old"""
    subprocess.run(["sh", "-ec", setup], cwd=cagekit.project, check=True)
    _, stderr = run(cagekit, script, *CODING_PROFILE, "--landlock-mode", "bare")
    listed = re.findall(r'^  (\w+) .*worktrees/(\w+)/commondir"', stderr, re.MULTILINE)
    assert {name: change for change, name in listed} == expected


def test_an_incomplete_scan_is_reported_as_incomplete(cagekit):
    script = "for n in $(seq 1100); do mkdir $n; touch $n/.envrc; done"
    _, stderr = run(cagekit, script, *CODING_PROFILE)
    assert "could be checked" in stderr
    assert reported_changes(stderr)


def test_the_flag_adds_to_the_profile_and_a_refused_write_is_explained(cagekit):
    for name in ".envrc", ".npmrc", "Makefile":
        (cagekit.project / name).touch()
    flags = [*CODING_PROFILE, "--protect", "Makefile", "--protect", "!.npmrc"]
    script = "for f in .envrc .npmrc Makefile; do echo x >> $f && echo $f; done; true"
    stdout, stderr = run(cagekit, script, *flags)
    assert stdout == ".npmrc\n"
    assert '"Makefile" is read-only in the sandbox, because it is under `protect`' in stderr


@pytest.mark.parametrize(
    ("script", "guarded_path"),
    [
        ("echo >> .vscode/tasks.json", ".vscode"),
        ("sed -i s/a/b/ app/.npmrc", "app/.npmrc"),
        ("cd app && echo >> .npmrc", "app/.npmrc"),
        ("mv app moved", "app/.npmrc"),
        ("echo >> scripts/env", "scripts/env"),
        ("echo >> scripts/launch", "scripts/launch"),
        ("rm lib/.git/config", "lib/.git/config"),
    ],
)
def test_the_exception_that_an_explanation_names_lifts_the_guard(cagekit, script, guarded_path):
    setup = """mkdir .vscode app scripts; touch .vscode/tasks.json app/.npmrc scripts/env
        ln -s scripts/env .envrc; git init -q lib
        touch scripts/launch; ln -s ../scripts/launch .vscode/launch.json"""
    subprocess.run(["sh", "-ec", setup], cwd=cagekit.project, check=True)
    stdout, stderr = run(cagekit, f"{script} || echo refused", *CODING_PROFILE)
    assert stdout == "refused\n"
    if "config" not in guarded_path:
        assert f'"{guarded_path}" is read-only' in stderr
    exception = re.search(r'the exception "(.*?)"', stderr)[1]
    run(cagekit, script, *CODING_PROFILE, "--protect", exception)


def test_a_write_to_a_hidden_file_is_explained(cagekit):
    (cagekit.project / ".env").touch()
    assert '".env" is hidden' in run(cagekit, "echo >> .env", *CODING_PROFILE, code=2)[1]


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("git init -q node_modules/a", "node_modules/a/.git/config"),
        ("git init -q --bare docs", "docs/config"),
        ("git init -q; git init -q .git/logs/a", ".git/logs/a/.git/config"),
        ("git init -q; git init -q --bare .git/objects/a", ".git/objects/a/config"),
        ("git init -q .zed/hooks/a.sample", ".zed/hooks/a.sample/.git/config"),
        ("ln -s .zshrc .zshrc; git init -q a", "a/.git/config"),
        ("git init -q --bare .c; rm .c/HEAD; touch HEAD; echo .c > commondir", ".c/config"),
        ("mkdir objects; ln -s refs/heads/none HEAD; touch config", "config"),
        (
            "git init -q a; cd a/.git; rm config; ln -sf refs/heads/b HEAD; touch hooks/c",
            "a/.git/hooks/c",
        ),
    ],
)
def test_whatever_git_would_take_for_a_repository_is_listed(cagekit, script, path):
    assert reported_changes(run(cagekit, script, *CODING_PROFILE)[1])[path] == "appeared"


def test_planted_symlinks_and_git_settings_cannot_stall_a_start(cagekit):
    subprocess.run(["git", "init", "--quiet", cagekit.project], check=True)
    (cagekit.project / "/".join("a" * 500)).mkdir(parents=True)
    (cagekit.project / "far").symlink_to("/".join("a" * 500))
    with (cagekit.project / ".git/config").open("a") as config:
        config.write("[core]\n" + "fsmonitor = far/none\n" * 1000)
    assert "too many long paths and links" in run(cagekit, "true", code=125)[1]


def test_a_huge_number_of_files_cannot_hide_a_change(cagekit):
    (cagekit.project / ".idea").mkdir()
    for number in range(10_001):
        (cagekit.project / ".idea" / str(number)).touch()
    script = "echo >> .idea/0; mkdir .codex; touch .envrc $(seq -f .codex/%g 250)"
    _, stderr = run(cagekit, script, *CODING_PROFILE, "--landlock-mode", "bare")
    assert reported_changes(stderr) == {
        ".codex": "appeared",
        ".envrc": "appeared",
        ".idea": "unchecked",
    }


def test_hundreds_of_nested_repositories_start_with_few_descriptors(cagekit):
    for number in range(200):
        (cagekit.project / f"{number}/.git").mkdir(parents=True)
        (cagekit.project / f"{number}/.git/HEAD").touch()

    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 4096))

    script = "touch 199/.git/hooks/a"
    _, stderr = run(cagekit, script, *CODING_PROFILE, code=1, preexec_fn=limit_descriptors)
    assert "Read-only" in stderr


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
    for text, expected in (SECRET, ""), ('memory = "1GiB"', 'memory = "1GiB"'):
        file.write_text(text)
        if is_trusted:
            cagekit("trust")
        assert cagekit.sh("cat cagekit.toml", *flags) == expected


def test_a_syntax_error_in_the_local_policy_file_does_not_expose_its_secret(cagekit):
    (cagekit.project / "cagekit.toml").write_text(SECRET + "memory = 1GiB")
    assert cagekit.sh("cat cagekit.toml") == ""
