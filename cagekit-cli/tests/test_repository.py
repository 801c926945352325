"""Where `cagekit run` puts the project, and git's work from each part of a repository."""

import subprocess

import pytest

WRITE_HOOK = 'echo canary > "$(git rev-parse --git-path hooks)/pre-commit"'


def on_host(cagekit, script, folder=None):
    options = {"cwd": folder or cagekit.project, "env": cagekit.env, "text": True}
    return subprocess.check_output(["sh", "-ec", script], **options)


@pytest.fixture
def repository(cagekit):
    """The project as a repository, with a file at its top and one in the folder `part`."""
    script = """git init -q -b main; mkdir part; echo 1 > top; echo 1 > part/file
        git config user.name Test; git config user.email test@example.com
        git add .; git commit -qm First"""
    on_host(cagekit, script)
    return cagekit.project


@pytest.fixture(params=["namespaced", "bare", "docker", "gvisor"])
def backend(request, cagekit):
    """The flags that choose each kind of sandbox."""
    if request.param == "docker":
        cagekit.env["DOCKER_HOST"], image = request.getfixturevalue("docker")
        return ["--image", image]
    if request.param == "gvisor":
        return ["--backend", "gvisor"]
    return ["--landlock-mode", request.param]


def assert_git_works(cagekit, folder, backend, top):
    """Commits from `folder`, and checks that the hooks are guarded wherever they can be."""
    script = """set -e; git status --short; echo 2 > new; git add new; git commit -qm Second
        git checkout -q HEAD~; test ! -e new; git checkout -q -"""
    assert cagekit.sh(script, *backend, cwd=folder) == ""
    assert on_host(cagekit, "git status --short; git log -1 --format=%s", top) == "Second\n"

    if "bare" not in backend:
        _, stderr = cagekit("run", *backend, "--", "sh", "-c", WRITE_HOOK, cwd=folder, code=2)
        assert "writable_git_config" in stderr
        on_host(cagekit, 'test ! -e "$(git rev-parse --git-path hooks)/pre-commit"', top)


def test_the_project_keeps_its_path_unless_there_is_an_image(cagekit, backend):
    expected = "/workspace" if "--image" in backend else cagekit.project
    assert cagekit.sh("pwd -P", *backend) == f"{expected}\n"
    if "bare" not in backend:
        assert cagekit.sh("cd /workspace; pwd -P", *backend) == f"{expected}\n"
        assert cagekit.sh("pwd -P", "--workdir", "/app", *backend) == "/app\n"


def test_a_project_that_would_cover_a_system_folder_is_at_the_usual_path(cagekit):
    assert cagekit.sh("pwd -P", "-w", "/usr") == "/workspace\n"


def test_git_works_from_a_subfolder(cagekit, repository, backend):
    assert_git_works(cagekit, repository / "part", backend, repository)


@pytest.mark.parametrize("folder", [".", "part"])
def test_git_works_in_a_linked_worktree(cagekit, repository, backend, folder):
    linked = cagekit.home / "linked"
    on_host(cagekit, f"git worktree add -q {linked}")
    assert_git_works(cagekit, linked / folder, backend, linked)

    # Only the history is shared. The main work tree stays out of reach.
    script = f"cat {repository}/top; echo > {repository}/top; true"
    assert cagekit.sh(script, *backend, cwd=linked / folder) == ""
    assert (repository / "top").read_text() == "1\n"


def test_git_works_in_one_of_many_worktrees(cagekit, repository):
    on_host(cagekit, "for n in $(seq 20); do git worktree add -q ../linked$n; done")
    assert_git_works(cagekit, cagekit.home / "linked7", [], cagekit.home / "linked7")
    for name in "linked7/commondir", "linked8/HEAD":
        path = repository / ".git/worktrees" / name
        cagekit("run", "--", "touch", path, cwd=cagekit.home / "linked7", code=1)


def test_git_works_in_a_submodule(cagekit, repository, backend):
    script = """git init -q ../outer; cd ../outer
        git -c protocol.file.allow=always submodule add -q ../project inner; cd inner
        git config user.name Test; git config user.email test@example.com"""
    on_host(cagekit, script)
    inner = cagekit.home / "outer/inner"
    assert_git_works(cagekit, inner, backend, inner)


