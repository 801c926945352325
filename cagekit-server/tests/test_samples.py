"""The manual's samples for the server."""

import re
import subprocess
import sys
from pathlib import Path

from serving import ALICE, BOB, TOKEN, refused


def samples(page, language):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def test_the_clients(server):
    env = {"CAGEKIT_TOKEN": TOKEN, "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    for sample, answers in (samples("server.md", "sh")[1], 2), (*samples("e2b.md", "sh"), 1):
        script = sample.replace("8700", str(server.port))
        printed = subprocess.check_output(["bash", "-ec", script], env=env, text=True)
        assert len(re.findall(r"\b42\b", printed)) == answers, printed


def test_the_files(serve):
    [policy], [tenants] = samples("server.md", "toml"), samples("server.md", "text")
    server = serve(policy=policy, tenants=tenants, env={"ALICE_TOKEN": ALICE, "METRICS_TOKEN": BOB})
    server.client(ALICE).start(profile="eval", persistent=True)
    assert server.client(BOB).metric("cagekit_sandboxes", tenant="alice") == 1
    refused(server.client(BOB).post("/api/v1/sandboxes"), 429, "Exhausted")
