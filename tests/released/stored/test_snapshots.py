"""A snapshot store lists its snapshots, restores each one exactly, and takes new ones."""

import json
import os
from pathlib import Path

import cagekit
import pytest

import file_tree
from stored_data import copy, read_json, unpack

# The snapshots are in the order in which they were taken, under names that only the tests use.
SNAPSHOTS = read_json("snapshots/expected.json")


@pytest.fixture
def folder(tmp_path):
    return unpack("snapshots/store.tar.gz", tmp_path / "store")


@pytest.fixture
def workspace(tmp_path):
    path = tmp_path / "workspace"
    path.mkdir()
    return path


def expected_tree(name):
    return read_json(f"snapshots/{SNAPSHOTS[name]['tree']}")


def tree_inside(sandbox):
    script = Path(file_tree.__file__).read_text()
    return json.loads(sandbox.run(["python3", "-I", "-c", script], check=True).stdout)


def tree_of(snapshot, folder):
    with cagekit.Sandbox(snapshot=snapshot, snapshot_store=folder) as sandbox:
        return tree_inside(sandbox)


def ids_in(store):
    return [snapshot.id for snapshot in store.list()]


def stored_ids():
    return [snapshot["id"] for snapshot in SNAPSHOTS.values()]


def test_every_snapshot_is_listed_with_its_facts_and_verifies(folder):
    store = cagekit.SnapshotStore(folder)
    assert ids_in(store) == stored_ids()
    for listed, expected in zip(store.list(), SNAPSHOTS.values(), strict=True):
        assert store.get(expected["id"]) == listed
        assert listed.sandbox == expected["sandbox"]
        assert listed.created == pytest.approx(expected["created"], rel=0, abs=1e-5)
        assert listed.entries == expected["entries"]
        assert listed.bytes == expected["bytes"]
        store.verify(listed)


def test_the_store_is_found_in_its_default_folder():
    unpack("snapshots/store.tar.gz", Path(os.environ["XDG_DATA_HOME"], "cagekit/snapshots"))
    assert ids_in(cagekit.SnapshotStore()) == stored_ids()


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_a_sandbox_starts_with_exactly_the_snapshots_files(name, folder):
    assert tree_of(SNAPSHOTS[name]["id"], folder) == expected_tree(name)


def test_each_snapshot_restores_over_the_one_before(folder, workspace):
    (workspace / "extra.txt").write_text("No snapshot has this file.")
    with cagekit.Sandbox(workspace=workspace, snapshot_store=folder) as sandbox:
        for name, snapshot in SNAPSHOTS.items():
            sandbox.restore(snapshot["id"])
            assert file_tree.describe(workspace) == expected_tree(name), name


def test_a_restore_keeps_a_file_that_was_hidden_from_the_snapshot(folder, workspace):
    (workspace / "hidden.key").write_text("kept")
    (workspace / "extra.txt").write_text("removed")
    with cagekit.Sandbox(workspace=workspace, snapshot_store=folder) as sandbox:
        sandbox.restore(SNAPSHOTS["partly-hidden"]["id"])
    assert (workspace / "hidden.key").read_text() == "kept"
    assert not (workspace / "extra.txt").exists()


def test_a_new_snapshot_is_added_beside_the_old_ones(folder):
    first = SNAPSHOTS["first"]["id"]
    with cagekit.Sandbox(snapshot=first, snapshot_store=folder) as sandbox:
        sandbox.files.write("later.txt", "später\n")
        diff = sandbox.diff(first)
        new_tree = tree_inside(sandbox)
        new = sandbox.snapshot()

    assert (diff.added, diff.changed, diff.removed) == (["later.txt"], [], [])
    # The order is not compared, because it depends on this machine's clock.
    assert sorted(ids_in(cagekit.SnapshotStore(folder))) == sorted([*stored_ids(), new.id])
    assert tree_of(new, folder) == new_tree
    assert tree_of(first, folder) == expected_tree("first")


def test_deleting_a_snapshot_keeps_the_content_that_others_share(folder):
    store = cagekit.SnapshotStore(folder)
    store.delete(SNAPSHOTS["first"]["id"])
    store.reclaim()
    assert ids_in(store) == [id_ for id_ in stored_ids() if id_ != SNAPSHOTS["first"]["id"]]
    assert tree_of(SNAPSHOTS["second"]["id"], folder) == expected_tree("second")


def test_an_exported_snapshot_imports(tmp_path):
    folder = tmp_path / "new-store"
    imported = cagekit.SnapshotStore(folder).import_tar(copy("snapshots/exported.tar", tmp_path))
    assert tree_of(imported, folder) == expected_tree("imported")
