"""Checks the server against its OpenAPI document, with valid and invalid Schemathesis requests."""

import subprocess
import sys
from pathlib import Path

import schemathesis
from serving import TOKEN, expect_json, tar_of

SETTINGS = f"""
seed = 1
headers.Authorization = "Bearer {TOKEN}"
generation = {{ max-examples = 25, database = "none" }}
# A value of the right type can still be wrong, as `"memory": "lots"` is.
checks.positive_data_acceptance.expected-statuses = ["2xx", "400", "403", "404", "409", "429"]
# Schemathesis asks for lifetimes so short that the sandbox is rightly gone by the next request.
checks.ensure_resource_availability.enabled = false
"""
# The package managers would otherwise spend their time on an index that they cannot reach.
POLICY = "env = { PIP_NO_INDEX = '1', npm_config_offline = 'true' }"


def check_routes_that_need_each_other(schema, api):
    """Makes the requests that random data does not get right, and checks their responses."""
    sandbox = api.start()
    for method, route, options in (
        ("PUT", "/archive", {"content": tar_of({"f": b"old"})}),
        ("POST", "/edit", {"json": {"path": "f", "old": "old", "new": "new"}}),
        ("POST", "/search", {"json": {"pattern": "new"}}),
        ("POST", "/rename", {"json": {"path": "f", "new_path": "g"}}),
        ("DELETE", "/files/{path}", {}),
        ("POST", "/code", {"json": {"code": "1 / 0", "context": "a"}}),
        ("DELETE", "/contexts/{context}", {}),
        ("POST", "/install", {"json": {"packages": ["./missing"]}}),
        ("POST", "/processes", {"json": {"command": "sleep 2000"}}),
        ("POST", "/processes/{process}/read", {}),
        ("DELETE", "/processes/{process}", {}),
        ("POST", "/close_after", {"json": {"delay": "1h"}}),
    ):
        response = sandbox(method, route.format(path="g", context="a", process=1), **options)
        assert response.is_success, response.text
        schema[f"/api/v1/sandboxes/{{id}}{route}"][method].validate_response(response)


def test_the_server_behaves_as_its_document_says(serve, tmp_path):
    server = serve(policy=POLICY)
    api = server.client()

    def check(settings, *flags):
        (tmp_path / "schemathesis.toml").write_text(SETTINGS + settings)
        program = Path(sys.executable).with_name("schemathesis")
        argv = [program, "run", f"{server.url}/openapi.json", *flags]
        subprocess.run(argv, env={"HOME": str(tmp_path)}, cwd=tmp_path, check=True)

    document = expect_json(api.get("/openapi.json"))
    assert document["openapi"].startswith("3.1")

    # Schemathesis cannot guess the ids and paths that exist, so give it some.
    sandbox = api.start(call_timeout="1s", files={"f": "text"})
    snapshot = expect_json(sandbox("POST", "/snapshot"), 201)["id"]
    known_values = f"id = '{sandbox.id}', path = 'f', mode = '644', snapshot = '{snapshot}'"
    known_values = f"parameters = {{ {known_values}, 'body.snapshot' = '{snapshot}' }}"
    # The routes that would pause or close that sandbox come last.
    ending_routes = "^DELETE |/(pause|close_after)$"
    for name_filter in "--exclude-name-regex", "--include-name-regex":
        check(known_values, "--phases", "coverage,fuzzing", name_filter, ending_routes)
    check("")
    check_routes_that_need_each_other(schemathesis.openapi.from_dict(document), api)

    # Every route must have succeeded at least once, except the terminal, which needs a WebSocket.
    server.stop()
    succeeded = {
        (entry["method"].lower(), entry["route"].replace("*", ""))
        for entry in server.log_entries()
        if 200 <= entry.get("status", 0) < 300
    }
    paths = document["paths"]
    documented = {(method, path) for path, methods in paths.items() for method in methods}
    assert documented - succeeded == {("get", "/api/v1/sandboxes/{id}/terminal")}
