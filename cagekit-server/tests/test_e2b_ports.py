"""`get_host`, through E2B's Python SDK. Requests go to loopback, with that name as their host."""

import e2b
from e2b import Sandbox
from serving import eventually


def start_web_server(**options):
    sandbox = Sandbox.create(**options)
    sandbox.files.write("index.html", sandbox.sandbox_id)
    sandbox.commands.run("python3 -m http.server --bind 127.0.0.1 8000", background=True)
    sandbox.commands.run("until curl -s 127.0.0.1:8000; do sleep 0.05; done")
    return sandbox


def test_the_name_alone_reaches_one_sandbox_and_wakes_it(server, use_server):
    use_server(server)
    sandbox = start_web_server(lifecycle={"on_timeout": "pause", "auto_resume": True})
    stranger = server.client(token=None)
    host = sandbox.get_host(8000)
    assert host.endswith(f".localhost:{server.port}")
    assert stranger.get("/", headers={"Host": host}).text == sandbox.sandbox_id
    assert stranger.get("/v2/sandboxes", headers={"Host": host}).status_code == 404
    assert stranger.get("/", headers={"Host": sandbox.get_host(8001)}).status_code == 502

    without_token = f"8000-{sandbox.sandbox_id}.localhost"
    of_another = host.replace(sandbox.sandbox_id, Sandbox.create().sandbox_id)
    for wrong_host in without_token, of_another:
        assert stranger.get("/", headers={"Host": wrong_host}).status_code == 401

    sandbox.set_timeout(0)
    eventually(lambda: sandbox.get_info().state == e2b.SandboxState.PAUSED)
    assert stranger.get("/", headers={"Host": host}).text == sandbox.sandbox_id


def test_without_public_traffic_a_port_needs_the_traffic_token(serve, use_server):
    server = serve("--port-origin", "https://sandboxes.localhost")
    use_server(server)
    sandbox = start_web_server(network={"allow_public_traffic": False})
    [fork] = sandbox.fork()
    for each in sandbox, fork:
        assert each.get_host(8000) == f"8000-{each.sandbox_id}.sandboxes.localhost"

    stranger = server.client(token=None)
    headers = {"Host": sandbox.get_host(8000)}
    assert stranger.get("/", headers=headers).status_code == 401
    headers["E2b-Traffic-Access-Token"] = fork.traffic_access_token
    assert stranger.get("/", headers=headers).status_code == 401
    headers["E2b-Traffic-Access-Token"] = sandbox.traffic_access_token
    assert stranger.get("/", headers=headers).text == sandbox.sandbox_id
