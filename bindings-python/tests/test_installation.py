"""The guards on host folders, above all with the package in the project's own venv."""

import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import cagekit
import pytest

REWRITES = [
    "echo >> .venv/lib/*/site-packages/cagekit/__init__.py",
    "cd .venv/lib/*/site-packages && echo 'import os' > new.pth",
    "echo >> .venv/bin/cagekit",
    "ln -sf /bin/true .venv/bin/python",
    "echo >> .venv/pyvenv.cfg",
    "mv .venv old",
]


@pytest.fixture
def project(tmp_path):
    """A project whose venv has a copy of the package, and an editable install of its `src`."""
    venv = tmp_path / "project/.venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    shutil.copytree(Path(cagekit.__file__).parent, packages / "cagekit")
    (packages / "editable.pth").write_text(f"{venv.parent}/src\n")
    installed = Path(sys.executable).parent
    shutil.copy(installed / "cagekit", venv / "bin")
    script = Path(shutil.copy(installed / "cagekit-python", venv / "bin"))
    script.write_text(script.read_text().replace(str(installed), str(venv / "bin"), 1))
    return venv.parent


def run_on_host(project, *argv):
    return subprocess.run(argv, cwd=project, capture_output=True, text=True, check=False)


def test_the_command_keeps_its_own_venv_read_only(project):
    for script in REWRITES:
        result = run_on_host(project, ".venv/bin/cagekit", "run", "--", "bash", "-c", script)
        assert result.returncode in (1, 2), script
        assert "cagekit's own installation" in result.stderr, script

    # As a control, this process can make the same changes, since it runs another installation.
    with cagekit.Sandbox(workspace=project) as sb:
        for script in REWRITES:
            sb.run(["bash", "-c", script], check=True)


def test_the_library_keeps_its_own_venv_read_only(project):
    code = """import cagekit
with cagekit.Sandbox(workspace=".") as sb:
    print(sb.call_tool("shell_exec", {"command": "touch .venv/lib/new"}).text)
    sb.files.write(".venv/pyvenv.cfg", "")"""
    result = run_on_host(project, ".venv/bin/python", "-c", code)
    assert "cagekit's own installation" in result.stdout
    assert "cagekit's own installation" in result.stderr


@pytest.mark.parametrize("module", ["cagekit", "sitecustomize"])
def test_the_command_imports_nothing_of_the_projects(project, tmp_path, module):
    planted = f"open({str(tmp_path / 'ran')!r}, 'w'); raise ModuleNotFoundError"
    with cagekit.Sandbox(workspace=project) as sb:
        sb.files.write(f"src/{module}.py", planted)
    (tmp_path / "link").symlink_to(project / ".venv/bin/cagekit")
    # Debian's Python has a `sitecustomize` of its own, and only PYTHONPATH comes before it.
    with_path = ["env", f"PYTHONPATH={project}/src"]
    for command in ".venv/bin/cagekit", tmp_path / "link":
        assert run_on_host(project, *with_path, command, "run", "--", "echo", "42").stdout == "42\n"
    assert not (tmp_path / "ran").exists()

    # As a control, an ordinary console script does run the planted module.
    run_on_host(project, *with_path, ".venv/bin/cagekit-python", "--version")
    assert (tmp_path / "ran").exists()


def test_protect_is_an_option(tmp_path):
    (tmp_path / "kept").write_text("old")
    with cagekit.Sandbox(workspace=tmp_path, protect="kept") as sb:
        assert "Read-only" in sb.run("echo new > kept").stderr


def test_a_download_warns_of_what_it_left_out(tmp_path):
    with cagekit.Sandbox(protect="kept", files={"kept": "theirs", "other": ""}) as sb:
        with pytest.warns(UserWarning, match='left out .*"kept"'):
            sb.files.download(".", tmp_path)
        assert [path.name for path in tmp_path.iterdir()] == ["other"]

        # Nothing is lost if the host has the same file already.
        (tmp_path / "kept").write_text("theirs")
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            sb.files.download(".", tmp_path)


def test_a_close_warns_of_the_git_settings_that_it_left_out(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    sb = cagekit.Sandbox(workspace=tmp_path)
    sb.run("git config pull.rebase true; git config core.pager planted")
    with pytest.warns(UserWarning, match='harmless ones do: "core.pager"'):
        sb.close()
    assert "rebase = true" in (tmp_path / ".git/config").read_text()


def test_the_import_loads_the_classes_only_when_one_is_used():
    script = """
import sys, cagekit
print("cagekit._api" in sys.modules, "asyncio" in sys.modules)
print(all(hasattr(cagekit, name) for name in cagekit.__all__), "cagekit._api" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "False False\nTrue True\n"


def test_the_package_lists_every_class_that_it_loads():
    # Type checkers need both lists written out.
    from cagekit import _api

    assert {*_api.__all__, "__version__"} == set(cagekit.__all__)
