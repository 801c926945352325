"""Starts the Compose file as the manual says, and follows a call to PostgreSQL and Prometheus.

scripts/steps/deploy.sh runs this in a copy of the checkout, in the network namespace of a Docker
daemon of its own.
"""

import http.client
import json
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

from support import Client, check_tenants, follow_manual, run, wait_for

FOLDER = Path("deploy/compose")
SERVICES = ["cagekit", "postgres", "prometheus"]
TOOL_CALLS = 'cagekit_requests_total{tenant="app",route=~".*/tools/execute",status="200"}'


def compose(*arguments, **options):
    return run("docker", "compose", *arguments, cwd=FOLDER, **options)


def secret(name):
    lines = (FOLDER / "secrets/server.env").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines)[name]


def client(token_name):
    return Client(
        lambda: http.client.HTTPConnection("127.0.0.1", 8700, timeout=60), secret(token_name)
    )


def as_servers_role(statement):
    """Runs SQL with the server's own URL, and returns the output or the error."""
    psql = ["sh", "-c", 'psql -XAt "$1" -c "$2" 2>&1 || true', "sh"]
    return compose("exec", "-T", "postgres", *psql, secret("CAGEKIT_AUDIT_POSTGRES"), statement)


def prometheus_values(query):
    url = "http://127.0.0.1:9090/api/v1/query?" + urllib.parse.urlencode({"query": query})
    with urllib.request.urlopen(url, timeout=10) as response:
        return [float(series["value"][1]) for series in json.load(response)["data"]["result"]]


def check_secrets():
    run(FOLDER / "make-secrets")
    assert (FOLDER / "secrets").stat().st_mode & 0o077 == 0
    assert run("git", "-c", "safe.directory=*", "status", "--porcelain") == ""

    again = subprocess.run([FOLDER / "make-secrets"], capture_output=True, text=True)
    assert again.returncode == 1
    assert "exists" in again.stderr


def check_privileges():
    services = json.loads(compose("config", "--format", "json"))["services"].values()
    addresses = {port.get("host_ip") for service in services for port in service.get("ports", [])}
    assert addresses == {"127.0.0.1"}

    for service in SERVICES:
        status = compose("exec", "-T", service, "cat", "/proc/1/status")
        assert "Uid:\t0\t" not in status, status
        assert "CapBnd:\t0000000000000000" in status, status
        assert "NoNewPrivs:\t1" in status, status
    assert as_servers_role("SHOW is_superuser") == "off"


def check_call(app):
    """Runs a call, finds it in the database and in Prometheus, and returns its sandbox."""
    sandbox = app.start(persistent=True)
    assert "answer-42" in app.shell(sandbox, "echo answer-$((6 * 7)) | tee kept")

    records = as_servers_role(f"SELECT line FROM cagekit_audit WHERE sandbox = '{sandbox['id']}'")
    assert "echo answer-$((6 * 7))" in records, records
    wait_for("Prometheus counts the call", lambda: prometheus_values(TOOL_CALLS) == [1])
    return sandbox


def check_sandbox(app, sandbox):
    """Checks that a sandbox can do its work, and cannot read the files of the server's user."""
    assert "built-42" in app.shell(sandbox, "cp /bin/echo $TMPDIR && $TMPDIR/echo built-$((6 * 7))")
    for path in "/proc/1/environ", "/etc/cagekit/tenants.toml":
        compose("exec", "-T", "cagekit", "cat", path)
        assert "Permission denied" in app.shell(sandbox, f"cat {path}")


def check_board(app, prometheus):
    """Runs the board's queries in Grafana's container, while the server is in use."""
    # A rate is above zero only if its counter has risen since Prometheus first saw it.
    check_tenants(app, prometheus)
    app.shell(app.start(), "true")
    script = Path(__file__).with_name("check_board.py").read_text()
    print(compose("run", "--rm", "-T", "grafana", "-", input=script))


def check_append_only(app, sandbox):
    delete = "DELETE FROM cagekit_audit WHERE false"
    assert as_servers_role(delete) == "DELETE 0"
    follow_manual("OWNER TO", cwd=FOLDER)
    assert "permission denied" in as_servers_role(delete)
    assert "answer-42" in app.shell(sandbox, "cat kept")


def check_restart(app, old_sandbox):
    """Replaces every container, and checks that the files, the log and the metrics are kept."""
    compose("stop")
    assert compose("ps", "--all", "--format", "{{.ExitCode}}").split() == ["0"] * len(SERVICES)
    compose("down")
    compose("up", "--wait", "--no-build", *SERVICES)

    assert "answer-42" in app.shell(app.start(persistent=True), "cat kept")
    assert max(prometheus_values(f"max_over_time({TOOL_CALLS}[1h])")) > 1
    log = as_servers_role("SELECT line FROM cagekit_audit ORDER BY seq")
    assert old_sandbox["id"] in log
    verify = "cat >/tmp/log.jsonl && cagekit audit verify --key-env AUDIT_KEY /tmp/log.jsonl"
    compose("exec", "-T", "cagekit", "sh", "-c", verify, input=log + "\n")


def main():
    check_secrets()
    try:
        # This waits for each service's health check.
        compose("up", "--wait", *SERVICES)
        check_privileges()

        app, prometheus = client("APP_TOKEN"), client("METRICS_TOKEN")
        check_tenants(app, prometheus)
        sandbox = check_call(app)
        print("a call has reached PostgreSQL and Prometheus")
        assert '"backend":"landlock"' in follow_manual("curl", cwd=FOLDER)
        check_sandbox(app, sandbox)
        check_board(app, prometheus)
        check_append_only(app, sandbox)
        check_restart(app, sandbox)
        print("the data has outlived the containers")
    except BaseException:
        print(compose("logs", "--tail", "20"))
        raise
    finally:
        compose("down", "--volumes")


main()
