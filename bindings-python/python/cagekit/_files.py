"""The methods behind `sandbox.files`."""

from __future__ import annotations

import warnings

from ._handle import Remote
from ._options import Content, StrPath
from ._results import Bounded, FileInfo, Match


def _warn(warning: object) -> None:
    if warning is not None:
        warnings.warn(str(warning), stacklevel=3)


class Files:
    """A sandbox's files, as its user sees them. Relative paths start at the workspace."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote

    def __repr__(self) -> str:
        return f"<{type(self).__name__} in {self._remote.query(str, 'workdir')}>"

    def read(self, path: StrPath, *, offset: int = 0, length: int | None = None) -> bytes:
        """Reads a file, or a part of one, of up to 256 MiB."""
        return self._remote.call(bytes, "files.read", path=path, offset=offset, length=length)

    def read_text(self, path: StrPath, *, encoding: str | None = None) -> str:
        """Reads a text file of up to 256 MiB.

        It is UTF-8, unless it has a byte-order mark or `encoding` gives a WHATWG label, such as
        `shift_jis`.
        """
        return self._remote.call(str, "files.read_text", path=path, encoding=encoding)

    def write(
        self, path: StrPath, content: Content, *, append: bool = False, mode: int | None = None
    ) -> None:
        """Writes a file, making its parent folders. If that fails, the old content stays."""
        self._remote.call(
            object, "files.write", path=path, content=content, append=append, mode=mode
        )

    def list(self, path: StrPath = ".", *, recursive: bool = False) -> Bounded[FileInfo]:
        """Lists up to 100,000 entries of a folder, following no link below it."""
        return self._remote.call(Bounded[FileInfo], "files.list", path=path, recursive=recursive)

    def stat(self, path: StrPath, *, follow_links: bool = True) -> FileInfo:
        """Describes a file."""
        return self._remote.call(FileInfo, "files.stat", path=path, follow_links=follow_links)

    def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        """Removes a file, a link or a folder, which must be empty unless `recursive` is set."""
        self._remote.call(object, "files.remove", path=path, recursive=recursive)

    def edit(
        self,
        path: StrPath,
        old: str,
        new: str,
        *,
        replace_all: bool = False,
        encoding: str | None = None,
    ) -> int:
        """Replaces text that is in a file once, or everywhere. Returns how many places changed.

        Every other byte stays. For a file that is not UTF-8, give `encoding` as for `read_text`.
        """
        return self._remote.call(
            int,
            "files.edit",
            path=path,
            old=old,
            new=new,
            replace_all=replace_all,
            encoding=encoding,
        )

    def search(
        self,
        pattern: str = "",
        path: StrPath = ".",
        *,
        glob: str | None = None,
        ignore_case: bool = False,
        max_matches: int | None = None,
    ) -> Bounded[Match]:
        """Finds the lines that match a regular expression. With none, it finds files by name."""
        return self._remote.call(
            Bounded[Match],
            "files.search",
            pattern=pattern,
            path=path,
            glob=glob,
            ignore_case=ignore_case,
            max_matches=max_matches,
        )

    def upload(self, source: StrPath, path: StrPath) -> None:
        """Copies a file of the host's to `path`, or a folder's contents into it."""
        self._remote.call(object, "files.upload", source=source, path=path)

    def download(self, path: StrPath, destination: StrPath) -> None:
        """Copies a file or a folder's contents to the host. Links stay links: do not trust them.

        Hidden and guarded files, such as git's hooks, are left out, with a `UserWarning` if the
        host's copies differ.
        """
        _warn(self._remote.call(object, "files.download", path=path, destination=destination))


class AsyncFiles:
    """A sandbox's files, as its user sees them. Relative paths start at the workspace."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote

    def __repr__(self) -> str:
        return f"<{type(self).__name__} in {self._remote.query(str, 'workdir')}>"

    async def read(self, path: StrPath, *, offset: int = 0, length: int | None = None) -> bytes:
        """Reads a file, or a part of one, of up to 256 MiB."""
        return await self._remote.acall(
            bytes, "files.read", path=path, offset=offset, length=length
        )

    async def read_text(self, path: StrPath, *, encoding: str | None = None) -> str:
        """Reads a text file of up to 256 MiB.

        It is UTF-8, unless it has a byte-order mark or `encoding` gives a WHATWG label, such as
        `shift_jis`.
        """
        return await self._remote.acall(str, "files.read_text", path=path, encoding=encoding)

    async def write(
        self, path: StrPath, content: Content, *, append: bool = False, mode: int | None = None
    ) -> None:
        """Writes a file, making its parent folders. If that fails, the old content stays."""
        await self._remote.acall(
            object, "files.write", path=path, content=content, append=append, mode=mode
        )

    async def list(self, path: StrPath = ".", *, recursive: bool = False) -> Bounded[FileInfo]:
        """Lists up to 100,000 entries of a folder, following no link below it."""
        return await self._remote.acall(
            Bounded[FileInfo], "files.list", path=path, recursive=recursive
        )

    async def stat(self, path: StrPath, *, follow_links: bool = True) -> FileInfo:
        """Describes a file."""
        return await self._remote.acall(
            FileInfo, "files.stat", path=path, follow_links=follow_links
        )

    async def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        """Removes a file, a link or a folder, which must be empty unless `recursive` is set."""
        await self._remote.acall(object, "files.remove", path=path, recursive=recursive)

    async def edit(
        self,
        path: StrPath,
        old: str,
        new: str,
        *,
        replace_all: bool = False,
        encoding: str | None = None,
    ) -> int:
        """Replaces text that is in a file once, or everywhere. Returns how many places changed.

        Every other byte stays. For a file that is not UTF-8, give `encoding` as for `read_text`.
        """
        return await self._remote.acall(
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
        """Finds the lines that match a regular expression. With none, it finds files by name."""
        return await self._remote.acall(
            Bounded[Match],
            "files.search",
            pattern=pattern,
            path=path,
            glob=glob,
            ignore_case=ignore_case,
            max_matches=max_matches,
        )

    async def upload(self, source: StrPath, path: StrPath) -> None:
        """Copies a file of the host's to `path`, or a folder's contents into it."""
        await self._remote.acall(object, "files.upload", source=source, path=path)

    async def download(self, path: StrPath, destination: StrPath) -> None:
        """Copies a file or a folder's contents to the host. Links stay links: do not trust them.

        Hidden and guarded files, such as git's hooks, are left out, with a `UserWarning` if the
        host's copies differ.
        """
        downloading = self._remote.acall(
            object, "files.download", path=path, destination=destination
        )
        _warn(await downloading)