@pytest.mark.parametrize("folder", ["project", "one"])
def test_pruning_leaves_the_worktrees_that_the_sandbox_cannot_see(
    cagekit, repository, backend, folder
):
    on_host(cagekit, "git worktree add -q ../one; git worktree add -q ../two")
    script = f"git worktree prune --verbose 2>&1; cat {cagekit.home}/two/top; true"
    assert cagekit.sh(script, *backend, cwd=cagekit.home / folder) == ""
    for name in "one", "two":
        assert on_host(cagekit, "git status --short", cagekit.home / name) == ""


def test_a_subfolder_that_is_named_as_the_workspace_is_all_that_is_shown(cagekit, repository):
    part = repository / "part"
    assert cagekit.sh("cat ../top", cwd=part) == "1\n"
    stdout, stderr = cagekit(
        "run", "-w", ".", "--", "sh", "-c", "cat ../top; git status", cwd=part, code=128
    )
    assert stdout == ""
    assert "make the repository's top folder the workspace" in stderr


def test_a_repository_that_the_policy_mounts_read_only_stays_so(cagekit, repository):
    script = "cat ../top; echo 2 > ../top; true"
    assert cagekit.sh(script, "--mount", repository, cwd=repository / "part") == "1\n"
    assert (repository / "top").read_text() == "1\n"


def test_a_repository_in_the_home_folder_is_never_added(cagekit):
    on_host(cagekit, "git init -q; echo canary > key", cagekit.home)
    stdout, stderr = cagekit("run", "--", "sh", "-c", "cat ../key; git status", code=128)
    assert stdout == ""
    assert "only a part of a git repository" in stderr


def test_what_the_policy_at_the_top_hides_stays_hidden_from_a_subfolder(cagekit, repository):
    (repository / "key").write_text("canary")
    (repository / ".env").write_text("canary")
    part = repository / "part"
    assert cagekit.sh("cat ../key ../.env", "--profile", "coding-agent", cwd=part) == "canary"

    (repository / "cagekit.toml").write_text('hide = ["/key", "!.env"]')
    assert cagekit.sh("cat ../key ../.env", "--profile", "coding-agent", cwd=part) == ""


@pytest.mark.parametrize("folder", [".", "part"])
@pytest.mark.parametrize("glob", ["key", "/key", "/workspace/key"])
def test_a_policy_above_the_subfolder_keeps_hiding_and_stays(cagekit, repository, folder, glob):
    outer, inner = repository / folder, repository / "part/inner"
    inner.mkdir()
    (outer / "key").write_text("canary")
    assert cagekit.sh(f"cat {outer}/key", cwd=inner) == "canary"

    (outer / "cagekit.toml").write_text(f'hide = ["{glob}"]')
    assert cagekit.sh(f"cat {outer}/key; echo > {outer}/cagekit.toml", cwd=inner, code=2) == ""


def test_a_run_goes_ahead_in_its_subfolder_if_the_rest_cannot_be_added(cagekit, repository):
    (repository / "cagekit.toml").write_text("hide = 3")
    stdout, stderr = cagekit("run", "--", "sh", "-c", "cat ../top file; :", cwd=repository / "part")
    assert stdout == "1\n"
    assert "git may not work" in stderr


@pytest.mark.parametrize(
    "forgery",
    [
        'echo "gitdir: $OTHER/.git" > .git',
        'echo "gitdir: $OTHER/.git/worktrees/linked" > .git',
        'ln -s "$OTHER/.git" .git',
        'ln -s "$OTHER/../linked/.git" .git',
        """mkdir -p fake/worktrees/x; echo "gitdir: $PWD/fake/worktrees/x" > .git
        cd fake/worktrees/x; echo "$OTHER/.git" > commondir; echo ../../../.git > gitdir""",
        """git init -q; mkdir -p .git/worktrees/x
        echo "$OTHER/../linked/.git" > .git/worktrees/x/gitdir""",
    ],
)
def test_files_that_a_sandbox_wrote_bring_in_no_other_repository(cagekit, repository, forgery):
    on_host(cagekit, "git worktree add -q ../linked; mkdir ../hostile")
    look = f"cat {repository}/.git/HEAD {cagekit.home}/linked/.git | wc -l"
    assert cagekit.sh(look, cwd=cagekit.home / "linked") == "2\n"

    cagekit.sh(f"OTHER={repository}; {forgery}", cwd=cagekit.home / "hostile")
    assert cagekit.sh(look, cwd=cagekit.home / "hostile") == "0\n"
