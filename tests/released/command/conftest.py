"""Fixtures for the tests of the released `cagekit` command.

These tests are a program written against the first release, and every later release must pass
them. Add new files, and never edit the ones that are here.

CAGEKIT_TEST_COMMAND names the command. CAGEKIT_TEST_DOCKER_HOST names a Docker daemon, and
CAGEKIT_TEST_IMAGE a Debian image that it has. Other tests may share the daemon, so none prunes it.
"""

import os
import tempfile
from pathlib import Path

import pytest

from command import Command
from web_server import web_server


@pytest.fixture
def cagekit():
    # pytest's own folders are closed to other users, and root's sandboxes run as another user.
    with tempfile.TemporaryDirectory(prefix="released-") as folder:
        top = Path(folder).resolve()
        top.chmod(0o755)
        yield Command(top)


@pytest.fixture
def web():
    with web_server() as server:
        yield server


@pytest.fixture
def docker_host():
    return os.environ["CAGEKIT_TEST_DOCKER_HOST"]


@pytest.fixture
def image():
    return os.environ["CAGEKIT_TEST_IMAGE"]
