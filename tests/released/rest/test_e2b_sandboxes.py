"""E2B's routes that create, describe, list and kill sandboxes."""

from datetime import timedelta, timezone
from urllib.parse import urlencode

import pytest

from e2b_client import E2b, E2bSandbox, assert_e2b_refused
from rest_client import SANDBOXES, answer, assert_includes, parse_time
from server import eventually

both_versions = pytest.mark.parametrize("route", ["/sandboxes", "/v2/sandboxes"])


def end_of(e2b, sandbox):
    return parse_time(e2b.describe(sandbox)["endAt"])


@both_versions
def test_a_sandbox_is_created_and_described(e2b, api, route):
    sandbox = e2b.create(
        route,
        templateID="small",
        timeout=3600,
        metadata={"team": "red"},
        envVars={"NAME": "value"},
        cpuCount=1,
        memoryMB=200,
        secure=True,
    )
    assert sandbox.sh("echo $NAME") == "value"
    [listed] = answer(e2b.http.get("/v2/sandboxes"))
    for info in sandbox.info, e2b.describe(sandbox), listed:
        assert_includes(info, {"sandboxID": sandbox.id, "templateID": "small", "alias": "small"})
        assert info["clientID"]
        # The SDKs choose their calls by this version, so it may rise and never fall.
        assert [int(part) for part in info["envdVersion"].split(".")] >= [0, 5, 7]
    for info in e2b.describe(sandbox), listed:
        assert_includes(info, {"cpuCount": 1, "memoryMB": 200, "diskSizeMB": 100})
        assert_includes(info, {"metadata": {"team": "red"}, "state": "running"})
        assert {"pausedRetentionSeconds", "expiresAt"} <= info.keys()
        lifetime = parse_time(info["endAt"]) - parse_time(info["startedAt"])
        assert timedelta(minutes=30) < lifetime < timedelta(minutes=90)
    assert answer(api.get(f"{SANDBOXES}/{sandbox.id}"))["limits"]["memory"] == "200MiB"


def test_the_template_base_is_the_default_profile_unless_the_file_has_one(e2b, serve):
    assert e2b.create().info["templateID"] == "default"
    assert e2b.create(templateID="base").info["templateID"] == "default"
    assert_e2b_refused(e2b.http.post("/v2/sandboxes", json={"templateID": "no-such"}), 400)
    other = E2b(serve(policy='profiles.base.env.FROM = "base"'))
    assert other.create(templateID="base").sh("echo $FROM") == "base"


def test_the_network_options_narrow_the_profile(e2b, web):
    def can_fetch(**request):
        sandbox = e2b.create(templateID="online", **request)
        return sandbox.sh(f"curl -fsS http://{web.address} || true") == "hello"

    assert can_fetch(allow_internet_access=True)
    assert not can_fetch(allow_internet_access=False)
    assert can_fetch(network={"allowOut": [web.address], "denyOut": ["0.0.0.0/0", "::/0"]})
    assert not can_fetch(network={"allowOut": ["one.test"]})
    assert not can_fetch(network={"denyOut": [web.address]})


def test_a_request_cannot_widen_its_profile(e2b):
    for wider in {"memoryMB": 257}, {"network": {"allowOut": ["one.test"]}}:
        refused = e2b.http.post("/v2/sandboxes", json={"templateID": "small", **wider})
        assert_e2b_refused(refused, 403)
    e2b.create(templateID="small", memoryMB=256)


def test_what_is_not_supported_says_so(e2b):
    e2b.create(noSuchOption=False, autoPause=False)
    refused = e2b.http.post("/v2/sandboxes", json={"noSuchOption": True})
    assert "cagekit does not support" in assert_e2b_refused(refused, 501)
    assert refused.headers["Should-Retry"] == "false"
    assert "cagekit does not support" in assert_e2b_refused(e2b.http.post("/v2/no-such-call"), 501)


