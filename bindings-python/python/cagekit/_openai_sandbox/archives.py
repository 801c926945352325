"""Moves a workspace to and from the tar files that the SDK keeps as snapshots.

cagekit's own snapshots do the work, so an image needs no `tar`, and mounts are left alone.
"""

from __future__ import annotations

import asyncio
import io
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import IO, cast

from agents.sandbox.util.tar_utils import safe_extract_tarfile, should_skip_tar_member

from .._async.snapshots import AsyncSnapshotStore
from .._async_sandbox import AsyncSandbox


async def export_workspace(sandbox: AsyncSandbox, skipped: set[Path]) -> io.IOBase:
    """Returns the workspace as a tar file, without the `skipped` paths."""
    snapshot = await sandbox.snapshot()
    store = AsyncSnapshotStore(snapshot.store)
    try:
        if snapshot.entries == 0:
            # Such an export may hold only a comment, and Python cannot open that. An empty tar
            # file is all zeros.
            return io.BytesIO(bytes(tarfile.RECORDSIZE))
        with tempfile.TemporaryDirectory() as folder:
            whole = Path(folder, "workspace.tar")
            await store.export_tar(snapshot, whole)
            return await asyncio.to_thread(_filtered, whole, skipped)
    finally:
        await store.delete(snapshot)


def _filtered(whole: Path, skipped: set[Path]) -> io.IOBase:
    # The caller closes the file.
    result = tempfile.TemporaryFile()  # noqa: SIM115
    with tarfile.open(whole) as source, tarfile.open(fileobj=result, mode="w") as destination:
        for member in source:
            if should_skip_tar_member(member.name, skip_rel_paths=skipped, root_name=None):
                continue
            # The SDK refuses an archive that has a hard link or a FIFO.
            if member.isdir() or member.issym():
                destination.addfile(member)
            elif member.isreg() or member.islnk():
                content = source.extractfile(member)
                assert content is not None
                member.type = tarfile.REGTYPE
                member.linkname = ""
                member.size = content.seek(0, io.SEEK_END)
                content.seek(0)
                destination.addfile(member, content)
    result.seek(0)
    return cast(io.IOBase, result)


async def replace_workspace(sandbox: AsyncSandbox, archive: io.IOBase) -> None:
    """Replaces the workspace's files with an archive's. If that fails, they do not change."""
    store = AsyncSnapshotStore(sandbox.resolved_policy["snapshot_store"])
    with tempfile.NamedTemporaryFile() as file:
        await asyncio.to_thread(_copy, archive, file)
        snapshot = await store.import_tar(file.name)
    try:
        await sandbox.restore(snapshot)
    finally:
        await store.delete(snapshot)


async def add_to_workspace(sandbox: AsyncSandbox, archive: io.IOBase) -> None:
    """Unpacks an archive over the workspace's files."""
    with tempfile.TemporaryDirectory() as folder:
        # The private folder around it keeps other users out, whatever modes the archive sets.
        unpacked = Path(folder, "workspace")
        await asyncio.to_thread(_unpack, archive, unpacked)
        await sandbox.files.upload(unpacked, sandbox.workdir)


def _unpack(archive: io.IOBase, folder: Path) -> None:
    folder.mkdir()
    # The archive may be a stream that cannot seek.
    with tempfile.TemporaryFile() as file:
        _copy(archive, file)
        with tarfile.open(fileobj=file) as tar:
            safe_extract_tarfile(tar, root=folder)


def _copy(archive: io.IOBase, file: IO[bytes]) -> None:
    shutil.copyfileobj(cast(IO[bytes], archive), file)
    file.flush()
    file.seek(0)
