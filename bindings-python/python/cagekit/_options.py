"""The types of a sandbox's options, and of the arguments of its calls."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict

from ._results import AuditRecord, Call, Progress, Snapshot, ToolResult

StrPath: TypeAlias = str | PathLike[str]
Command: TypeAlias = str | Sequence[StrPath]
Content: TypeAlias = str | bytes | bytearray | memoryview
Size: TypeAlias = int | str
Duration: TypeAlias = float | str | timedelta
Names: TypeAlias = str | Sequence[str]
Listener: TypeAlias = Callable[[str], object]
Language: TypeAlias = Literal["python", "node", "bash"]
Manager: TypeAlias = Literal["pip", "npm"]
Protection: TypeAlias = Literal[
    "filesystem", "network", "syscalls", "process_isolation", "memory", "cpus", "processes", "disk"
]


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool of your own, for `custom_tools`.

    `call` gets the model's arguments and a `ToolContext`, or an `AsyncToolContext` if it is an
    `async def`. It runs in your process, and nothing has checked the arguments against the schema.
    What it raises is shown to the model.
    """

    name: str
    description: str
    input_schema: Mapping[str, Any]
    call: Callable[[dict[str, Any], Any], str | ToolResult | Awaitable[str | ToolResult]]


class Mount(TypedDict, total=False):
    """A host file or folder. `target` defaults to `source`, and `readonly` to true."""

    source: StrPath
    target: StrPath
    readonly: bool


class Key(TypedDict, total=False):
    """A value, or the host's variable that holds it."""

    value: str
    from_env: str


class Secret(Key, total=False):
    """A value that only the `send_to` hosts get. The sandbox sees a placeholder."""

    send_to: Names


class Additions(TypedDict, total=False):
    """Entries that add to the lists and tables of a profile or a policy file."""

    args: Names | None
    labels: Mapping[str, str] | None
    mounts: Sequence[Mount | StrPath] | None
    toolchains: str | Sequence[StrPath] | None
    hide: Names | None
    protect: Names | None
    files: Mapping[str, Content] | None
    env: Mapping[str, str] | None
    env_passthrough: Names | None
    network: Names | None
    deny_network: Names | None
    pinned_hosts: Mapping[str, str] | None
    secrets: Mapping[str, Secret] | None
    tools: Names | None
    deny_commands: Names | None
    deny_syscalls: Names | None
    require: Protection | Sequence[Protection] | None


class Policy(TypedDict, total=False):
    """The keys that a policy file has too. `None` leaves one unset."""

    version: int | None
    profile: str | None
    profiles: Mapping[str, Policy] | None
    add: Additions | None
    command: str | None
    args: Names | None
    backend: Literal["auto", "landlock", "docker", "gvisor"] | None
    image: str | None
    build_script: str | None
    rebuild: bool | None
    landlock_mode: Literal["auto", "namespaced", "bare"] | None
    docker_host: str | None
    docker_runtime: str | None
    docker_seccomp: StrPath | None
    rootfs: StrPath | None
    runsc: StrPath | None
    id: str | None
    labels: Mapping[str, str] | None
    workspace: StrPath | None
    mounts: Sequence[Mount | StrPath] | None
    toolchains: str | Sequence[StrPath] | None
    hide: Names | None
    protect: Names | None
    writable_git_config: bool | None
    files: Mapping[str, Content] | None
    env: Mapping[str, str] | None
    env_passthrough: Names | None
    network: Names | None
    deny_network: Names | None
    pinned_hosts: Mapping[str, str] | None
    secrets: Mapping[str, Secret] | None
    memory: Size | None
    cpus: float | None
    processes: int | None
    disk: Size | None
    call_timeout: Duration | None
    max_output: Size | None
    lifetime: Duration | None
    idle_timeout: Duration | None
    snapshot_store: StrPath | None
    tools: Names | None
    deny_commands: Names | None
    deny_syscalls: Names | None
    require: Protection | Sequence[Protection] | None
    audit: StrPath | Callable[[AuditRecord], object] | None
    audit_key: Key | None


class Options(Policy, total=False):
    """Everything that a sandbox can be given."""

    policy_file: StrPath | None
    """A TOML, YAML or JSON file. The other options override its keys."""
    snapshot: Snapshot | str | None
    """The files that the workspace starts with."""
    approve: Callable[[Call], bool | str | Awaitable[bool | str]] | None
    """Sees each call. `True` allows it. `False`, a reason, an error or 10 minutes deny it."""
    custom_tools: Sequence[Tool] | None
    on_progress: Callable[[Progress], object] | None
    """Hears of pulls and builds."""
