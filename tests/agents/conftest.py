"""Fixtures for the real agents. `scripts/test agents` installs them and sets the variables."""

import os
import tempfile
from pathlib import Path

import pytest
from agents import AGENTS
from harness import User


def pytest_generate_tests(metafunc):
    """Runs a test for each installed agent, or for those of them that its `only` mark names."""
    profiles = os.environ["CAGEKIT_TEST_PROFILES"].split()
    if mark := metafunc.definition.get_closest_marker("only"):
        profiles = [profile for profile in profiles if profile in mark.args]
    metafunc.parametrize("agent", [AGENTS[profile] for profile in profiles], ids=profiles)


@pytest.fixture
def user(agent):
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="cagekit-agents.") as folder:
        Path(folder).chmod(0o755)
        user = User(Path(folder), int(os.environ["CAGEKIT_TEST_UID"]), agent.profile)
        yield user
        user.api.shutdown()
        user.api.server_close()
