"""Who may call: tokens, tenants, hosts and origins, and where the server listens."""

import re
import socket

import pytest

from rest_client import SANDBOXES, SNAPSHOTS, answer, assert_refused
from server import TOKEN, refusal_to_start

ALICE = "a-dummy-token-for-alice"
BOB = "a-dummy-token-for-bob"
TENANTS = f"""
version = 1

[tenants.alice]
token = {{ value = "{ALICE}" }}
persistent_workspace = true
metrics = true

[tenants.bob]
token = {{ from_env = "BOB_TOKEN" }}
max_sandboxes = 1
"""


@pytest.fixture
def shared(serve):
    return serve(tenants=TENANTS, env={"BOB_TOKEN": BOB})


def test_only_healthz_is_open_without_the_token(server, api):
    for token in None, f"{TOKEN}x":
        stranger = server.client(token)
        assert answer(stranger.get("/healthz"))["status"] == "ok"
        for route in SANDBOXES, SNAPSHOTS, "/api/v1/tools", "/metrics":
            assert api.get(route).status_code == 200
            refused = stranger.get(route)
            assert_refused(refused, 401, "Unauthorized")
            assert refused.headers["WWW-Authenticate"].startswith("Bearer")


def test_a_token_is_printed_if_none_is_given(serve):
    server = serve(env={"CAGEKIT_TOKEN": None})
    long_words = re.findall(r"[\w-]{16,}", server.printed())
    assert any(server.client(word).get(SANDBOXES).is_success for word in long_words)
    assert_refused(server.client().get(SANDBOXES), 401, "Unauthorized")


def test_a_short_token_is_refused(serve, top):
    assert "CAGEKIT_TOKEN" in refusal_to_start(top, env={"CAGEKIT_TOKEN": "a" * 15})
    assert serve(env={"CAGEKIT_TOKEN": "a" * 16}).client("a" * 16).sandbox_ids() == []


def test_the_host_must_be_loopback_or_allowed(serve):
    api = serve("--allow-host", "one.test,two.test", "--allow-host", "three.test").client()
    for host in "localhost", "one.test", "two.test:443", "three.test":
        answer(api.get(SANDBOXES, headers={"Host": host}))
    assert_refused(api.get(SANDBOXES, headers={"Host": "other.test"}), 403, "WrongHost")


def test_the_origin_must_be_the_servers_own(server, api):
    answer(api.get(SANDBOXES, headers={"Origin": f"http://{server.host}:{server.port}"}))
    refused = api.get(SANDBOXES, headers={"Origin": "https://page.test"})
    assert_refused(refused, 403, "WrongOrigin")


def test_listen_and_port_choose_the_address(serve):
    assert serve().host == "127.0.0.1"
    # Holding the port on one loopback address keeps the system from giving it to another test.
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        server = serve("--listen", "127.0.0.2", port=port)
        assert (server.host, server.port) == ("127.0.0.2", port)
        assert server.client().sandbox_ids() == []


def test_a_tenant_sees_only_its_own(shared):
    alice = shared.client(ALICE)
    bob = shared.client(BOB)
    hers = alice.start()
    snapshot = hers.snapshot()["id"]
    assert hers.policy()["labels"]["cagekit.tenant"] == "alice"
    assert bob.sandbox_ids() == []
    assert bob.snapshots() == []
    assert_refused(bob.get(hers.path), 404, "SandboxNotFound")
    assert_refused(bob.delete(hers.path), 404, "SandboxNotFound")
    assert_refused(bob.delete(f"{SNAPSHOTS}/{snapshot}"), 404, "SnapshotNotFound")
    assert alice.sandbox_ids() == [hers.id]
    assert [it["id"] for it in alice.snapshots()] == [snapshot]
    assert_refused(shared.client(TOKEN).get(SANDBOXES), 401, "Unauthorized")


def test_each_tenant_has_its_own_rights(shared):
    alice = shared.client(ALICE)
    bob = shared.client(BOB)
    assert alice.get("/metrics").status_code == 200
    assert_refused(bob.get("/metrics"), 403, "PolicyDenied")
    alice.start(persistent=True)
    assert_refused(bob.post(SANDBOXES, json={"persistent": True}), 403, "PolicyDenied")
    bob.start()
    assert_refused(bob.post(SANDBOXES), 429, "Exhausted")
    alice.start()


def test_the_server_does_not_start_if_a_sandbox_would_see_its_token(top):
    assert "env_passthrough" in refusal_to_start(top, "--env", "CAGEKIT_TOKEN")
