"""Snapshots outside any sandbox."""

from __future__ import annotations

from ._handle import Remote
from ._options import StrPath
from ._results import Snapshot


class SnapshotStore:
    """A folder of snapshots. The default is the one that sandboxes use by default."""

    def __init__(self, folder: StrPath | None = None) -> None:
        self._folder = folder
        self._remote = Remote(None, {})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._folder!r})"

    def list(self) -> list[Snapshot]:
        """Every snapshot, oldest first. That includes those that are `damaged`."""
        return self._remote.call(list[Snapshot], "snapshots.list", folder=self._folder)

    def get(self, id: str) -> Snapshot:
        """The snapshot with this id."""
        return self._remote.call(Snapshot, "snapshots.get", folder=self._folder, snapshot=id)

    def verify(self, snapshot: Snapshot | str) -> None:
        """Reads all of a snapshot, and fails if any of it is damaged."""
        self._remote.call(object, "snapshots.verify", folder=self._folder, snapshot=snapshot)

    def export_tar(self, snapshot: Snapshot | str, tar: StrPath) -> None:
        """Writes a snapshot as a tar file."""
        self._remote.call(
            object, "snapshots.export", folder=self._folder, snapshot=snapshot, tar=tar
        )

    def import_tar(self, tar: StrPath) -> Snapshot:
        """Makes a snapshot of a tar file."""
        return self._remote.call(Snapshot, "snapshots.import", folder=self._folder, tar=tar)

    def delete(self, snapshot: Snapshot | str) -> int:
        """Deletes a snapshot. Returns how many bytes that freed."""
        return self._remote.call(int, "snapshots.delete", folder=self._folder, snapshot=snapshot)

    def reclaim(self) -> int:
        """Removes what no snapshot needs. Returns how many bytes that freed."""
        return self._remote.call(int, "snapshots.reclaim", folder=self._folder)


class AsyncSnapshotStore:
    """A folder of snapshots. The default is the one that sandboxes use by default."""

    def __init__(self, folder: StrPath | None = None) -> None:
        self._folder = folder
        self._remote = Remote(None, {})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._folder!r})"

    async def list(self) -> list[Snapshot]:
        """Every snapshot, oldest first. That includes those that are `damaged`."""
        return await self._remote.acall(list[Snapshot], "snapshots.list", folder=self._folder)

    async def get(self, id: str) -> Snapshot:
        """The snapshot with this id."""
        return await self._remote.acall(Snapshot, "snapshots.get", folder=self._folder, snapshot=id)

    async def verify(self, snapshot: Snapshot | str) -> None:
        """Reads all of a snapshot, and fails if any of it is damaged."""
        await self._remote.acall(object, "snapshots.verify", folder=self._folder, snapshot=snapshot)

    async def export_tar(self, snapshot: Snapshot | str, tar: StrPath) -> None:
        """Writes a snapshot as a tar file."""
        await self._remote.acall(
            object, "snapshots.export", folder=self._folder, snapshot=snapshot, tar=tar
        )

    async def import_tar(self, tar: StrPath) -> Snapshot:
        """Makes a snapshot of a tar file."""
        return await self._remote.acall(Snapshot, "snapshots.import", folder=self._folder, tar=tar)

    async def delete(self, snapshot: Snapshot | str) -> int:
        """Deletes a snapshot. Returns how many bytes that freed."""
        return await self._remote.acall(
            int, "snapshots.delete", folder=self._folder, snapshot=snapshot
        )

    async def reclaim(self) -> int:
        """Removes what no snapshot needs. Returns how many bytes that freed."""
        return await self._remote.acall(int, "snapshots.reclaim", folder=self._folder)
