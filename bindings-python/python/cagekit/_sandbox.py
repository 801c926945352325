"""The sandbox and the pool, for code that blocks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ._commands import Commands
from ._facts import Facts
from ._handle import Remote
from ._native import Handle
from ._options import Duration, Language, Manager, Names, Options, Size
from ._processes import Processes
from ._results import Address, AuditRecord, CodeOutput, Diff, Output, Snapshot, ToolResult

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Sandbox(Facts, Commands):
    """A running sandbox. With no options it has a private workspace and no network.

    Any number of threads may use it at once. It closes at the end of a `with` block, when it is
    garbage, or when the interpreter exits. In a forked process it acts as a closed one.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        origin = Remote(None, options)
        self._remote = origin.adopt(origin.call(Handle, "start", **options))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    @property
    def processes(self) -> Processes:
        """Its background processes."""
        return Processes(self._remote)

    def run_code(
        self,
        code: str,
        language: Language = "python",
        *,
        timeout: Duration | None = None,
        max_output: Size | None = None,
    ) -> CodeOutput:
        """Runs a cell of code in an interpreter that keeps its state between calls."""
        return self._remote.call(
            CodeOutput,
            "run_code",
            code=code,
            language=language,
            timeout=timeout,
            max_output=max_output,
        )

    def install(self, packages: Names, manager: Manager = "pip") -> Output:
        """Installs packages, which the next call can import. `network` must allow their index."""
        return self._remote.call(Output, "install", packages=packages, manager=manager)

    def forward(self, port: int) -> Address:
        """An address on the host's loopback that reaches this port inside, open to any program."""
        return self._remote.call(Address, "forward", port=port)

    def snapshot(self) -> Snapshot:
        """Keeps the workspace's files as they are now."""
        return self._remote.call(Snapshot, "snapshot")

    def restore(self, snapshot: Snapshot | str) -> None:
        """Makes the workspace's files those of a snapshot. If that fails, they stay as they are."""
        self._remote.call(object, "restore", snapshot=snapshot)

    def diff(self, snapshot: Snapshot | str) -> Diff:
        """What has changed in the workspace since a snapshot."""
        return self._remote.call(Diff, "diff", snapshot=snapshot)

    def call_tool(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> ToolResult:
        """Makes a model's call. A refusal or a failure is a result, for the model to read."""
        return self._remote.call(ToolResult, "call_tool", name=name, arguments=arguments)

    def audit_log(self) -> list[AuditRecord]:
        """This sandbox's audit records, oldest first. It works after closing too."""
        return self._remote.call(list[AuditRecord], "audit_log")

    def fork(self) -> Self:
        """Starts a sandbox with the same options and a private copy of this one's workspace."""
        return self._of(self._remote.adopt(self._remote.call(Handle, "fork")))

    def close(self) -> None:
        """Ends every process and removes the private files. Closing twice is fine."""
        self._remote.call(object, "close")


class Pool:
    """Keeps `size` sandboxes started. Each is handed out once, and never reused."""

    def __init__(
        self, size: int, max_concurrent: int | None = None, **options: Unpack[Options]
    ) -> None:
        self._size, origin = size, Remote(None, options)
        handle = origin.call(Handle, "pool", size=size, max_concurrent=max_concurrent, **options)
        self._remote = origin.adopt(handle)

    def __repr__(self) -> str:
        return f"<Pool of {self._size}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def acquire(self) -> Sandbox:
        """A fresh sandbox. It waits while `max_concurrent` acquired ones are open."""
        return Sandbox._of(self._remote.adopt(self._remote.call(Handle, "acquire")))

    def close(self) -> None:
        """Closes the sandboxes that wait. Those that were acquired live on."""
        self._remote.call(object, "close")
