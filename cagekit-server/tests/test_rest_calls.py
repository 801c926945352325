"""The REST routes for files, archives, code, background processes and a snapshot's content."""

import io
import os
import tarfile
from contextlib import ExitStack

from serving import assert_refused, eventually, expect_json, tar_of


def test_files_are_made_listed_described_moved_and_removed(sandbox):
    expect_json(sandbox("POST", "/make_dir", json={"path": "a/b"}), 204)
    sandbox.sh("printf text >f; chmod 640 f; ln -s b/g a/link")
    expect_json(sandbox("POST", "/rename", json={"path": "f", "new_path": "a/b/g"}), 204)

    def listed(query=""):
        entries = expect_json(sandbox("GET", f"/list{query}"))["entries"]
        return {entry["path"]: entry["kind"] for entry in entries}

    assert listed() == {"a": "directory"}
    assert listed("?path=a&recursive=true") == {"b": "directory", "b/g": "file", "link": "symlink"}
    info = expect_json(sandbox("GET", "/stat?path=a/link"))
    assert (info["kind"], info["size"], info["mode"]) == ("file", 4, "640")
    assert expect_json(sandbox("GET", "/stat?path=a/link&follow_links=false"))["kind"] == "symlink"
    assert_refused(sandbox("DELETE", "/files/a"), 409, "ENOTEMPTY")
    expect_json(sandbox("DELETE", "/files/a?recursive=true"), 204)
    for route in "/list", "/stat", "/archive":
        assert_refused(sandbox("GET", f"{route}?path=a"), 404, "ENOENT")


def test_files_are_edited_and_searched(api):
    sandbox = api.start(files={"a.txt": "one\nOne\none\n", "b.md": "one\n"})
    edit = {"path": "a.txt", "old": "one", "new": "two"}
    assert sandbox("POST", "/edit", json=edit).status_code == 400
    assert expect_json(sandbox("POST", "/edit", json=edit | {"replace_all": True})) == {
        "replacements": 2
    }
    search = {"pattern": "on.", "glob": "*.txt", "ignore_case": True}
    assert expect_json(sandbox("POST", "/search", json=search)) == {
        "matches": [{"path": "a.txt", "line": 2, "text": "One"}],
        "truncated": False,
    }
    assert expect_json(sandbox("POST", "/search", json={"pattern": "o", "max_matches": 1}))[
        "truncated"
    ]
    assert sandbox("POST", "/search", json={"pattern": "("}).status_code == 400


def test_a_folder_moves_as_a_tar_file(sandbox):
    content, long_path = os.urandom(2**20 + 1), f"{'é' * 100}/deep/f"
    upload = tar_of({"large": content, long_path: b"text"})
    expect_json(sandbox("PUT", "/archive?path=first", content=upload), 204)
    sandbox.sh("cd first; chmod 700 large; ln -s /etc/passwd link; mkdir empty")

    download = sandbox("GET", "/archive?path=first").content
    with tarfile.open(fileobj=io.BytesIO(download)) as tar:
        assert tar.extractfile("large").read() == content
        assert tar.extractfile(long_path).read() == b"text"
        assert tar.getmember("large").mode == 0o700
        assert tar.getmember("link").linkname == "/etc/passwd"
    expect_json(sandbox("PUT", "/archive?path=second", content=download), 204)
    sandbox.sh("tar -C first -cf /tmp/own.tar .")
    own = sandbox("GET", "/files//tmp/own.tar").content
    expect_json(sandbox("PUT", "/archive?path=third", content=own), 204)
    assert sandbox.sh("diff -r first second && diff -r first third") == ""


def test_hard_links_and_fifos_survive_a_tar_file(sandbox):
    sandbox.sh("mkdir from; cd from; echo text >a; ln a b; mkfifo pipe")
    download = sandbox("GET", "/archive?path=from").content
    expect_json(sandbox("PUT", "/archive?path=to", content=download), 204)
    assert sandbox.sh("cd to; test a -ef b && test -p pipe && cat b") == "text"

    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.LNKTYPE, "../from/a"
    upload = link.tobuf() + bytes(1024)
    assert_refused(sandbox("PUT", "/archive?path=to", content=upload), 400, "InvalidArgument")


def test_a_folder_may_come_after_its_content_in_a_tar_file(sandbox):
    sandbox.sh("mkdir -p a/b; echo text >a/b/f; tar -cf late.tar --no-recursion a/b/f a/b a")
    expect_json(
        sandbox("PUT", "/archive?path=c", content=sandbox("GET", "/files/late.tar").content), 204
    )
    assert sandbox.sh("cat c/a/b/f") == "text"


def test_a_tar_file_that_is_wrong_changes_nothing(api):
    sandbox = api.start(files={"a/f": "old"})
    whole = tar_of({"f": b"new", "g": b"a" * 5000})
    for upload in (
        tar_of({"f": b"new", "../outside": b""}),
        tar_of({"f": b"new", "/tmp/outside": b""}),
        tar_of({"f": b"new", "a" * 100_000: b""}),
        whole[:4000],
        whole[:1024],
        b"",
        b"not a tar file" * 100,
    ):
        assert_refused(sandbox("PUT", "/archive?path=a", content=upload), 400, "InvalidArgument")
        eventually(lambda: sandbox.sh("find . -type f; cat a/f") == "./a/f\nold")
    expect_json(sandbox("PUT", "/archive?path=a", content=whole), 204)


