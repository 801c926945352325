"""The preset `pypi`, with uv."""

import shutil

import pytest

PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\n'
ADD = "uv add -q --python /usr/bin/python3"


@pytest.fixture(autouse=True)
def _project(caller):
    caller.write_in_project("pyproject.toml", PYPROJECT)


def test_uv_gets_the_indexes_of_pip(caller, internet):
    internet.logins["index.test"] = caller.basic
    for name in "six", "first":
        internet.add_wheel("https://index.test/simple", name, "https://files.test")
    internet.add_wheel("http://extra.test/simple", "second", "http://extra.test/files")
    caller.env["PIP_INDEX_URL"] = f"https://me:{caller.password}@index.test/simple/"
    caller.env["PIP_EXTRA_INDEX_URL"] = "http://extra.test/simple"

    script = f"{ADD} first; uv pip install -q second; .venv/bin/python -c 'import first, second'"
    assert caller.inside("pypi", script) == ""
    assert "index" not in (caller.folder / "inside/pyproject.toml").read_text()


def test_the_lock_file_is_the_same_with_settings_in_a_file(caller, internet):
    for host in "index.test", "team.test", "stored.test":
        internet.logins[host] = caller.basic
    for name in "six", "first":
        internet.add_wheel("https://index.test/simple", name, "https://files.test")
    internet.add_wheel("https://team.test/simple", "second", "https://team.test/files")
    internet.add_wheel("https://stored.test/simple", "third", "https://stored.test/files")
    # uv must not take a package from an explicit index, unless the project asks for that.
    internet.add_wheel("https://explicit.test/simple", "first", "https://explicit.test/files")
    caller.write(
        ".config/uv/uv.toml",
        f"""exclude-newer = "2024-01-01T00:00:00Z"
        publish-url = "https://me:{caller.password}@upload.test"
        index = [
            {{ url = "https://explicit.test/simple", name = "explicit", explicit = true }},
            {{ url = "https://team.test/simple/", name = "my-team", authenticate = "always" }},
            {{ url = "https://stored.test/simple" }},
            {{ url = "https://me:{caller.password}@index.test/simple", default = true }},
        ]""",
    )
    caller.env |= {"UV_INDEX_MY_TEAM_USERNAME": "me", "UV_INDEX_MY_TEAM_PASSWORD": caller.password}
    caller.outside(f"uv auth login stored.test --username me --password {caller.password}")

    caller.outside(f"{ADD} first second third")
    caller.inside("pypi", f"{ADD} first second third")
    caller.assert_same("uv.lock", "pyproject.toml")


def test_the_lock_file_is_the_same_with_settings_in_variables(caller, internet):
    internet.logins["index.test"] = caller.basic
    internet.add_wheel("https://index.test/simple", "first", "https://index.test/files")
    internet.add_wheel("https://team.test/simple", "second", "https://team.test/files")
    caller.write(".netrc", f"machine index.test login me password {caller.password}")
    caller.env["UV_DEFAULT_INDEX"] = "https://index.test/simple"
    caller.env["UV_INDEX"] = "team=https://team.test/simple/"

    caller.outside(f"{ADD} first second")
    caller.inside("pypi", f"{ADD} first second")
    caller.assert_same("uv.lock", "pyproject.toml")


def test_the_default_index_is_found_on_a_host_with_only_uv(caller, internet):
    for name in "six", "first":
        internet.add_wheel("https://*/simple", name, "https://files.test")
    caller.outside(f"{ADD} first")

    (caller.home / "bin").mkdir()
    shutil.copy(caller.clients / "bin/uv", caller.home / "bin")
    (caller.home / "bin/runsc").symlink_to(shutil.which("runsc"))
    path = caller.env["PATH"]
    caller.env["PATH"] = str(caller.home / "bin")
    caller.inside("pypi", f"{ADD} first", "-e", f"PATH={path}")
    caller.assert_same("uv.lock")


def test_an_index_in_the_project_is_not_allowed(caller, internet):
    internet.add_wheel("https://stray.test/simple", "first", "https://stray.test/files")
    caller.write_in_project("uv.toml", '[[index]]\nurl = "https://stray.test/simple"')
    caller.env["PIP_INDEX_URL"] = "https://index.test/simple"

    output = caller.inside("pypi", f"UV_HTTP_RETRIES=0 {ADD} first", succeeds=False)
    assert "not on the allowlist" in output
    assert internet.hosts_asked_for("first") == set()
    caller.inside("pypi,stray.test", f"{ADD} first")
