"""Fixtures that run CAGEKIT_TEST_COMMAND as a server, with a temporary home folder."""

import os
import subprocess
from pathlib import Path

import pytest
from serving import TENANTS, TOKEN, Server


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


@pytest.fixture
def use_server(monkeypatch):
    """A function that points E2B's SDKs at a server."""

    def use_server(server, token=TOKEN):
        for name in list(os.environ):
            if name.startswith("E2B_") or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("E2B_API_URL", server.url)
        monkeypatch.setenv("E2B_SANDBOX_URL", server.url)
        monkeypatch.setenv("E2B_API_KEY", token)
        # An address that an SDK makes by itself then cannot lead to E2B's hosts.
        monkeypatch.setenv("E2B_DOMAIN", "localhost")

    return use_server


@pytest.fixture
def root_policy(tmp_path_factory):
    """A policy file whose profile `machine` has a root user, and the other user `app`."""
    rootfs = tmp_path_factory.mktemp("rootfs")
    subprocess.run([Path(__file__).parents[2] / "scripts/busybox-rootfs", rootfs], check=True)
    return f"""
        [profiles.machine]
        backend = "landlock"
        rootfs = "{rootfs}"
        user = "root"
    """
