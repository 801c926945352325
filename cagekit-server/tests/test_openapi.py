"""Checks the server against its OpenAPI document, with valid and invalid Schemathesis requests."""

import subprocess
import sys
from pathlib import Path

from serving import TOKEN, expect_json

SETTINGS = f"""
seed = 1
headers.Authorization = "Bearer {TOKEN}"
generation = {{ max-examples = 25, database = "none" }}
# A value of the right type can still be wrong, as `"memory": "lots"` is.
checks.positive_data_acceptance.expected-statuses = ["2xx", "400", "403", "404", "409", "429"]
# Schemathesis asks for lifetimes so short that the sandbox is rightly gone by the next request.
checks.ensure_resource_availability.enabled = false
"""


def test_the_server_behaves_as_its_document_says(server, api, tmp_path):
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
    for method_filter in "--exclude-method", "--include-method":
        check(known_values, "--phases", "coverage,fuzzing", method_filter, "DELETE")
    check("")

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
