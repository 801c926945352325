"""The methods of a sandbox and of a pool, except those that start one."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, NoReturn

from .._busy import Busy
from .._denials import DenialWatch
from .._handle import NativeHandle
from .._native import RawHandle
from .._options import Options, handle_for_options
from .._policy import Protection
from .._results import (
    Address,
    AuditRecord,
    CodeOutput,
    Diff,
    ImageConfig,
    Output,
    SandboxInfo,
    Snapshot,
    SnapshotScope,
    Status,
    ToolDefinition,
    ToolResult,
    Usage,
)
from .._types import Duration, Language, Manager, Names, Size, StrPath
from .commands import AsyncCommands
from .processes import AsyncProcesses

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class AsyncSandboxBase(AsyncCommands):
    """The base of `AsyncSandbox`. `_native_handle` is set once the sandbox has started."""

    @classmethod
    def _from_handle(cls, handle: NativeHandle) -> Self:
        """Wraps a sandbox that is already running."""
        sandbox = cls.__new__(cls)
        sandbox._native_handle = handle
        return sandbox

    @staticmethod
    async def check_options(**options: Unpack[Options]) -> dict[str, Any]:
        """Raises what is wrong with the options, or returns the policy with its defaults filled in.

        It starts nothing, so it cannot tell whether the backend works on this machine.
        """
        return await handle_for_options(options).acall(dict[str, Any], "check_options", **options)

    @staticmethod
    async def tool_definitions_for(**options: Unpack[Options]) -> list[ToolDefinition]:
        """Returns the tools that a sandbox with these options would offer. It starts nothing."""
        handle = handle_for_options(options)
        return await handle.acall(list[ToolDefinition], "tool_definitions_for", **options)

    def __repr__(self) -> str:
        if "_native_handle" not in vars(self):
            return f"<{type(self).__name__}, not started>"
        state = ", closed" if self.is_closed else ""
        return f"<{type(self).__name__} {self.id} on {self.backend}{state}>"

    def __deepcopy__(self, _memo: object) -> Self:
        """Returns the same sandbox, because frameworks deep-copy the objects that hold one."""
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sandbox cannot be pickled; pass a snapshot, and start one from that")

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    @property
    def id(self) -> str:
        """The sandbox's name."""
        return self._native_handle.query(str, "id")

    @property
    def backend(self) -> str:
        """The name of the backend that runs the sandbox."""
        return self._native_handle.query(str, "backend")

    @property
    def enforcement(self) -> dict[Protection, Status]:
        """How well each protection is enforced."""
        report = self._native_handle.query(dict[Protection, Any], "enforcement")
        return {protection: Status(**status) for protection, status in report.items()}

    @property
    def image_config(self) -> ImageConfig:
        """The image's `WORKDIR`, `USER`, `ENTRYPOINT` and `CMD`, which a sandbox does not apply."""
        return ImageConfig(**self._native_handle.query(dict[str, Any], "image_config"))

    @property
    def is_closed(self) -> bool:
        """Whether the sandbox has been closed, has expired, or is known to be lost."""
        return self._native_handle.query(bool, "is_closed")

    @property
    def processes(self) -> AsyncProcesses:
        """The sandbox's background processes."""
        return AsyncProcesses(self._native_handle)

    async def run_code(
        self,
        code: str,
        language: Language = "python",
        *,
        context: str | None = None,
        timeout: Duration | None = None,
        max_output: Size | None = None,
    ) -> CodeOutput:
        """Runs a cell of code in an interpreter that keeps its state between calls.

        Each `context` has interpreters and variables of its own.
        """
        return await self._native_handle.acall(
            CodeOutput,
            "run_code",
            code=code,
            language=language,
            context=context,
            timeout=timeout,
            max_output=max_output,
        )

    async def close_context(self, name: str) -> None:
        """Ends a context's interpreters. The next cell that names the context starts afresh."""
        await self._native_handle.acall(object, "close_context", name=name)

    async def install(self, packages: Names, manager: Manager = "pip") -> Output:
        """Installs packages, which the next call can import. `network` must allow their index."""
        return await self._native_handle.acall(
            Output, "install", packages=packages, manager=manager
        )

    async def forward(self, port: int) -> Address:
        """Returns an address on the host's loopback that reaches this port inside the sandbox.

        Any program on the host can connect to the address.
        """
        return await self._native_handle.acall(Address, "forward", port=port)

    async def port_url(self, port: int) -> str:
        """Returns a link with which a browser, or any HTTP or WebSocket client, reaches this port.

        For a sandbox on a server the link leads to that server, and has a token for this one port.
        Otherwise it leads to the address that `forward` gives.
        """
        return await self._native_handle.acall(str, "port_url", port=port)

    def watch_denials(self) -> DenialWatch:
        """Begins to collect what the network policy refuses.

        Use it with a spawned or background process, which has no result to list its denials in.
        """
        return DenialWatch(NativeHandle(self._native_handle.query(RawHandle, "watch_denials")))

    async def snapshot(self, *, scope: SnapshotScope = "workspace") -> Snapshot:
        """Saves the workspace's files as they are now.

        The scope `all` also saves the home folder and root's changes to the system.
        """
        return await self._native_handle.acall(Snapshot, "snapshot", scope=scope)

    async def restore(self, snapshot: Snapshot | str) -> None:
        """Replaces the sandbox's files with a snapshot's. If that fails, they do not change."""
        await self._native_handle.acall(object, "restore", snapshot=snapshot)

    async def diff(self, snapshot: Snapshot | str) -> Diff:
        """Returns what has changed in the workspace since a snapshot."""
        return await self._native_handle.acall(Diff, "diff", snapshot=snapshot)

    async def pause(self) -> None:
        """Stops every process, and returns once all have stopped. Pausing twice is fine.

        File calls, snapshots and forks still work, and a new command raises `SandboxPaused`. The
        timeouts of running commands stand still, but `lifetime` and `idle_timeout` go on.
        """
        await self._native_handle.acall(object, "pause")

    async def resume(self) -> None:
        """Continues the processes that `pause` has stopped, if it has."""
        await self._native_handle.acall(object, "resume")

    @property
    def is_paused(self) -> bool:
        """Whether the sandbox is paused."""
        return self._native_handle.query(bool, "is_paused")

    async def usage(self) -> Usage:
        """Returns what the sandbox has used since it started, and what it holds now."""
        return await self._native_handle.acall(Usage, "usage")

    def tool_definitions(self) -> list[ToolDefinition]:
        """Returns the tools that the policy allows, to offer to a model."""
        return self._native_handle.query(list[ToolDefinition], "tool_definitions")

    async def call_tool(
        self, name: str, arguments: Mapping[str, Any] | str | None = None
    ) -> ToolResult:
        """Runs a tool that a model called. A refusal or a failure is a result, for it to read."""
        return await self._native_handle.acall(
            ToolResult, "call_tool", name=name, arguments=arguments
        )

    async def audit_log(self) -> list[AuditRecord]:
        """Returns the sandbox's audit records, oldest first. It works after closing too."""
        return await self._native_handle.acall(list[AuditRecord], "audit_log")

    async def audit_page(self, from_seq: int, max_records: int) -> list[AuditRecord]:
        """Returns a page of `audit_log`: the records whose `seq` is `from_seq` or more.

        The page ends after `max_records` records, or once they fill 8 MiB of memory.
        """
        return await self._native_handle.acall(
            list[AuditRecord], "audit_page", from_seq=from_seq, max_records=max_records
        )

    async def close_after(self, delay: Duration) -> None:
        """Has the sandbox close itself this long from now, replacing any earlier `close_after`.

        The delay is at most a year. The policy's `lifetime` and `idle_timeout` still apply.
        """
        await self._native_handle.acall(object, "close_after", delay=delay)

    @property
    def closes_at(self) -> datetime | None:
        """When `lifetime` or `close_after` will close the sandbox, in UTC, if either will."""
        timestamp = self._native_handle.query(object, "closes_at")
        if not isinstance(timestamp, float):
            return None
        return datetime.fromtimestamp(timestamp, timezone.utc)

    def keep_busy(self) -> Busy:
        """Holds off `idle_timeout`, as a running call does, until the result is released.

        A spawned or background process does not keep the sandbox busy by itself.
        """
        return Busy(NativeHandle(self._native_handle.query(RawHandle, "keep_busy")))

    async def close(self) -> None:
        """Ends every process and removes the private files. Closing twice is fine.

        The harmless changes to a host repository's config reach the host now. A `UserWarning`
        names the others.
        """
        warning = await self._native_handle.acall(object, "close")
        if warning is not None:
            warnings.warn(str(warning), stacklevel=2)

    def detach(self) -> None:
        """Lets go of a sandbox on a server, and leaves it running. This object then acts as closed.

        Connect with its `id` to use it again. A local sandbox cannot be detached.
        """
        self._native_handle.query(object, "detach")

    # This method comes last, because below it `list` would no longer name the built-in type.
    @staticmethod
    async def list(
        url: str, *, token: str | None = None, ca_file: StrPath | None = None
    ) -> list[SandboxInfo]:
        """Lists the token's sandboxes on the server at `url`, oldest first."""
        return await NativeHandle(None).acall(
            list[SandboxInfo], "list", url=url, token=token, ca_file=ca_file
        )


class AsyncPoolBase:
    """The base of `AsyncPool`. `_native_handle` is set once the pool has started."""

    _native_handle: NativeHandle
    _size: int

    def __repr__(self) -> str:
        return f"<AsyncPool of {self._size}>"

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the sandboxes that wait in the pool. Those that were acquired stay open."""
        await self._native_handle.acall(object, "close")
