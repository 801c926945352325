"""How a diff reports that it is incomplete, and how a store reports a damaged snapshot."""

from pathlib import Path

import cagekit
import pytest


def test_a_diff_names_what_its_patch_omits(sb):
    snapshot = sb.snapshot()
    sb.run("touch new; mkdir empty", check=True)
    diff = sb.diff(snapshot)
    assert (diff.added, diff.complete, diff.omitted) == (["empty", "new"], False, ["empty"])


def test_a_damaged_snapshot_is_listed_and_deleted(sb):
    broken, kept = sb.snapshot(), sb.snapshot()
    Path(broken.store, "snapshots", broken.id).write_bytes(b"")
    store = cagekit.SnapshotStore()
    [damaged] = [snapshot for snapshot in store.list() if snapshot.damaged]
    assert damaged.id == broken.id
    with pytest.raises(cagekit.SnapshotFailed, match="damaged"):
        sb.restore(damaged)
    store.delete(damaged)
    assert store.list() == [kept]


def test_the_scope_all_keeps_the_home_folder(sb):
    sb.run("echo kept > ~/note", check=True)
    snapshot = sb.snapshot(scope="all")
    assert (snapshot.scope, sb.snapshot().scope) == ("all", "workspace")
    with sb.fork(scope="all") as fork, cagekit.Sandbox(snapshot=snapshot) as later:
        assert [copy.run("cat ~/note").stdout for copy in (fork, later)] == ["kept\n"] * 2
    with pytest.raises(cagekit.InvalidArgument, match="`workspace` or `all`"):
        sb.snapshot(scope="home")


def test_a_copy_on_write_sandbox_is_charged_only_for_its_changes(sb):
    sb.run("head -c 4000000 /dev/urandom > large", check=True)
    snapshot = sb.snapshot()
    with cagekit.Sandbox(snapshot=snapshot, copy_on_write=True) as shared:
        assert shared.run("cksum large").stdout == sb.run("cksum large").stdout
        assert shared.usage().disk_bytes < 1_000_000 < sb.usage().disk_bytes
    cagekit.SnapshotStore().delete(snapshot)