def test_transfers_that_stall_give_their_turns_back(serve):
    server = serve("--client-timeout", "1s")
    sandbox = server.client().start(files={"small/f": "text"})
    sandbox.sh("truncate -s 100M large")
    partial = {"headers": "Content-Length: 100000\r\n", "body": tar_of({"f": b"a" * 5000})[:1024]}
    # A tenant has eight turns, so either kind could take them all.
    with ExitStack() as stalled:
        for _ in range(8):
            download = stalled.enter_context(server.raw_connection(f"GET {sandbox.path}/archive"))
            assert b" 200 " in download.recv(20)
        uploads = [
            stalled.enter_context(server.raw_connection(f"PUT {sandbox.path}/archive", **partial))
            for _ in range(8)
        ]
        assert all(b" 408 " in upload.recv(20) for upload in uploads)
        sandbox.api = server.client()
        assert b"text" in sandbox("GET", "/archive?path=small").content
    eventually(lambda: sandbox.sh("ls -A") == "large\nsmall")


def test_cells_keep_their_variables_in_each_context(sandbox):
    def run(code, **options):
        return expect_json(sandbox("POST", "/code", json={"code": code, **options}))

    run("a = 6", context="own")
    result = run("print('out'); a * 7", context="own")
    assert (result["stdout"], result["value"], result["error"]) == ("out\n", "42", None)
    assert run("a")["error"]["name"] == "NameError"
    page = "class Page:\n  def _repr_html_(self): return '<p>'\nPage()"
    assert run(page)["results"][0]["text/html"] == "<p>"
    assert run("while True: pass", timeout="100ms")["timed_out"]
    assert run("print('a' * 9000)", max_output="1KiB")["truncated"]
    assert run("echo $((6 * 7))", language="bash")["stdout"] == "42\n"
    expect_json(sandbox("DELETE", "/contexts/own"), 204)
    assert run("a", context="own")["error"]["name"] == "NameError"


def test_a_package_is_installed(api):
    files = {"own/package.json": '{"name": "own", "version": "1.0.0"}', "own/index.js": ""}
    sandbox = api.start(files=files, env={"npm_config_offline": "true"})
    request = {"manager": "npm", "packages": ["./own"]}
    assert expect_json(sandbox("POST", "/install", json=request))["success"]
    assert sandbox.sh("ls node_modules") == "own"
    response = sandbox("POST", "/install", json={"packages": ["--upgrade"]})
    assert_refused(response, 400, "InvalidArgument", "not a package")


def test_a_background_process_is_read_listed_and_killed(sandbox):
    started = expect_json(
        sandbox("POST", "/processes", json={"command": "echo up; sleep 2000"}), 201
    )
    assert (started["id"], started["exit_code"]) == (1, None)
    assert (
        expect_json(sandbox("POST", "/processes/1/read", json={"wait": "100s"}))["text"] == "up\n"
    )
    assert expect_json(sandbox("POST", "/processes/1/read"))["text"] == ""
    assert expect_json(sandbox("GET", "/processes")) == {"processes": [started]}
    assert expect_json(sandbox("DELETE", "/processes/1"))["exit_code"] == 137
    for unknown in "2", "a":
        assert_refused(sandbox("DELETE", f"/processes/{unknown}"), 400, "InvalidArgument")


def test_a_sandbox_closes_after_the_latest_delay(api, sandbox):
    assert sandbox.info["closes"] is None
    expect_json(sandbox("POST", "/close_after", json={"delay": "1h"}), 204)
    assert expect_json(sandbox("GET"))["closes"] > sandbox.info["created"]
    assert sandbox("POST", "/close_after", json={"delay": "9000h"}).status_code == 400
    expect_json(sandbox("POST", "/close_after", json={"delay": "1ms"}), 204)
    eventually(lambda: api.ids() == [])


def test_a_snapshot_is_described_exported_and_verified(serve, tmp_path):
    api = serve("--data", tmp_path / "data").client()
    taken = expect_json(api.start(files={"f": "text"})("POST", "/snapshot"), 201)
    path = f"/api/v1/snapshots/{taken['id']}"
    assert expect_json(api.get(path)) == taken
    with tarfile.open(fileobj=io.BytesIO(api.get(f"{path}/archive").content)) as tar:
        assert tar.extractfile("f").read() == b"text"
    expect_json(api.post(f"{path}/verify"), 204)

    for blob in tmp_path.glob("data/tenants/default/snapshots/blobs/**/*"):
        if blob.is_file():
            blob.unlink()
    response = api.post(f"{path}/verify")
    assert str(tmp_path) not in assert_refused(response, 409, "SnapshotDamaged")