def test_list_filters_and_orders(e2b):
    first = e2b.create(metadata={"team": "red"})
    second = e2b.create(metadata={"team": "blue"}, templateID="small")
    assert e2b.ids() == e2b.ids(order="desc") == [second.id, first.id]
    assert e2b.ids(order="asc") == [first.id, second.id]
    assert e2b.ids(metadata=urlencode({"team": "red"})) == [first.id]
    assert e2b.ids(template="small") == [second.id]
    assert e2b.ids(template="base") == [first.id]
    assert e2b.ids(state="running,paused") == [second.id, first.id]
    assert e2b.ids(state="paused") == []
    started = e2b.describe(second)["startedAt"]
    elsewhere = parse_time(started).astimezone(timezone(timedelta(hours=2))).isoformat()
    assert e2b.ids(startedAfter=started) == e2b.ids(startedAfter=elsewhere) == [second.id]


def test_list_comes_in_pages(e2b):
    oldest, middle, newest = (e2b.create().id for _ in range(3))
    first = e2b.http.get("/v2/sandboxes", params={"limit": 2})
    assert [info["sandboxID"] for info in answer(first)] == [newest, middle]
    query = {"limit": 2, "nextToken": first.headers["X-Next-Token"]}
    last = e2b.http.get("/v2/sandboxes", params=query)
    assert [info["sandboxID"] for info in answer(last)] == [oldest]
    assert "X-Next-Token" not in last.headers


@both_versions
def test_connect_gives_access_and_can_only_put_the_end_off(server, e2b, route):
    sandbox = e2b.create(timeout=600)
    sandbox.sh("echo text >made")
    path = f"{route}/{sandbox.id}/connect"
    end = end_of(e2b, sandbox)
    connected = E2bSandbox(server, answer(e2b.http.post(path, json={"timeout": 1})))
    assert connected.sh("cat made") == "text"
    assert end_of(e2b, sandbox) > end - timedelta(minutes=1)
    answer(e2b.http.post(path, json={"timeout": 3600}))
    assert end_of(e2b, sandbox) > end + timedelta(minutes=30)


def test_timeout_moves_the_end_either_way(e2b):
    sandbox = e2b.create(timeout=600)
    path = f"/sandboxes/{sandbox.id}/timeout"
    end = end_of(e2b, sandbox)
    answer(e2b.http.post(path, json={"timeout": 3600}), 204)
    assert end_of(e2b, sandbox) > end + timedelta(minutes=30)
    answer(e2b.http.post(path, json={"timeout": 1}), 204)
    eventually(lambda: e2b.ids() == [])


def test_a_killed_sandbox_is_missing_on_every_kind_of_route(e2b):
    sandbox = e2b.create()
    answer(sandbox.http.get("/health"), 204)
    answer(e2b.http.delete(f"/sandboxes/{sandbox.id}"), 204)
    assert_e2b_refused(e2b.http.get(f"/sandboxes/{sandbox.id}"), 404)
    assert_e2b_refused(e2b.http.delete(f"/sandboxes/{sandbox.id}"), 404)
    # E2B's SDKs know that a sandbox is gone by this status and these words.
    assert "sandbox was not found" in assert_e2b_refused(sandbox.http.get("/health"), 502)
    assert sandbox.process("List", status=502)["code"] == "unavailable"
    with sandbox.start("true") as stream:
        assert stream.error["code"] == "unavailable"


def test_a_sandboxs_token_opens_only_that_sandbox(server, e2b, api):
    mine = e2b.create()
    other = e2b.create()
    answer(mine.http.get("/health"), 204)
    assert_e2b_refused(mine.http.get("/health", headers={"E2b-Sandbox-Id": other.id}), 401)
    assert_e2b_refused(mine.http.get("/v2/sandboxes"), 401)
    for tenant in e2b.http, api:
        answer(tenant.get("/health", headers={"E2b-Sandbox-Id": other.id}), 204)

    stranger = server.client(token=None, headers={"X-API-Key": "a-wrong-dummy-token"})
    assert_e2b_refused(stranger.get("/v2/sandboxes"), 401)
    assert answer(stranger.post("/process.Process/List", json={}), 401)["code"] == "unauthenticated"
