"""E2B's routes for files: `/files`, and the calls of `filesystem.Filesystem`."""

import pytest

from e2b_client import assert_e2b_refused
from rest_client import answer, assert_includes, parse_time

CONTENT = bytes(range(256))


@pytest.fixture
def sandbox(e2b):
    return e2b.create()


def test_a_file_is_written_and_read(sandbox):
    query = {"path": "/workspace/folder/file", "username": "user"}
    headers = {"Content-Type": "application/octet-stream", "Content-Encoding": "identity"}
    [written] = answer(sandbox.http.post("/files", params=query, headers=headers, content=CONTENT))
    assert_includes(written, {"name": "file", "type": "file", "path": "/workspace/folder/file"})
    assert sandbox.sh("wc -c </workspace/folder/file") == "256"
    assert sandbox.http.get("/files", params=query).content == CONTENT
    assert_e2b_refused(sandbox.http.get("/files", params={"path": "missing"}), 404)


def test_a_form_writes_each_file_under_its_name(sandbox):
    form = [("file", ("/workspace/one", b"1")), ("file", ("/tmp/two", b"2"))]
    written = answer(sandbox.http.post("/files", files=form))
    assert [entry["path"] for entry in written] == ["/workspace/one", "/tmp/two"]
    answer(sandbox.http.post("/files", params={"path": "/tmp/three"}, files={"file": b"3"}))
    assert sandbox.sh("cat /workspace/one /tmp/two /tmp/three") == "123"


def test_paths_start_where_commands_do_or_at_home(sandbox):
    for path in "relative", "~/at-home", "/home/agent/by-name":
        answer(sandbox.http.post("/files", params={"path": path}, content=path))
        assert sandbox.sh(f"cat {path}") == path


def test_an_unknown_user_is_refused(sandbox):
    query = {"path": "file", "username": "no-such-user"}
    refused = sandbox.http.post("/files", params=query, content="text")
    assert refused.is_error
    assert "no-such-user" in refused.json()["message"]
    assert_e2b_refused(sandbox.http.get("/files", params={"path": "file"}), 404)
    answer(sandbox.http.post("/files", params=query | {"username": "agent"}, content="text"))
    assert sandbox.sh("cat file") == "text"


def test_stat_describes_an_entry(sandbox):
    sandbox.sh("cd /tmp; printf text >file; chmod 640 file; touch -d @86400 file; ln -s file link")
    entry = sandbox.filesystem("Stat", path="/tmp/file")["entry"]
    assert_includes(entry, {"name": "file", "path": "/tmp/file", "type": "FILE_TYPE_FILE"})
    assert_includes(entry, {"size": "4", "mode": 0o640, "permissions": "-rw-r-----"})
    assert f"{entry['owner']} {entry['group']}" == sandbox.sh("stat -c '%U %G' /tmp/file")
    assert parse_time(entry["modifiedTime"]).timestamp() == 86400
    assert sandbox.filesystem("Stat", path="/tmp/link")["entry"]["name"] == "link"
    assert sandbox.filesystem("Stat", status=404, path="/tmp/missing")["code"] == "not_found"


def test_list_dir_goes_as_deep_as_asked(sandbox):
    sandbox.sh("mkdir -p /tmp/top/a/b/c")

    def paths(**request):
        entries = sandbox.filesystem("ListDir", path="/tmp/top", **request)["entries"]
        return sorted(entry["path"] for entry in entries)

    assert paths() == paths(depth=1) == ["/tmp/top/a"]
    assert paths(depth=2) == ["/tmp/top/a", "/tmp/top/a/b"]


def test_make_dir_makes_parents_and_reports_a_folder_that_exists(sandbox):
    entry = sandbox.filesystem("MakeDir", path="/tmp/top/inner")["entry"]
    assert_includes(entry, {"path": "/tmp/top/inner", "type": "FILE_TYPE_DIRECTORY"})
    assert sandbox.sh("ls /tmp/top") == "inner"
    assert sandbox.filesystem("MakeDir", status=409, path="/tmp/top")["code"] == "already_exists"


def test_move_renames_and_remove_deletes(sandbox):
    sandbox.sh("mkdir /tmp/top; echo text >/tmp/top/old")
    moved = sandbox.filesystem("Move", source="/tmp/top/old", destination="/tmp/top/inner/new")
    assert moved["entry"]["path"] == "/tmp/top/inner/new"
    assert sandbox.sh("ls /tmp/top; cat /tmp/top/inner/new") == "inner\ntext"
    sandbox.filesystem("Remove", path="/tmp/top/inner")
    assert sandbox.sh("ls /tmp/top") == ""
