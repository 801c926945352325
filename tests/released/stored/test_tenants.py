"""A tenants file still grants what it did, and each tenant still has its stored data."""

import pytest

from stored_data import assert_contains, copy, read_json, unpack
from stored_server import Client, serve

TOKENS = {
    "alice": "dummy-token-of-alice",
    "bob_2": "dummy-token-of-bob",
    "carol": "dummy-token-of-carol",
    "metrics-reader": "dummy-token-of-metrics",
}
SANDBOXES = "/api/v1/sandboxes"


@pytest.fixture
def port(tmp_path, monkeypatch):
    monkeypatch.setenv("STORED_BOB_TOKEN", TOKENS["bob_2"])
    unpack("server/data.tar.gz", tmp_path / "data")
    tenants = copy("server/tenants.toml", tmp_path)
    with serve(tmp_path, "--tenants", tenants, "--max-sandboxes", "1") as port:
        yield port


@pytest.fixture
def clients(port):
    return {name: Client(port, token) for name, token in TOKENS.items()}


def test_only_the_files_tokens_are_accepted(port, clients):
    for name, client in clients.items():
        assert client.status("GET", SANDBOXES) == 200, name
    assert Client(port, "dummy-token-of-nobody").status("GET", SANDBOXES) == 401


def test_each_tenant_has_its_own_cap_on_sandboxes(clients):
    # Carol has no `max_sandboxes`, so the server's flag applies to her.
    caps = {"alice": 3, "bob_2": 2, "carol": 1, "metrics-reader": 0}
    for name, cap in caps.items():
        statuses = [clients[name].status("POST", SANDBOXES, {}) for _ in range(cap + 1)]
        assert statuses == [201] * cap + [429], name


def test_only_a_tenant_with_metrics_reads_them(clients):
    statuses = {name: client.status("GET", "/metrics") for name, client in clients.items()}
    assert statuses == {"alice": 403, "bob_2": 403, "carol": 403, "metrics-reader": 200}


def test_only_a_tenant_with_a_persistent_workspace_gets_one(clients):
    for name in ["bob_2", "carol"]:
        assert clients[name].status("POST", SANDBOXES, {"persistent": True}) == 403, name

    alice = clients["alice"]
    sandbox = alice.start_sandbox(persistent=True)
    assert alice.send("GET", f"{sandbox}/files/notes/kept.txt") == (200, "Grüße\n".encode())
    assert alice.status("PUT", f"{sandbox}/files/notes/kept.txt", 42) < 300
    assert alice.send("GET", f"{sandbox}/files/notes/kept.txt") == (200, b"42")


def test_each_tenant_has_its_own_stored_snapshots(clients):
    for name, expected in read_json("server/snapshots.json").items():
        client = clients[name]
        assert_contains(client.call("GET", "/api/v1/snapshots")["snapshots"], expected)
        for snapshot in expected:
            sandbox = client.start_sandbox(snapshot=snapshot["id"])
            assert client.send("GET", f"{sandbox}/files/owner.txt") == (200, name.encode())


def test_a_file_with_no_version_is_read(tmp_path):
    with serve(tmp_path, "--tenants", copy("server/no-version.toml", tmp_path)) as port:
        assert Client(port, TOKENS["alice"]).status("GET", SANDBOXES) == 200
        assert Client(port, TOKENS["carol"]).status("GET", SANDBOXES) == 401
