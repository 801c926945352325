"""The server's own TLS, for each protocol."""

import ssl
import subprocess

import httpx
import pytest
from grpc_client import GrpcClient, failure_of
from serving import TIMEOUT, TOKEN, eventually, expect_json, startup_error
from websockets.sync.client import connect


def make_certificate(folder):
    """Makes a certificate for loopback that signs itself. Returns its file, and its key's."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    argv = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    argv += ["-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*argv, "-out", certificate, "-keyout", key], capture_output=True, check=True)
    return certificate, key


@pytest.fixture
def files(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


def test_rest_grpc_and_terminals_are_served_over_tls_only(serve, files, tmp_path):
    certificate, key = files
    server = serve("--tls-cert", certificate, "--tls-key", key)
    trust = ssl.create_default_context(cafile=certificate)
    sandbox = server.client(verify=trust).start(files={"f": "text"})
    assert GrpcClient(server, trusted=certificate).sh(sandbox.id, "cat f") == "text"
    url = f"wss://127.0.0.1:{server.port}{sandbox.path}/terminal?command=cat"
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with connect(url, ssl=trust, additional_headers=headers, proxy=None) as terminal:
        terminal.send(b"a")
        assert terminal.recv(TIMEOUT) == b"a"
    link = expect_json(sandbox("POST", "/ports/8000"))["url"]
    assert link.startswith(f"https://8000-{sandbox.id}.localhost:{server.port}/")

    other_certificate, _ = make_certificate(tmp_path)
    for trusted in None, other_certificate:
        assert failure_of(GrpcClient(server, trusted=trusted).List)[0] == "UNAVAILABLE"
    with pytest.raises(httpx.TransportError):
        server.client().get(f"http://127.0.0.1:{server.port}/healthz")


def test_a_handshake_that_stalls_is_dropped(serve, files):
    certificate, key = files
    server = serve("--tls-cert", certificate, "--tls-key", key, "--client-timeout", "1s")
    trust = ssl.create_default_context(cafile=certificate)
    before = server.descriptor_count()
    with (
        server.raw_connection() as silent,
        server.raw_connection() as partial,
        trust.wrap_socket(server.raw_connection(), server_hostname="127.0.0.1") as idle,
    ):
        partial.sendall(b"\x16\x03\x01\x02\x00\x01")
        assert server.client(verify=trust).ids() == []
        assert silent.recv(1) == partial.recv(1) == idle.recv(1) == b""
        eventually(lambda: server.descriptor_count() <= before)


def test_files_that_cannot_be_used_stop_the_start(files, tmp_path):
    certificate, key = files
    _, other_key = make_certificate(tmp_path)
    damaged = tmp_path / "damaged.pem"
    damaged.write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    encrypted = tmp_path / "encrypted.pem"
    encrypt = ["openssl", "pkey", "-aes128", "-passout", "pass:secret"]
    subprocess.run([*encrypt, "-in", key, "-out", encrypted], check=True)

    for given_certificate, given_key, message_part in (
        ("missing.pem", key, 'cannot read a certificate from "missing.pem"'),
        (certificate, "missing.pem", 'cannot read a private key from "missing.pem"'),
        (key, key, "it has none"),
        (certificate, certificate, "it has none"),
        (certificate, encrypted, "not encrypted"),
        (certificate, other_key, "the key that the first certificate was made for"),
        (damaged, key, "cannot be used"),
    ):
        output = startup_error(tmp_path, "--tls-cert", given_certificate, "--tls-key", given_key)
        assert message_part in output
        assert key.read_text().splitlines()[1] not in output
    assert "--tls-key" in startup_error(tmp_path, "--tls-cert", certificate)


def test_no_profile_may_mount_the_key(files, tmp_path):
    certificate, key = files
    flags = "--tls-cert", certificate, "--tls-key", key
    assert "keep private" in startup_error(tmp_path, *flags, "-m", f"{key.parent}:/mnt")
