"""Snapshots, forks and the store that keeps snapshots."""

import os
import tarfile
from pathlib import Path

import cagekit
import pytest


@pytest.fixture
def store_class(is_async):
    return cagekit.AsyncSnapshotStore if is_async else cagekit.SnapshotStore


async def test_a_snapshot_is_compared_and_restored(start, done, shell, tmp_path):
    sb = await start(files={"kept": "1\n", "gone": "x\n"}, snapshot_store=tmp_path / "store")
    snapshot = await done(sb.snapshot())
    assert isinstance(snapshot, cagekit.Snapshot)
    assert (snapshot.sandbox, snapshot.entries, snapshot.bytes) == (sb.id, 2, 4)
    assert Path(snapshot.store) == tmp_path / "store"
    # Any date from 2020 to 2500 shows that the unit is seconds.
    assert 1.5e9 < snapshot.created < 1.7e10

    await shell(sb, "echo 2 > kept; rm gone; echo y > new")
    diff = await done(sb.diff(snapshot))
    assert isinstance(diff, cagekit.Diff)
    assert (diff.added, diff.changed, diff.removed) == (["new"], ["kept"], ["gone"])
    assert "-1\n+2\n" in diff.patch
    assert diff.truncated is False

    await done(sb.restore(snapshot))
    assert await shell(sb, "ls; cat kept") == "gone\nkept\n1\n"
    await shell(sb, "rm kept")
    assert (await done(sb.diff(snapshot=snapshot.id))).removed == ["kept"]
    await done(sb.restore(snapshot=snapshot.id))
    assert await shell(sb, "cat kept") == "1\n"


async def test_a_sandbox_starts_from_a_snapshot_in_the_default_store(
    start, done, shell, store_class
):
    snapshot = await done((await start(files={"note": "saved"})).snapshot())
    assert Path(snapshot.store) == Path(os.environ["XDG_DATA_HOME"], "cagekit/snapshots")
    assert await done(store_class().get(snapshot.id)) == snapshot
    assert await shell(await start(snapshot=snapshot), "cat note") == "saved"
    assert await shell(await start(snapshot=snapshot.id), "cat note") == "saved"


async def test_a_fork_has_the_options_and_a_copy_of_the_files(start, done, shell):
    sb = await start(env={"WORD": "same"})
    await shell(sb, "echo first > note")
    fork = await done(sb.fork())
    assert isinstance(fork, type(sb))
    assert fork.id != sb.id
    assert await shell(fork, "echo $WORD; cat note; echo second > note") == "same\nfirst\n"
    assert await shell(sb, "cat note") == "first\n"
    await done(fork.close())


async def test_an_async_with_block_closes_a_fork():
    async with cagekit.AsyncSandbox() as sb:
        async with sb.fork() as fork:
            assert not fork.is_closed
        assert (fork.is_closed, sb.is_closed) == (True, False)


async def test_a_snapshot_moves_between_stores(start, done, shell, store_class, tmp_path):
    sb = await start(files={"note": "saved"}, snapshot_store=tmp_path / "first")
    snapshot = await done(sb.snapshot())
    first, second = store_class(tmp_path / "first"), store_class(folder=str(tmp_path / "second"))
    assert await done(first.list()) == [snapshot]
    assert await done(first.get(id=snapshot.id)) == snapshot

    await done(first.export_tar(snapshot, tmp_path / "a.tar"))
    await done(first.export_tar(snapshot=snapshot.id, tar=str(tmp_path / "b.tar")))
    assert tarfile.is_tarfile(tmp_path / "a.tar")
    for moved in (
        await done(second.import_tar(tmp_path / "a.tar")),
        await done(second.import_tar(tar=tmp_path / "b.tar")),
    ):
        assert Path(moved.store) == tmp_path / "second"
        assert await shell(await start(snapshot=moved), "cat note") == "saved"


async def test_a_deleted_snapshot_is_gone(start, done, shell, store_class, tmp_path):
    sb = await start(files={"note": "first"}, snapshot_store=tmp_path / "store")
    first = await done(sb.snapshot())
    await shell(sb, "echo second > note")
    second = await done(sb.snapshot())
    store = store_class(tmp_path / "store")

    await done(store.verify(first))
    freed = await done(store.delete(first))
    with pytest.raises(cagekit.SnapshotFailed):
        await done(store.verify(first))
    with pytest.raises(cagekit.SnapshotFailed):
        await done(sb.restore(first))

    await done(store.verify(snapshot=second.id))
    freed += await done(store.delete(snapshot=second.id))
    freed += await done(store.reclaim())
    assert freed > 0
    assert await done(store.list()) == []
