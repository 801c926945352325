"""Runs an AI agent's tool calls in a sandbox, from inside your own process.

>>> with Sandbox(memory="512MiB") as sb:
...     sb.run("echo $((6 * 7))").stdout
'42\\n'
"""

# Type checkers get the names of `__all__` from a star import.
# ruff: noqa: F405

from . import _installation, _native
from ._native import VERSION as __version__

_native.declare_installation(_installation.installed_paths())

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
    "__version__",
]

_ADAPTERS = ("deepagents", "harbor", "inspect", "langchain", "openai_agents", "smolagents")

# Type checkers know this name. Importing it from `typing` would take longer than all the rest.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Imports the classes, or an adapter, when first used.

        The classes all come at once. Once a sandbox has run, a module that Python has yet to import
        could be a file that the sandbox has written.
        """
        import importlib

        if name in _ADAPTERS:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

        api = importlib.import_module(f"{__name__}._api")
        globals().update({public: getattr(api, public) for public in api.__all__})
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
