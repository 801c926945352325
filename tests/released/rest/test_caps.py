"""The flags that cap a tenant."""

from rest_client import SANDBOXES, SNAPSHOTS, answer, assert_refused
from server import TOKEN, eventually


def test_max_sandboxes(serve):
    api = serve("--max-sandboxes", 1).client()
    sandbox = api.start()
    assert_refused(api.post(SANDBOXES), 429, "Exhausted")
    assert_refused(sandbox.request("POST", "/fork"), 429, "Exhausted")
    answer(sandbox.request("DELETE"), 204)
    api.start()


def test_max_snapshots(serve):
    api = serve("--max-snapshots", 1).client()
    sandbox = api.start()
    id = sandbox.snapshot()["id"]
    assert_refused(sandbox.request("POST", "/snapshot"), 429, "Exhausted")
    answer(api.delete(f"{SNAPSHOTS}/{id}"), 204)
    sandbox.snapshot()


def test_max_connections(serve):
    server = serve("--max-connections", 1)
    first = server.client()
    second = server.client()
    answer(first.get(SANDBOXES))
    assert_refused(second.get(SANDBOXES), 429, "TooManyConnections")
    first.close()
    eventually(lambda: second.get(SANDBOXES).is_success)


def test_max_rate(serve):
    api = serve("--max-rate", 2).client()
    answer(api.get(SANDBOXES))
    responses = (api.get(SANDBOXES) for _ in range(200))
    refused = next(response for response in responses if not response.is_success)
    assert_refused(refused, 429, "RateLimited")
    assert int(refused.headers["Retry-After"]) >= 1
    eventually(lambda: api.get(SANDBOXES).is_success)


def test_max_body(serve):
    api = serve("--max-body", "1KiB").client()
    answer(api.post(SANDBOXES, content=b"{}".ljust(1024)), 201)
    assert_refused(api.post(SANDBOXES, content=b"{}".ljust(1025)), 413, "TooLarge")


def test_max_upload(serve):
    sandbox = serve("--max-upload", "1KiB").client().start()
    answer(sandbox.request("PUT", "/files/file", content=b"a" * 1024))
    assert_refused(sandbox.request("PUT", "/files/file", content=b"b" * 1025), 413, "TooLarge")
    assert sandbox.request("GET", "/files/file").content == b"a" * 1024


def test_idle_timeout_holds_unless_the_profile_has_one(serve):
    api = serve("--idle-timeout", "100ms", policy='profiles.patient.idle_timeout = "1h"').client()
    kept = api.start(profile="patient")
    assert api.start().info["limits"]["idle_timeout"] == "100ms"
    eventually(lambda: api.sandbox_ids() == [kept.id])


def test_client_timeout_drops_a_silent_client_and_a_stalled_upload(serve):
    server = serve("--client-timeout", "2s")
    # A new connection for each request is never one that the server is about to drop.
    sandbox = server.client(headers={"Connection": "close"}).start(files={"file": "old"})
    request = (
        f"PUT {sandbox.path}/files/file HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {TOKEN}\r\nContent-Length: 100\r\n\r\nnew"
    )
    with server.connect() as silent, server.connect() as stalled:
        # The default timeout is 30 seconds, so only the flag can end these reads in time.
        silent.settimeout(25)
        stalled.settimeout(25)
        stalled.sendall(request.encode())
        with stalled.makefile("rb") as reader:
            reply = reader.read()
        assert reply.startswith(b"HTTP/1.1 408")
        assert b'"Stalled"' in reply
        assert silent.recv(1) == b""
    assert sandbox.sh("cat file") == "old"
