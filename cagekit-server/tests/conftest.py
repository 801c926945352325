"""Fixtures that run CAGEKIT_TEST_COMMAND as a server, with a temporary home folder."""

import pytest
from serving import TENANTS, Server


@pytest.fixture
def serve(tmp_path):
    """A function that starts a server. After the test, each server must stop cleanly."""
    started = []

    def serve(*flags, **options):
        server = Server(tmp_path, *flags, **options)
        started.append(server)
        return server

    yield serve
    exit_codes = [server.stop() for server in started if server.process.returncode is None]
    assert not any(exit_codes)
    assert not any("panicked" in server.stderr() for server in started)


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
def two_tenant_server(serve):
    return serve(tenants=TENANTS)
