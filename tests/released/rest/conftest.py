"""Fixtures for the tests of the released server, `cagekit serve`.

These tests are a program written against the first release, and every later release must pass
them. Add new files, and never edit the ones that are here.

CAGEKIT_TEST_COMMAND names the command. CAGEKIT_TEST_DOCKER_HOST names a Docker daemon, and
CAGEKIT_TEST_IMAGE a Debian image that it has. CAGEKIT_TEST_POSTGRES has a PostgreSQL server's
settings, as `key=value` pairs.
"""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from e2b_client import E2b
from server import Server
from web_server import web_server

PROFILES = """
[profiles.small]
memory = "256MiB"
tools = ["file_read", "file_list"]

[profiles.online]
network = ["{web_address}", "one.test", "two.test"]
"""


@pytest.fixture
def top():
    """The folder that holds a test's home, stores and files."""
    # pytest's own folders are closed to other users, and root's sandboxes run as another user.
    with tempfile.TemporaryDirectory(prefix="released-") as folder:
        path = Path(folder).resolve()
        path.chmod(0o755)
        yield path


@pytest.fixture
def serve(top):
    """Starts servers, and stops them when the test ends."""
    with ExitStack() as servers:

        def start(*flags, **options):
            server = Server(top, *flags, **options)
            servers.callback(server.stop)
            server.wait_until_listening()
            return server

        yield start


@pytest.fixture
def server(serve, web):
    return serve(policy=PROFILES.format(web_address=web.address))


@pytest.fixture
def api(server):
    return server.client()


@pytest.fixture
def sandbox(api):
    return api.start()


@pytest.fixture
def e2b(server):
    return E2b(server)


@pytest.fixture
def web():
    with web_server() as server:
        yield server
