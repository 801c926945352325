"""Every public class. The package imports this module when the first of them is used."""

from ._async.commands import AsyncToolContext
from ._async.files import AsyncFiles
from ._async.process import AsyncProcess
from ._async.processes import AsyncProcesses
from ._async.snapshots import AsyncSnapshotStore
from ._async_sandbox import AsyncPool, AsyncSandbox
from ._blocking.commands import ToolContext
from ._blocking.files import Files
from ._blocking.process import Process
from ._blocking.processes import Processes
from ._blocking.snapshots import SnapshotStore
from ._busy import Busy
from ._denials import DenialWatch
from ._errors import (
    AuditFailed,
    BackendUnavailable,
    CagekitError,
    CommandFailed,
    ConfigError,
    ConnectionLost,
    Exhausted,
    FileError,
    InvalidArgument,
    PolicyDenied,
    SandboxClosed,
    SandboxLost,
    SandboxPaused,
    ServerError,
    SnapshotFailed,
    ToolFailed,
)
from ._options import Narrowing, Options, Tool
from ._policy import Additions, Key, Mount, Policy, Secret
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
    ImageConfig,
    Job,
    JobOutput,
    Match,
    Output,
    Progress,
    SandboxInfo,
    Snapshot,
    Status,
    ToolDefinition,
    ToolResult,
    Usage,
)
from ._sandbox import Pool, Sandbox
from ._streams import AsyncStream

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
    "Busy",
    "CagekitError",
    "Call",
    "CodeError",
    "CodeOutput",
    "CommandFailed",
    "ConfigError",
    "ConnectionLost",
    "Denial",
    "DenialWatch",
    "Diff",
    "Exhausted",
    "Exit",
    "FileError",
    "FileInfo",
    "Files",
    "ImageConfig",
    "InvalidArgument",
    "Job",
    "JobOutput",
    "Key",
    "Match",
    "Mount",
    "Narrowing",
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
    "SandboxInfo",
    "SandboxLost",
    "SandboxPaused",
    "Secret",
    "ServerError",
    "Snapshot",
    "SnapshotFailed",
    "SnapshotStore",
    "Status",
    "Tool",
    "ToolContext",
    "ToolDefinition",
    "ToolFailed",
    "ToolResult",
    "Usage",
]
