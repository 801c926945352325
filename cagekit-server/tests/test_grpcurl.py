"""grpcurl, which CAGEKIT_TEST_GRPCURL names, works with nothing but the server's reflection."""

import base64
import json
import os
import subprocess

from serving import TIMEOUT, TOKEN


def grpcurl(server, *words, request=None, token=TOKEN):
    argv = [os.environ["CAGEKIT_TEST_GRPCURL"], "-plaintext"]
    if token:
        argv += ["-H", f"authorization: Bearer {token}"]
    if request:
        argv += ["-d", json.dumps(request)]
    argv += [f"127.0.0.1:{server.port}", *words]
    return subprocess.run(
        argv, env={}, capture_output=True, text=True, timeout=TIMEOUT, check=False
    )


def test_grpcurl_finds_the_calls_and_runs_a_command(server):
    assert "cagekit.v1.Sandboxes" in grpcurl(server, "list").stdout.split()
    assert "Unauthenticated" in grpcurl(server, "list", token=None).stderr
    assert "// Starts a sandbox." in grpcurl(server, "describe", "cagekit.v1.Sandboxes").stdout
    assert "SERVING" in grpcurl(server, "grpc.health.v1.Health/Check").stdout

    sandbox_id = json.loads(grpcurl(server, "cagekit.v1.Sandboxes/Create").stdout)["id"]
    request = {
        "sandbox": sandbox_id,
        "command": {"program": {"shell": "echo hello"}, "timeout": "60s"},
    }
    events = grpcurl(server, "cagekit.v1.Sandboxes/Run", request=request).stdout
    assert base64.b64encode(b"hello\n").decode() in events
    assert (
        "NotFound" in grpcurl(server, "cagekit.v1.Sandboxes/Get", request={"sandbox": "a"}).stderr
    )
