"""How blocking code starts sandboxes and pools. Their other methods are in `_blocking`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._blocking.sandbox import PoolBase, SandboxBase
from ._handle import handle_for_connecting
from ._native import RawHandle
from ._options import Narrowing, Options, handle_for_options
from ._results import Snapshot, SnapshotScope
from ._types import StrPath

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Sandbox(SandboxBase):
    """A running sandbox. With no options it has a private workspace and no network.

    Any number of threads may use it at once. It closes at the end of a `with` block, when it is
    garbage collected, or when the interpreter exits. In a forked process it acts as a closed one.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        starter = handle_for_options(options)
        self._native_handle = starter.adopt(starter.call(RawHandle, "start", **options))

    @classmethod
    def connect(
        cls,
        url: str,
        *,
        token: str | None = None,
        ca_file: StrPath | None = None,
        profile: str | None = None,
        id: str | None = None,
        snapshot: Snapshot | str | None = None,
        persistent: bool = False,
        **narrowing: Unpack[Narrowing],
    ) -> Self:
        """Starts a sandbox on the `cagekit serve` at `url`, or with `id` finds one that is running.

        `token` defaults to `CAGEKIT_TOKEN`, and `ca_file` replaces the system's certificates. A new
        sandbox has the server's `profile`, lowered by `narrowing`. It starts with the files of one
        of the server's snapshots, or if `persistent` with the token's persistent workspace.

        A sandbox that was found by `id` runs on after garbage collection and after the interpreter
        exits. `close` ends it, and so does the end of a `with` block.
        """
        arguments = {
            "url": url,
            "token": token,
            "ca_file": ca_file,
            "profile": profile,
            "id": id,
            "snapshot": snapshot,
            "persistent": persistent,
            **narrowing,
        }
        connector = handle_for_connecting()
        return cls._from_handle(connector.adopt(connector.call(RawHandle, "connect", **arguments)))

    def __enter__(self) -> Self:
        return self

    def fork(self, *, scope: SnapshotScope = "workspace") -> Self:
        """Starts a sandbox with the same options and a private copy of this one's workspace.

        The scope `all` also copies the home folder and root's changes to the system.
        """
        raw_handle = self._native_handle.call(RawHandle, "fork", scope=scope)
        return self._from_handle(self._native_handle.adopt(raw_handle))


class Pool(PoolBase):
    """Keeps `size` sandboxes started. Each is handed out once, and never reused."""

    def __init__(
        self, size: int, max_concurrent: int | None = None, **options: Unpack[Options]
    ) -> None:
        self._size = size
        starter = handle_for_options(options)
        raw_handle = starter.call(
            RawHandle, "pool", size=size, max_concurrent=max_concurrent, **options
        )
        self._native_handle = starter.adopt(raw_handle)

    def __enter__(self) -> Self:
        return self

    def acquire(self) -> Sandbox:
        """Returns a fresh sandbox. It waits while `max_concurrent` acquired ones are open."""
        raw_handle = self._native_handle.call(RawHandle, "acquire")
        return Sandbox._from_handle(self._native_handle.adopt(raw_handle))
