"""Applies the manifests as the manual says, and runs a call through the server's Service.

scripts/steps/deploy.sh runs this in a copy of the checkout, on the test cluster's node.
"""

import base64
import http.client
import json
import socket
import ssl
import subprocess

from support import Client, check_tenants, follow_manual, run, wait_for

SERVICE_NAME = "cagekit.cagekit-server.svc"


def kubectl(*arguments):
    return run("kubectl", "--namespace", "cagekit-server", *arguments)


class ServiceConnection(http.client.HTTPConnection):
    """A TLS connection to the Service by its name. The test cluster has no DNS to look that up."""

    def __init__(self):
        super().__init__(SERVICE_NAME, 8700)

    def connect(self):
        address = kubectl("get", "service/cagekit", "--output", "jsonpath={.spec.clusterIP}")
        connection = socket.create_connection((address, self.port), timeout=120)
        context = ssl.create_default_context(cafile="tls.crt")
        self.sock = context.wrap_socket(connection, server_hostname=self.host)


def client(token_name):
    token = kubectl("get", "secret/cagekit", "--output", f"jsonpath={{.data.{token_name}}}")
    return Client(ServiceConnection, base64.b64decode(token).decode())


def is_reachable():
    try:
        Client(ServiceConnection, "").request("GET", "/healthz")
    except ConnectionRefusedError:
        return False
    return True


def wait_for_server():
    kubectl("rollout", "status", "deployment/cagekit", "--timeout", "120s")
    # kube-proxy hears of a ready pod a moment later.
    wait_for("the Service leads to the server", is_reachable)


def sandbox_pods():
    return run("kubectl", "get", "pods", "--namespace", "cagekit", "--output", "name").split()


def apply():
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=test"
    files = ["-keyout", "tls.key", "-out", "tls.crt"]
    run(*request.split(), *files, "-addext", f"subjectAltName=DNS:{SERVICE_NAME}")

    # Pod Security only warns about a Deployment whose pods it would refuse.
    run("kubectl", "apply", "--warnings-as-errors", "--kustomize", "tests/deploy/cluster")
    follow_manual("create secret")


def may(verb, resource, namespace):
    account = "--as=system:serviceaccount:cagekit-server:cagekit"
    command = ["kubectl", "auth", "can-i", verb, resource, "--namespace", namespace, account]
    answer = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()
    return {"yes": True, "no": False}[answer]


def check_permissions():
    assert may("create", "pods", "cagekit")
    assert not may("create", "pods", "cagekit-server")
    assert not may("get", "secrets", "cagekit")
    assert not may("get", "secrets", "cagekit-server")


def check_call(app):
    sandbox = app.start()
    assert sandbox["backend"] == "kubernetes"
    assert len(sandbox_pods()) == 1
    assert "answer-42" in app.shell(sandbox, "echo answer-$((6 * 7)) | tee kept")
    return sandbox


def check_restart(app, sandbox):
    """Replaces the server's pod, and checks that the snapshots and the audit log are kept."""
    path = f"/api/v1/sandboxes/{sandbox['id']}/snapshot"
    snapshot = json.loads(app.request("POST", path, expected=201))["id"]
    kubectl("rollout", "restart", "deployment/cagekit")
    wait_for_server()
    assert sandbox_pods() == []

    restored = app.start(snapshot=snapshot)
    assert "answer-42" in app.shell(restored, "cat kept")
    app.close(restored)

    audit, log = (
        ["exec", "deployment/cagekit", "--", "cagekit", "audit"],
        "/var/lib/cagekit/audit.db",
    )
    assert "echo answer-$((6 * 7))" in kubectl(*audit, "export", log)
    kubectl(*audit, "verify", "--key-env", "AUDIT_KEY", log)


def main():
    apply()
    try:
        wait_for_server()
        check_permissions()
        app = client("APP_TOKEN")
        check_tenants(app, client("METRICS_TOKEN"))
        sandbox = check_call(app)
        print("a call has run in a pod, through the Service and TLS")
        check_restart(app, sandbox)
        print("the data has outlived the server's pod")
    except BaseException:
        print(kubectl("get", "events"))
        print(kubectl("logs", "deployment/cagekit", "--tail", "20"))
        raise


main()
