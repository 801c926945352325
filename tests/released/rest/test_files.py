"""Reading and writing a sandbox's files."""

from rest_client import answer, assert_refused

CONTENT = bytes(range(256)) * 4096


def test_a_file_is_written_with_its_folders_and_read_back(sandbox):
    written = answer(sandbox.request("PUT", "/files/new/a%20b", content=CONTENT))
    assert written["bytes"] == len(CONTENT)
    assert sandbox.sh("wc -c <'/workspace/new/a b'") == str(len(CONTENT))
    response = sandbox.request("GET", "/files/new/a%20b")
    assert response.content == CONTENT
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert response.headers["Content-Disposition"].startswith("attachment")
    assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_an_upload_can_be_streamed(sandbox):
    answer(sandbox.request("PUT", "/files/file", content=iter([b"one ", b"two"])))
    assert sandbox.sh("cat file") == "one two"


def test_a_second_slash_makes_a_path_absolute(sandbox):
    answer(sandbox.request("PUT", "/files//tmp/file", content="text"))
    assert sandbox.sh("cat /tmp/file") == "text"
    assert sandbox.request("GET", "/files//tmp/file").text == "text"
    assert_refused(sandbox.request("GET", "/files/tmp/file"), 404, "ENOENT")


def test_mode_sets_the_permissions(sandbox):
    answer(sandbox.request("PUT", "/files/one", params={"mode": "755"}))
    answer(sandbox.request("PUT", "/files/two", params={"mode": "0600"}))
    assert sandbox.sh("stat -c %a one two") == "755\n600"
    refused = sandbox.request("PUT", "/files/one", params={"mode": "999"})
    assert_refused(refused, 400, "InvalidArgument")


def test_a_failure_has_the_systems_code(sandbox):
    sandbox.sh("mkdir folder; touch closed; chmod 0 closed")
    assert_refused(sandbox.request("GET", "/files/missing"), 404, "ENOENT")
    assert_refused(sandbox.request("GET", "/files/folder"), 400, "EISDIR")
    assert_refused(sandbox.request("GET", "/files/closed"), 403, "EACCES")
