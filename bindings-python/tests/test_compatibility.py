"""Subclasses, types and pickles that programs written for the first release rely on."""

import pickle
import typing
from collections.abc import Sequence
from os import PathLike

import cagekit
import pytest
from support import resolve

# The first release's pickle of `SnapshotStore("store")`.
RELEASED_STORE_PICKLE = (
    b"ccopy_reg\n_reconstructor\np0\n(ccagekit._snapshots\nSnapshotStore\np1\nc__builtin__\n"
    b"object\np2\nNtp3\nRp4\n(dp5\nV_folder\np6\nVstore\np7\nsV_remote\np8\ng0\n"
    b"(ccagekit._remote\nRemote\np9\ng2\nNtp10\nRp11\n(dp12\nVhandle\np13\nNsVoptions\np14\n"
    b"(dp15\nsbsb."
)


def forwarding_to(inner):
    """Wraps an object in a subclass that holds no state, and looks every attribute up in it."""

    class Forwarding(type(inner)):
        def __init__(self):
            pass

        def __getattr__(self, name):
            return getattr(inner, name)

    return Forwarding()


def test_a_forwarding_subclass_closes_its_sandbox(sb):
    forwarding_to(sb).close()
    assert sb.is_closed


def test_a_forwarding_subclass_closes_its_pool():
    with cagekit.Pool(1) as pool:
        forwarding_to(pool).close()
        with pytest.raises(cagekit.SandboxClosed):
            pool.acquire()


async def test_closing_before_the_start_does_nothing():
    sandbox = cagekit.AsyncSandbox()
    await sandbox.close()
    async with sandbox:
        assert not sandbox.is_closed

    pool = cagekit.AsyncPool(1)
    await pool.close()
    async with pool, pool.acquire() as acquired:
        assert not acquired.is_closed


@pytest.mark.parametrize("record", [cagekit.Policy, cagekit.Additions])
def test_toolchains_are_text_or_a_sequence(record):
    assert typing.get_type_hints(record)["toolchains"] == str | Sequence[str | PathLike[str]] | None


@pytest.fixture(params=[cagekit.SnapshotStore, cagekit.AsyncSnapshotStore])
def store_class(request):
    return request.param


@pytest.fixture
def stored_snapshot(tmp_path, monkeypatch):
    """A snapshot in the folder `store`, which is relative to the current folder."""
    monkeypatch.chdir(tmp_path)
    with cagekit.Sandbox(snapshot_store="store") as sandbox:
        return sandbox.snapshot()


async def test_a_subclass_of_a_store_may_have_its_own_folder(store_class, stored_snapshot):
    class SetBefore(store_class):
        def __init__(self, store):
            self.folder = "exports"
            super().__init__(store)

    class SetAfter(store_class):
        def __init__(self, store):
            super().__init__(store)
            self.folder = "exports"

    class ReadOnly(store_class):
        @property
        def folder(self):
            return "exports"

    assert store_class("store").folder == "store"
    for subclass in SetBefore, SetAfter, ReadOnly:
        store = subclass("store")
        assert store.folder == "exports"
        assert await resolve(store.list()) == [stored_snapshot]


async def test_a_store_that_the_release_pickled_loads(store_class, stored_snapshot):
    pickled = RELEASED_STORE_PICKLE.replace(b"SnapshotStore", store_class.__name__.encode())
    store = pickle.loads(pickled)
    assert type(store) is store_class
    assert await resolve(store.list()) == [stored_snapshot]
