"""Snapshots, forks, persistent workspaces, and the data folder that keeps them."""

import pytest

from rest_client import (
    SANDBOXES,
    SNAPSHOTS,
    Sandbox,
    answer,
    assert_includes,
    assert_refused,
    parse_time,
)


def test_snapshots_are_described_and_listed_oldest_first(api):
    sandbox = api.start(files={"folder/file": "text"})
    first = sandbox.snapshot()
    assert_includes(first, {"sandbox": sandbox.id, "entries": 2, "bytes": 4})
    sandbox.sh("touch more")
    second = sandbox.snapshot()
    assert parse_time(first["created"]) < parse_time(second["created"])
    for listed, taken in zip(api.snapshots(), [first, second], strict=True):
        fields = ["id", "sandbox", "created", "entries", "bytes"]
        assert_includes(listed, {name: taken[name] for name in fields})


def test_a_snapshot_restores_and_starts_sandboxes_until_it_is_deleted(api):
    sandbox = api.start(files={"file": "old"})
    id = sandbox.snapshot()["id"]
    request = {"snapshot": id}
    sandbox.sh("echo new >file; touch extra")
    answer(sandbox.request("POST", "/restore", json=request), 204)
    assert sandbox.sh("ls; cat file") == "file\nold"
    assert api.start(**request).sh("cat file") == "old"

    answer(api.delete(f"{SNAPSHOTS}/{id}"), 204)
    assert api.snapshots() == []
    assert_refused(api.delete(f"{SNAPSHOTS}/{id}"), 404, "SnapshotNotFound")
    assert_refused(api.post(SANDBOXES, json=request), 404, "SnapshotNotFound")
    assert_refused(sandbox.request("POST", "/restore", json=request), 404, "SnapshotNotFound")


def test_a_fork_has_the_policy_and_a_copy_of_the_files(api):
    parent = api.start(profile="small", files={"file": "old"}, env={"NAME": "value"})
    fork = Sandbox(api, answer(parent.request("POST", "/fork"), 201))
    assert fork.info["profile"] == "small"
    assert api.sandbox_ids() == [parent.id, fork.id]
    assert fork.sh("echo $NAME; cat file; echo new >file") == "value\nold"
    assert parent.sh("cat file") == "old"


def test_a_persistent_workspace_needs_the_flag(api):
    assert_refused(api.post(SANDBOXES, json={"persistent": True}), 403, "PolicyDenied")


def test_one_sandbox_has_the_persistent_workspace_at_a_time(serve):
    api = serve("--persistent-workspace").client()
    first = api.start(persistent=True)
    assert first.info["persistent"] is True
    first.sh("touch kept")
    assert api.start(persistent=False).sh("ls") == ""
    assert_refused(api.post(SANDBOXES, json={"persistent": True}), 409, "WorkspaceInUse")
    answer(first.request("DELETE"), 204)
    assert api.start(persistent=True).sh("ls") == "kept"


@pytest.mark.parametrize(
    ("flags", "env", "folder"),
    [
        (["--data", "named"], {}, "named"),
        ([], {}, "data/cagekit/server"),
        ([], {"XDG_DATA_HOME": None}, "home/.local/share/cagekit/server"),
    ],
)
def test_the_data_folder_survives_a_restart(serve, top, flags, env, folder):
    server = serve("--persistent-workspace", *flags, env=env)
    sandbox = server.client().start(persistent=True)
    sandbox.sh("echo kept >file")
    id = sandbox.snapshot()["id"]
    assert server.stop() == 0
    tenant = top / folder / "tenants/default"
    assert (tenant / "workspace/file").read_text() == "kept\n"
    assert (tenant / "snapshots").is_dir()

    api = serve("--persistent-workspace", *flags, env=env).client()
    assert api.sandbox_ids() == []
    assert api.start(persistent=True).sh("cat file") == "kept"
    assert api.start(snapshot=id).sh("cat file") == "kept"
