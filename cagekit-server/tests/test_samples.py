"""The manual's samples for the server."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from serving import ALICE, BOB, TOKEN, assert_refused


def samples(page, language):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def test_the_client_samples_run(server):
    env = {"CAGEKIT_TOKEN": TOKEN, "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    for sample, expected_count in (samples("server.md", "sh")[1], 2), (*samples("e2b.md", "sh"), 1):
        script = sample.replace("8700", str(server.port))
        output = subprocess.check_output(["bash", "-ec", script], env=env, text=True)
        assert len(re.findall(r"\b42\b", output)) == expected_count, output


@pytest.mark.skipif(not os.environ.get("CAGEKIT_TEST_GRPCURL"), reason="it needs grpcurl")
def test_the_grpc_samples_run(server, tmp_path):
    shutil.copy(
        Path(__file__).parents[2] / "cagekit-proto/proto/cagekit/v1/sandboxes.proto", tmp_path
    )
    programs = [sys.executable, os.environ["CAGEKIT_TEST_GRPCURL"], "/usr/bin/bash"]
    env = {"CAGEKIT_TOKEN": TOKEN, "PATH": ":".join(str(Path(path).parent) for path in programs)}
    _, with_grpcurl, with_python = samples("remote.md", "sh")
    for sample in with_grpcurl, with_python:
        script = sample.replace("8700", str(server.port))
        output = subprocess.check_output(["bash", "-ec", script], env=env, cwd=tmp_path, text=True)
        assert re.search(r'^42$|"42"', output, re.M), output
    assert server.client().ids() == []


def test_the_sample_policy_and_tenants_files_work(serve):
    [policy], [tenants] = samples("server.md", "toml"), samples("server.md", "text")
    server = serve(policy=policy, tenants=tenants, env={"ALICE_TOKEN": ALICE, "METRICS_TOKEN": BOB})
    server.client(ALICE).start(profile="eval", persistent=True)
    assert server.client(BOB).metric("cagekit_sandboxes", tenant="alice") == 1
    assert_refused(server.client(BOB).post("/api/v1/sandboxes"), 429, "Exhausted")
