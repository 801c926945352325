"""Schemathesis sends what the document allows and what it does not, and checks each answer."""

import subprocess
import sys
from pathlib import Path

from serving import TOKEN, answer

SETTINGS = f"""
seed = 1
headers.Authorization = "Bearer {TOKEN}"
generation = {{ max-examples = 25, database = "none" }}
# A value of the right type can still be wrong, as `"memory": "lots"` is.
checks.positive_data_acceptance.expected-statuses = ["2xx", "400", "403", "404", "409", "429"]
# It asks for lifetimes so short that the sandbox is rightly gone by the next request.
checks.ensure_resource_availability.enabled = false
"""


def test_the_document_is_true(server, api, tmp_path):
    def check(settings, *flags):
        (tmp_path / "schemathesis.toml").write_text(SETTINGS + settings)
        program = Path(sys.executable).with_name("schemathesis")
        words = [program, "run", f"{server.url}/openapi.json", *flags]
        subprocess.run(words, env={"HOME": str(tmp_path)}, cwd=tmp_path, check=True)

    document = answer(api.get("/openapi.json"))
    assert document["openapi"].startswith("3.1")

    # It cannot guess what exists.
    sandbox = api.start(call_timeout="1s", files={"f": "text"})
    snapshot = answer(sandbox("POST", "/snapshot"), 201)["id"]
    known = f"id = '{sandbox.id}', path = 'f', mode = '644', snapshot = '{snapshot}'"
    known = f"parameters = {{ {known}, 'body.snapshot' = '{snapshot}' }}"
    for methods in "--exclude-method", "--include-method":
        check(known, "--phases", "coverage,fuzzing", methods, "DELETE")
    check("")

    # It must have got past the refusals, but for the terminal, which takes a WebSocket.
    server.stop()
    succeeded = {
        (it["method"].lower(), it["route"].replace("*", ""))
        for it in server.logged()
        if 200 <= it.get("status", 0) < 300
    }
    paths = document["paths"]
    documented = {(method, path) for path, methods in paths.items() for method in methods}
    assert documented - succeeded == {("get", "/api/v1/sandboxes/{id}/terminal")}
