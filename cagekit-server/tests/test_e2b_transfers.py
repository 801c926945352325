"""Compressed uploads and signed URLs, through E2B's Python SDK."""

import gzip

import pytest
from e2b import Sandbox


@pytest.fixture
def sandbox(server, use_server):
    use_server(server)
    return Sandbox.create()


def test_a_compressed_upload_is_stored_plain(sandbox):
    text = "é" * 500_000
    sandbox.files.write("f", text, gzip=True)
    assert sandbox.commands.run("wc -c <f").stdout == "1000000\n"
    assert sandbox.files.read("f", gzip=True) == text


def test_a_broken_or_huge_compressed_upload_leaves_the_file_alone(serve):
    api = serve("--max-upload", "1MiB").client()
    sandbox = api.start()
    sandbox.sh("echo before >f")
    headers = {"E2b-Sandbox-Id": sandbox.id, "Content-Encoding": "gzip"}
    for body, status in (
        (b"not gzip", 400),
        (gzip.compress(b"cut short")[:-4], 400),
        (gzip.compress(bytes(2 << 20)), 413),
    ):
        assert api.post("/files?path=f", headers=headers, content=body).status_code == status
        assert sandbox.sh("cat f") == "before"


def test_signed_urls_need_no_token(server, sandbox):
    stranger = server.client(token=None)
    other = Sandbox.create()
    path = "a b/é+&.html"
    assert stranger.post(sandbox.upload_url(path), files={"file": b"text"}).status_code == 200
    assert not other.files.exists(path)

    response = stranger.get(sandbox.download_url(path, user="user", use_signature_expiration=60))
    assert response.text == "text"
    # The URL has the API's origin, so a browser must never show the file as a page.
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert response.headers["Content-Disposition"] == "attachment"


def test_a_signed_url_gives_only_what_was_signed(server, sandbox):
    stranger = server.client(token=None)
    sandbox.files.write_files([{"path": name, "data": name} for name in ("shared", "secret")])
    url = sandbox.download_url("shared")
    expired = sandbox.download_url("shared", use_signature_expiration=-10)
    for response in (
        stranger.get(url.replace("shared", "secret")),
        stranger.get(f"{url}&path=secret"),
        stranger.post(url, content="changed"),
        stranger.get(sandbox.upload_url("shared")),
        stranger.get(url.replace("/files", "/health")),
        stranger.get(expired),
        stranger.get(expired.replace("signature_expiration=", "signature_expiration=9")),
    ):
        assert response.status_code == 401, response.request.url

    other = Sandbox.create()
    other.files.write("shared", "another sandbox's")
    headers = {"E2b-Sandbox-Id": other.sandbox_id}
    assert stranger.get(url, headers=headers, auth=("unsigned-user", "")).text == "shared"
