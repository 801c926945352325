"""The store that keeps snapshots, which needs no sandbox."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._handle import NativeHandle
from .._native import RawHandle
from .._results import Snapshot
from .._types import StrPath

if TYPE_CHECKING:
    from typing_extensions import Self


class AsyncSnapshotStore:
    """A folder of snapshots. With no folder, it is the store that sandboxes use by default."""

    folder: StrPath | None
    """The folder or the URL that was given, or `None` by default. Setting it has no effect."""

    _native_handle = NativeHandle(None)
    """Only a store on a server has a native object. The calls of a local store name its folder."""

    def __init__(self, folder: StrPath | None = None) -> None:
        self._folder = folder
        # A subclass may use the name `folder` for something else, so no method reads it. Unlike
        # `hasattr`, `dir` does not run a subclass's property.
        if "folder" not in dir(self):
            self.folder = folder

    @classmethod
    async def connect(
        cls, url: str, *, token: str | None = None, ca_file: StrPath | None = None
    ) -> Self:
        """Returns the token's snapshots on a server. That store cannot import or reclaim."""
        raw_handle = await NativeHandle(None).acall(
            RawHandle, "snapshots.connect", url=url, token=token, ca_file=ca_file
        )
        store = cls(url)
        store._native_handle = NativeHandle(raw_handle)
        return store

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._folder!r})"

    async def list(self) -> list[Snapshot]:
        """Lists every snapshot, oldest first, including those that are `damaged`."""
        return await self._native_handle.acall(
            list[Snapshot], "snapshots.list", folder=self._folder
        )

    async def get(self, id: str) -> Snapshot:
        """Returns the snapshot with this id."""
        return await self._native_handle.acall(
            Snapshot, "snapshots.get", folder=self._folder, snapshot=id
        )

    async def verify(self, snapshot: Snapshot | str) -> None:
        """Reads all of a snapshot, and fails if any of it is damaged."""
        await self._native_handle.acall(
            object, "snapshots.verify", folder=self._folder, snapshot=snapshot
        )

    async def export_tar(self, snapshot: Snapshot | str, tar: StrPath) -> None:
        """Writes a snapshot as a tar file."""
        await self._native_handle.acall(
            object, "snapshots.export", folder=self._folder, snapshot=snapshot, tar=tar
        )

    async def import_tar(self, tar: StrPath) -> Snapshot:
        """Makes a snapshot from a tar file."""
        return await self._native_handle.acall(
            Snapshot, "snapshots.import", folder=self._folder, tar=tar
        )

    async def delete(self, snapshot: Snapshot | str) -> int:
        """Deletes a snapshot. Returns how many bytes that freed."""
        return await self._native_handle.acall(
            int, "snapshots.delete", folder=self._folder, snapshot=snapshot
        )

    async def reclaim(self) -> int:
        """Removes the stored data that no snapshot uses. Returns how many bytes that freed."""
        return await self._native_handle.acall(int, "snapshots.reclaim", folder=self._folder)
