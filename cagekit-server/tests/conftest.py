"""Starts the program that CAGEKIT_TEST_COMMAND names as a server, with a home of its own."""

import pytest
from serving import TENANTS, Server


@pytest.fixture
def serve(tmp_path):
    """Starts servers, and checks at the end that each stops cleanly."""
    started = []

    def serve(*flags, **options):
        started.append(Server(tmp_path, *flags, **options))
        return started[-1]

    yield serve
    codes = [server.stop() for server in started if server.process.returncode is None]
    assert not any(codes)
    assert not any("panicked" in server.printed() for server in started)


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def api(server):
    return server.client()


@pytest.fixture
def sandbox(api):
    return api.start()


@pytest.fixture
def shared(serve):
    return serve(tenants=TENANTS)
