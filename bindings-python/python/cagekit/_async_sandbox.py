"""The sandbox and the pool, for asyncio."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ._commands import AsyncCommands
from ._facts import Facts
from ._handle import Remote
from ._native import Handle
from ._opening import Lazy, Opening
from ._options import Duration, Language, Manager, Names, Options, Size
from ._processes import AsyncProcesses
from ._results import Address, AuditRecord, CodeOutput, Diff, Output, Snapshot, ToolResult

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class AsyncSandbox(Lazy, Facts, AsyncCommands):
    """A `Sandbox` for asyncio. It starts with `async with`, with `await`, or from `create`.

    Cancelling a call's task ends what the call started, and the sandbox lives on.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        self._plan("start", options)

    @classmethod
    def create(cls, **options: Unpack[Options]) -> Opening[Self]:
        """Starts a sandbox."""
        return Opening(cls(**options).__aenter__())

    @property
    def processes(self) -> AsyncProcesses:
        """Its background processes."""
        return AsyncProcesses(self._remote)

    async def run_code(
        self,
        code: str,
        language: Language = "python",
        *,
        timeout: Duration | None = None,
        max_output: Size | None = None,
    ) -> CodeOutput:
        """Runs a cell of code in an interpreter that keeps its state between calls."""
        return await self._remote.acall(
            CodeOutput,
            "run_code",
            code=code,
            language=language,
            timeout=timeout,
            max_output=max_output,
        )

    async def install(self, packages: Names, manager: Manager = "pip") -> Output:
        """Installs packages, which the next call can import. `network` must allow their index."""
        return await self._remote.acall(Output, "install", packages=packages, manager=manager)

    async def forward(self, port: int) -> Address:
        """An address on the host's loopback that reaches this port inside, open to any program."""
        return await self._remote.acall(Address, "forward", port=port)

    async def snapshot(self) -> Snapshot:
        """Keeps the workspace's files as they are now."""
        return await self._remote.acall(Snapshot, "snapshot")

    async def restore(self, snapshot: Snapshot | str) -> None:
        """Makes the workspace's files those of a snapshot. If that fails, they stay as they are."""
        await self._remote.acall(object, "restore", snapshot=snapshot)

    async def diff(self, snapshot: Snapshot | str) -> Diff:
        """What has changed in the workspace since a snapshot."""
        return await self._remote.acall(Diff, "diff", snapshot=snapshot)

    async def call_tool(
        self, name: str, arguments: Mapping[str, Any] | str | None = None
    ) -> ToolResult:
        """Makes a model's call. A refusal or a failure is a result, for the model to read."""
        return await self._remote.acall(ToolResult, "call_tool", name=name, arguments=arguments)

    async def audit_log(self) -> list[AuditRecord]:
        """This sandbox's audit records, oldest first. It works after closing too."""
        return await self._remote.acall(list[AuditRecord], "audit_log")

    def fork(self) -> Opening[AsyncSandbox]:
        """Starts a sandbox with the same options and a private copy of this one's workspace."""
        return Opening(_take(self._remote, "fork"))


class AsyncPool(Lazy):
    """A `Pool` for asyncio. It starts with `async with`, or with `await`."""

    def __init__(
        self, size: int, max_concurrent: int | None = None, **options: Unpack[Options]
    ) -> None:
        self._size = size
        self._plan("pool", {"size": size, "max_concurrent": max_concurrent, **options})

    def __repr__(self) -> str:
        return f"<AsyncPool of {self._size}>"

    def acquire(self) -> Opening[AsyncSandbox]:
        """A fresh sandbox. It waits while `max_concurrent` acquired ones are open."""
        return Opening(_take(self._remote, "acquire"))


async def _take(origin: Remote, call: str) -> AsyncSandbox:
    return AsyncSandbox._of(origin.adopt(await origin.acall(Handle, call)))
