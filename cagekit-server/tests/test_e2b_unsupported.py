"""What cagekit does not support of E2B says so. It never looks like a wrong key."""

import e2b
import pytest
from e2b import Template
from e2b_code_interpreter import Sandbox
from serving import TOKEN, expect_json

PAUSE_FILES_ONLY = {"on_timeout": {"action": "pause", "keep_memory": False}}

SDK_CALLS = {
    "pause without memory": lambda sandbox: sandbox.pause(keep_memory=False),
    "timeout without memory": lambda _: Sandbox.create(lifecycle=PAUSE_FILES_ONLY),
    "snapshot with memory": lambda sandbox: sandbox.create_snapshot(mode="full"),
    "paused retention": lambda sandbox: sandbox.set_paused_retention(3600),
    "network": lambda sandbox: sandbox.update_network({"deny_out": ["0.0.0.0/0"]}),
    "masked host": lambda _: Sandbox.create(network={"mask_request_host": "localhost"}),
    "root": lambda sandbox: sandbox.commands.run("id", user="root"),
    "root's file": lambda sandbox: sandbox.files.read("f", user="root"),
    "file metadata": lambda sandbox: sandbox.files.write("f", "x", metadata={"a": "b"}),
    "language": lambda sandbox: sandbox.run_code("1", language="r"),
    "context's language": lambda sandbox: sandbox.create_code_context(language="java"),
    "volumes": lambda _: e2b.Volume.create("name"),
    "mounts": lambda _: Sandbox.create(volume_mounts={"/mnt": "name"}),
    "secrets": lambda _: e2b.Secret.create("name", "value"),
    "mcp": lambda _: Sandbox.create(mcp={"name": {}}),
    "templates": lambda _: Template.exists("name"),
    "builds": lambda _: Template.build(Template().from_base_image(), "name"),
}


def test_an_unsupported_call_fails_with_a_clear_message(server, use_server, api, subtests):
    use_server(server)
    sandbox = Sandbox.create()
    for name, call in SDK_CALLS.items():
        with subtests.test(name), pytest.raises(Exception, match="cagekit does not support"):
            call(sandbox)
    assert api.ids() == [sandbox.sandbox_id]
    assert sandbox.is_running()


def test_an_unknown_route_answers_501_to_the_token_that_an_sdk_would_send(server):
    client = server.client(token=None)
    key = {"X-API-Key": TOKEN}
    created = expect_json(client.post("/sandboxes", headers=key, json={}), 201)
    named = {"E2b-Sandbox-Id": created["sandboxID"]}
    envd = named | {"X-Access-Token": created["envdAccessToken"]}
    traffic = named | {"E2b-Traffic-Access-Token": created["trafficAccessToken"]}

    for headers, method, path in (
        (key, "GET", "/sandboxes"),
        (key, "GET", "/sandboxes/metrics"),
        (key, "GET", f"/v2/sandboxes/{created['sandboxID']}/logs"),
        (key, "GET", "/templates/name/tags"),
        (key, "GET", "/teams"),
        (envd, "GET", "/envs"),
        (envd, "GET", "/metrics"),
        (envd, "POST", "/files/compose"),
        (envd, "POST", "/process.Process/StreamInput"),
        (envd | {"E2b-Sandbox-Port": "8000"}, "GET", "/files"),
        (traffic | {"E2b-Sandbox-Port": "8000"}, "GET", "/"),
    ):
        response = client.request(method, path, headers=headers)
        assert response.status_code == 501, (path, response.text)
        assert "cagekit does not support" in response.json()["message"]
