"""Runs an AI agent's tool calls in a sandbox, from inside your own process.

>>> with Sandbox(memory="512MiB") as sb:
...     sb.run("echo $((6 * 7))").stdout
'42\\n'
"""

import importlib
from typing import TYPE_CHECKING

from . import _installation, _native
from ._async_sandbox import AsyncPool, AsyncSandbox
from ._errors import (
    AuditFailed,
    BackendUnavailable,
    CagekitError,
    CommandFailed,
    ConfigError,
    Exhausted,
    FileError,
    InvalidArgument,
    PolicyDenied,
    SandboxClosed,
    SandboxLost,
    SnapshotFailed,
    ToolFailed,
)
from ._files import AsyncFiles, Files
from ._native import VERSION as __version__
from ._options import Additions, Key, Mount, Options, Policy, Secret, Tool
from ._process import AsyncProcess, Process
from ._processes import AsyncProcesses, Processes
from ._results import (
    Address,
    AuditRecord,
    Bounded,
    Call,
    CodeError,
    CodeOutput,
    Denial,
    Diff,
    Exit,
    FileInfo,
    Job,
    JobOutput,
    Match,
    Output,
    Progress,
    Snapshot,
    Status,
    ToolDefinition,
    ToolResult,
)
from ._sandbox import Pool, Sandbox
from ._snapshots import AsyncSnapshotStore, SnapshotStore
from ._streams import AsyncStream
from ._tool_context import AsyncToolContext, ToolContext

_native.declare_installation(_installation.parts())

__all__ = [
    "Additions",
    "Address",
    "AsyncFiles",
    "AsyncPool",
    "AsyncProcess",
    "AsyncProcesses",
    "AsyncSandbox",
    "AsyncSnapshotStore",
    "AsyncStream",
    "AsyncToolContext",
    "AuditFailed",
    "AuditRecord",
    "BackendUnavailable",
    "Bounded",
    "CagekitError",
    "Call",
    "CodeError",
    "CodeOutput",
    "CommandFailed",
    "ConfigError",
    "Denial",
    "Diff",
    "Exhausted",
    "Exit",
    "FileError",
    "FileInfo",
    "Files",
    "InvalidArgument",
    "Job",
    "JobOutput",
    "Key",
    "Match",
    "Mount",
    "Options",
    "Output",
    "Policy",
    "PolicyDenied",
    "Pool",
    "Process",
    "Processes",
    "Progress",
    "Sandbox",
    "SandboxClosed",
    "SandboxLost",
    "Secret",
    "Snapshot",
    "SnapshotFailed",
    "SnapshotStore",
    "Status",
    "Tool",
    "ToolContext",
    "ToolDefinition",
    "ToolFailed",
    "ToolResult",
    "__version__",
]

# So that tracebacks and `help` show the names that a program uses.
for _name in __all__:
    if type(_public := globals()[_name]) is type and issubclass(_public, CagekitError):
        _public.__module__ = __name__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports an adapter when it is first used, since each needs its framework."""
        if name in ("deepagents", "inspect", "langchain", "openai_agents"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
