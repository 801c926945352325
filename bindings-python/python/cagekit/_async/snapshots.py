"""The store that keeps snapshots, which needs no sandbox."""

from __future__ import annotations

from .._handle import NativeHandle
from .._results import Snapshot
from .._types import StrPath


class AsyncSnapshotStore:
    """A folder of snapshots. With no folder, it is the store that sandboxes use by default."""

    folder: StrPath | None
    """The folder that was given, or `None` for the default store."""

    def __init__(self, folder: StrPath | None = None) -> None:
        self.folder = folder
        self._handle = NativeHandle(None)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.folder!r})"

    async def list(self) -> list[Snapshot]:
        """Lists every snapshot, oldest first, including those that are `damaged`."""
        return await self._handle.acall(list[Snapshot], "snapshots.list", folder=self.folder)

    async def get(self, id: str) -> Snapshot:
        """Returns the snapshot with this id."""
        return await self._handle.acall(Snapshot, "snapshots.get", folder=self.folder, snapshot=id)

    async def verify(self, snapshot: Snapshot | str) -> None:
        """Reads all of a snapshot, and fails if any of it is damaged."""
        await self._handle.acall(object, "snapshots.verify", folder=self.folder, snapshot=snapshot)

    async def export_tar(self, snapshot: Snapshot | str, tar: StrPath) -> None:
        """Writes a snapshot as a tar file."""
        await self._handle.acall(
            object, "snapshots.export", folder=self.folder, snapshot=snapshot, tar=tar
        )

    async def import_tar(self, tar: StrPath) -> Snapshot:
        """Makes a snapshot from a tar file."""
        return await self._handle.acall(Snapshot, "snapshots.import", folder=self.folder, tar=tar)

    async def delete(self, snapshot: Snapshot | str) -> int:
        """Deletes a snapshot. Returns how many bytes that freed."""
        return await self._handle.acall(
            int, "snapshots.delete", folder=self.folder, snapshot=snapshot
        )

    async def reclaim(self) -> int:
        """Removes the stored data that no snapshot uses. Returns how many bytes that freed."""
        return await self._handle.acall(int, "snapshots.reclaim", folder=self.folder)
