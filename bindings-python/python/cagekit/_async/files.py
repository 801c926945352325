"""The methods of `sandbox.files`."""

from __future__ import annotations

import warnings

from .._handle import NativeHandle
from .._results import Bounded, FileInfo, Match
from .._types import Content, StrPath


class AsyncFiles:
    """A sandbox's files, as the user inside sees them. Relative paths start at the workspace."""

    def __init__(self, handle: NativeHandle) -> None:
        self._native_handle = handle

    def __repr__(self) -> str:
        return f"<{type(self).__name__} in {self._native_handle.query(str, 'workdir')}>"

    async def read(self, path: StrPath, *, offset: int = 0, length: int | None = None) -> bytes:
        """Reads a file, or a part of one, of up to 256 MiB."""
        return await self._native_handle.acall(
            bytes, "files.read", path=path, offset=offset, length=length
        )

    async def read_text(self, path: StrPath, *, encoding: str | None = None) -> str:
        """Reads a text file of up to 256 MiB.

        The file is read as UTF-8, unless it has a byte-order mark, or `encoding` names another
        encoding by its WHATWG label, such as `shift_jis`.
        """
        return await self._native_handle.acall(str, "files.read_text", path=path, encoding=encoding)

    async def write(
        self, path: StrPath, content: Content, *, append: bool = False, mode: int | None = None
    ) -> None:
        """Writes a file, making its parent folders. If that fails, the old content stays."""
        await self._native_handle.acall(
            object, "files.write", path=path, content=content, append=append, mode=mode
        )

    async def list(self, path: StrPath = ".", *, recursive: bool = False) -> Bounded[FileInfo]:
        """Lists up to 100,000 entries of a folder, and follows no symlink below it."""
        return await self._native_handle.acall(
            Bounded[FileInfo], "files.list", path=path, recursive=recursive
        )

    async def stat(self, path: StrPath, *, follow_links: bool = True) -> FileInfo:
        """Describes a file."""
        return await self._native_handle.acall(
            FileInfo, "files.stat", path=path, follow_links=follow_links
        )

    async def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        """Removes a file, a symlink or an empty folder. With `recursive`, it removes any folder."""
        await self._native_handle.acall(object, "files.remove", path=path, recursive=recursive)

    async def rename(self, path: StrPath, new_path: StrPath) -> None:
        """Gives a file, a symlink or a folder another path, making its parent folders.

        A file or an empty folder at `new_path` is replaced. A move between two mounts, such as
        `/tmp` and the workspace, fails with `EXDEV`.
        """
        await self._native_handle.acall(object, "files.rename", path=path, new_path=new_path)

    async def make_dir(self, path: StrPath) -> None:
        """Makes a folder, and any missing folders above it. A folder that exists is fine."""
        await self._native_handle.acall(object, "files.make_dir", path=path)

    async def edit(
        self,
        path: StrPath,
        old: str,
        new: str,
        *,
        replace_all: bool = False,
        encoding: str | None = None,
    ) -> int:
        """Replaces `old` with `new` in a file, and returns how many places changed.

        `old` must occur exactly once, unless `replace_all` is set. Every other byte stays as it is.
        For a file that is not UTF-8, give `encoding` as for `read_text`.
        """
        return await self._native_handle.acall(
            int,
            "files.edit",
            path=path,
            old=old,
            new=new,
            replace_all=replace_all,
            encoding=encoding,
        )

    async def search(
        self,
        pattern: str = "",
        path: StrPath = ".",
        *,
        glob: str | None = None,
        ignore_case: bool = False,
        max_matches: int | None = None,
    ) -> Bounded[Match]:
        """Finds the lines that match a regular expression. With no pattern, finds files by name."""
        return await self._native_handle.acall(
            Bounded[Match],
            "files.search",
            pattern=pattern,
            path=path,
            glob=glob,
            ignore_case=ignore_case,
            max_matches=max_matches,
        )

    async def upload(self, source: StrPath, path: StrPath) -> None:
        """Copies a host file to `path`, or a host folder's contents into `path`."""
        await self._native_handle.acall(object, "files.upload", source=source, path=path)

    async def download(self, path: StrPath, destination: StrPath) -> None:
        """Copies a file or a folder's contents to the host.

        Symlinks are copied as they are and may point anywhere, so do not trust them. Hidden and
        guarded files, such as git's hooks, are left out, with a `UserWarning` if the host's copies
        differ.
        """
        warning = await self._native_handle.acall(
            object, "files.download", path=path, destination=destination
        )
        if warning is not None:
            warnings.warn(str(warning), stacklevel=2)
