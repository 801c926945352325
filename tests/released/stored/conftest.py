"""Keeps each test away from the caller's own stores and settings."""

import os

import pytest

pytest.register_assert_rewrite("stored_data", "stored_server")

XDG_FOLDERS = ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Gives the test an empty home folder, and drops the variables that would change a policy."""
    for name in list(os.environ):
        is_setting = name.startswith("CAGEKIT_") and not name.startswith("CAGEKIT_TEST_")
        # A git hook sets `GIT_DIR`, which would turn `git init` on the caller's repository.
        if is_setting or name.startswith("GIT_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    folder = tmp_path / "home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for name in XDG_FOLDERS:
        monkeypatch.setenv(name, str(folder / name.lower()))
    # Nothing listens here, so no test meets the machine's own daemon by accident.
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-daemon.sock")
    return folder
