"""The values that calls return."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar

Limit: TypeAlias = Literal["memory", "processes", "disk"]

SnapshotScope: TypeAlias = Literal["workspace", "all"]
"""`all` is the workspace, the home folder and root's changes to the system."""

AuditRecord: TypeAlias = dict[str, Any]
"""A record of the audit log, in its stored format."""

T = TypeVar("T")

_MAX_REPR_CHARACTERS = 500


def _short_repr(result: Output | CodeOutput, always_shown: str) -> str:
    """A `repr` that leaves out the empty fields, and shortens the long ones."""
    shown = []
    for name, definition in result.__dataclass_fields__.items():
        value = getattr(result, name)
        if name == always_shown or (definition.repr and value):
            text = repr(value)
            ellipsis = "..." if len(text) > _MAX_REPR_CHARACTERS else ""
            shown.append(f"{name}={text[:_MAX_REPR_CHARACTERS]}{ellipsis}")
    return f"{type(result).__name__}({', '.join(shown)})"


@dataclass(frozen=True, slots=True)
class Status:
    """How well one protection is enforced. `detail` names the mechanism, or what is lacking."""

    level: Literal["enforced", "approximate", "absent"]
    detail: str


@dataclass(frozen=True, slots=True)
class Denial:
    """A connection or a lookup that the network policy refused."""

    host: str
    port: int | None
    reason: str
    rule: str | None
    """The entry of `network` that would allow the connection, if there is such an entry."""
    message: str = field(repr=False)
    """The denial as a sentence."""

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, slots=True)
class Exit:
    """How a process ended."""

    exit_code: int
    """If signal n ended the process, this is 128 + n."""
    signal: int | None
    limit: Limit | None


@dataclass(frozen=True, slots=True, repr=False)
class Output:
    """How a command ended, and what it printed."""

    success: bool = field(repr=False)
    """Whether the command exited with 0, in time and within the limits."""
    exit_code: int
    """If signal n ended the process, this is 128 + n."""
    signal: int | None
    stdout: str
    stderr: str
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    truncated: bool
    """Whether a stream passed `max_output`, and its middle was cut."""
    timed_out: bool
    limit: Limit | None
    denials: list[Denial]
    duration: float = field(repr=False)
    """In seconds."""

    def __repr__(self) -> str:
        return _short_repr(self, always_shown="exit_code")


@dataclass(frozen=True, slots=True)
class CodeError:
    """The exception that a cell of code raised."""

    name: str
    message: str
    traceback: str = field(repr=False)


@dataclass(frozen=True, slots=True, repr=False)
class CodeOutput:
    """The result of a cell of code."""

    success: bool = field(repr=False)
    stdout: str
    stderr: str
    value: str | None
    """The value of the cell's last expression, as text."""
    error: CodeError | None
    images: list[bytes] = field(repr=False)
    """The PNG images among `results`."""
    truncated: bool
    timed_out: bool
    state_lost: bool
    """Whether the interpreter ended, so that earlier cells' variables are gone."""
    limit: Limit | None
    denials: list[Denial]
    duration: float = field(repr=False)
    """In seconds."""
    results: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """What a notebook would show, each by MIME type. Images are bytes, and JSON is parsed."""

    def __repr__(self) -> str:
        return _short_repr(self, always_shown="value")


@dataclass(frozen=True, slots=True)
class FileInfo:
    """A file, a folder or a symlink. In a listing, `path` is relative to the listed folder."""

    path: str
    kind: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    modified: float
    """In seconds since 1970."""

    @property
    def name(self) -> str:
        """The last part of its path."""
        return posixpath.basename(self.path)

    @property
    def is_dir(self) -> bool:
        """Whether it is a folder."""
        return self.kind == "directory"


@dataclass(frozen=True, slots=True)
class Match:
    """A line that a search found. In a search by name alone, `line` is 0."""

    path: str
    line: int
    text: str


class Bounded(list[T]):
    """A list that may be incomplete. `truncated` is set if a limit or a failed read cut it."""

    truncated: bool

    def __init__(self, items: Iterable[T], truncated: bool) -> None:
        super().__init__(items)
        self.truncated = truncated


@dataclass(frozen=True, slots=True)
class Job:
    """A background process."""

    id: int
    pid: int
    command: str
    exit: Exit | None


@dataclass(frozen=True, slots=True)
class JobOutput:
    """What a background process has printed since it was last read."""

    job: Job
    text: str
    truncated: bool


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A sandbox's files at one moment. It lasts until a `SnapshotStore` deletes it."""

    id: str
    sandbox: str
    created: float
    """In seconds since 1970."""
    entries: int
    bytes: int
    store: str
    """The folder of the store that keeps the snapshot, or the URL of its server."""
    damaged: bool = False
    """Whether its list of files is damaged, so that it can only be deleted."""
    scope: SnapshotScope = "workspace"


@dataclass(frozen=True, slots=True)
class SandboxInfo:
    """A sandbox that is running on a server."""

    id: str
    profile: str
    backend: str
    created: float
    """In seconds since 1970."""
    is_paused: bool
    labels: dict[str, str]


@dataclass(frozen=True, slots=True)
class Diff:
    """What has changed in a workspace since a snapshot."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    patch: str = field(repr=False)
    """A patch in git's format, for `git apply`."""
    truncated: bool
    """Whether files were left out of the patch because they, or the patch, were too large."""
    complete: bool = True
    """Whether the patch turns the snapshot's files into the workspace's."""
    omitted: list[str] = field(default_factory=list)
    """The paths that would still differ after the patch is applied."""


class Address(NamedTuple):
    """An address on the host's loopback. A socket can connect to it as it is."""

    host: str
    port: int

    @property
    def url(self) -> str:
        """The address as an HTTP URL."""
        return f"http://{self}"

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class ImageConfig:
    """An image's `WORKDIR`, `USER`, `ENTRYPOINT` and `CMD`. Without an image, all are empty."""

    workdir: str | None
    user: str | None
    entrypoint: list[str]
    command: list[str]


@dataclass(frozen=True, slots=True)
class Usage:
    """What a sandbox has used since it started, and what it holds now."""

    cpu_seconds: float
    """The processor time of all its processes, including those that have exited."""
    memory_bytes: int
    """The memory that its processes hold now, with the private files that are kept in memory."""
    peak_memory_bytes: int
    disk_bytes: int
    """The size of its private files, which is what `disk` limits."""
    processes: int
    bytes_sent: int
    """The bytes that it has sent to other hosts."""
    bytes_received: int


class ToolDefinition(TypedDict):
    """A tool's description, in the form that a model's API takes."""

    name: str
    description: str
    input_schema: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ToolResult:
    """A tool's answer, written for a model."""

    text: str
    is_error: bool = False
    details: Any = None
    """Facts for the program and the audit log, such as an exit code."""
    images: list[bytes] = field(default_factory=list, repr=False)
    """PNG images to show the model."""


@dataclass(frozen=True, slots=True)
class Call:
    """A call that the policy allows, and that waits for `approve`."""

    sandbox: str
    tool: str
    """The name of a tool, or of a method such as `run` or `files.read`."""
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Progress:
    """One step in getting an image ready. The message comes from a daemon or a script."""

    phase: Literal["pull", "build", "unpack", "schedule"]
    message: str
    layer: str | None
    done_bytes: int | None
    total_bytes: int | None
