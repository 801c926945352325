"""The OpenAPI document, metrics, the server's log, and stopping."""

import re
import signal

import pytest

from rest_client import SANDBOXES, TIMEOUT, answer, assert_refused
from server import TOKEN, eventually

ONE = "/api/v1/sandboxes/{id}"

# A client that is generated from the document names its methods after the operations' ids.
OPERATIONS = [
    ("get", "/healthz", "health"),
    ("get", "/metrics", "metrics"),
    ("get", "/api/v1/tools", "list_tools"),
    ("post", "/api/v1/sandboxes", "create_sandbox"),
    ("get", "/api/v1/sandboxes", "list_sandboxes"),
    ("get", ONE, "get_sandbox"),
    ("delete", ONE, "delete_sandbox"),
    ("post", f"{ONE}/tools/execute", "execute_tool"),
    ("get", f"{ONE}/logs", "read_logs"),
    ("get", f"{ONE}/files/{{path}}", "read_file"),
    ("put", f"{ONE}/files/{{path}}", "write_file"),
    ("post", f"{ONE}/exec", "exec"),
    ("get", f"{ONE}/terminal", "terminal"),
    ("post", f"{ONE}/snapshot", "take_snapshot"),
    ("post", f"{ONE}/restore", "restore"),
    ("post", f"{ONE}/fork", "fork"),
    ("get", "/api/v1/snapshots", "list_snapshots"),
    ("delete", "/api/v1/snapshots/{snapshot}", "delete_snapshot"),
]


def test_the_openapi_document_has_every_route(api):
    document = answer(api.get("/openapi.json"))
    assert document["openapi"].startswith("3.1")
    for method, path, id in OPERATIONS:
        assert document["paths"][path][method]["operationId"] == id


def test_an_unknown_route_or_method_is_refused(api):
    assert_refused(api.get("/api/v1/no-such-route"), 404, "NotFound")
    refused = api.patch(SANDBOXES)
    assert_refused(refused, 405, "WrongMethod")
    assert "POST" in refused.headers["Allow"]


def metric(api, name, **labels):
    """Gives the sum of a metric's samples that have these labels."""
    response = api.get("/metrics")
    assert response.headers["Content-Type"].startswith("application/openmetrics-text")
    samples = re.findall(rf"^{name}\{{(.*)\}} (\S+)$", response.text, re.MULTILINE)
    wanted = [f'{label}="{value}"' for label, value in labels.items()]
    return sum(float(value) for found, value in samples if all(it in found for it in wanted))


def test_metrics_count_what_happened(api):
    api.start()
    api.start().request("DELETE")
    api.post(SANDBOXES, json={"no_such_key": 1})
    assert metric(api, "cagekit_sandboxes", tenant="default") == 1
    assert metric(api, "cagekit_sandboxes_started_total", tenant="default") == 2
    assert metric(api, "cagekit_connections", tenant="default") >= 1
    labels = {"tenant": "default", "method": "POST", "route": SANDBOXES}
    assert metric(api, "cagekit_requests_total", **labels, status=201) == 2
    assert metric(api, "cagekit_requests_total", **labels, status=400) == 1
    assert metric(api, "cagekit_request_seconds_count", route=SANDBOXES) == 3
    assert metric(api, "cagekit_request_seconds_bucket", route=SANDBOXES, le="+Inf") == 3
    assert metric(api, "cagekit_request_seconds_sum", route=SANDBOXES) > 0


def test_the_log_has_a_line_for_each_request_and_nothing_of_the_clients(server, sandbox):
    sandbox.sh("echo the-clients-words")
    sandbox.request("DELETE")
    assert server.stop() == 0
    lines = server.json_lines()
    [request] = [line for line in lines if line.get("route") == f"{ONE}/exec"]
    assert (request["tenant"], request["method"], request["status"]) == ("default", "POST", 200)
    assert request["seconds"] > 0
    assert len([line for line in lines if line.get("sandbox") == sandbox.id]) >= 2
    assert "the-clients-words" not in server.printed()
    assert TOKEN not in str(lines)


def is_listening(server):
    try:
        server.connect().close()
    except ConnectionError:
        return False
    return True


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_lets_a_request_finish(serve, top, number):
    gate = top / "gate"
    gate.mkdir()
    server = serve("--drain", "1h", "--mount", f"{gate}:/gate")
    script = "echo ready; until [ -e /gate/open ]; do sleep 0.02; done"
    with server.client().start().events(script) as events:
        next(events)
        server.process.send_signal(number)
        eventually(lambda: not is_listening(server))
        (gate / "open").touch()
        name, data = list(events)[-1]
    assert (name, data["exit_code"]) == ("exit", 0)
    assert server.process.wait(TIMEOUT) == 0


def test_sandboxes_are_closed_when_drain_runs_out(serve):
    server = serve("--drain", "100ms")
    # The default of 10 seconds would let this command finish.
    with server.client().start().events("echo ready; sleep 9") as events:
        next(events)
        server.process.terminate()
        name, data = list(events)[-1]
    assert (name, data["code"]) == ("error", "SandboxClosed")
    assert server.process.wait(TIMEOUT) == 0
