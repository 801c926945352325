"""The values that calls give."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar

Limit: TypeAlias = Literal["memory", "processes", "disk"]

AuditRecord: TypeAlias = dict[str, Any]
"""A record of the audit log, in its stored format."""

T = TypeVar("T")

_SHOWN_CHARACTERS = 500


def _brief(result: Output | CodeOutput, *always: str) -> str:
    """Leaves out what is empty, and shortens what is long."""
    shown = []
    for name, about in result.__dataclass_fields__.items():
        value = getattr(result, name)
        if name in always or (about.repr and value):
            text = repr(value)
            cut = "..." if len(text) > _SHOWN_CHARACTERS else ""
            shown.append(f"{name}={text[:_SHOWN_CHARACTERS]}{cut}")
    return f"{type(result).__name__}({', '.join(shown)})"


@dataclass(frozen=True, slots=True)
class Status:
    """How far one protection really holds, with the mechanism or the reason."""

    level: Literal["enforced", "approximate", "absent"]
    detail: str


@dataclass(frozen=True, slots=True)
class Denial:
    """A connection or a lookup that the network policy refused."""

    host: str
    port: int | None
    reason: str
    rule: str | None
    """The entry of `network` that would allow it, if one would."""
    message: str = field(repr=False)
    """All of that, as a sentence."""

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, slots=True)
class Exit:
    """How a process ended."""

    exit_code: int
    """After signal n, it is 128 + n."""
    signal: int | None
    limit: Limit | None


@dataclass(frozen=True, slots=True, repr=False)
class Output:
    """How a command ended, and what it printed."""

    success: bool = field(repr=False)
    """Whether it exited with 0, in time and within the limits."""
    exit_code: int
    """After signal n, it is 128 + n."""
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
        return _brief(self, "exit_code")


@dataclass(frozen=True, slots=True)
class CodeError:
    """What a cell of code raised."""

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
    """Its last expression's value, as text."""
    error: CodeError | None
    images: list[bytes] = field(repr=False)
    """Its matplotlib figures, as PNG."""
    truncated: bool
    timed_out: bool
    state_lost: bool
    """Whether the interpreter ended, so that earlier cells' variables are gone."""
    limit: Limit | None
    denials: list[Denial]
    duration: float = field(repr=False)
    """In seconds."""

    def __repr__(self) -> str:
        return _brief(self, "value")


@dataclass(frozen=True, slots=True)
class FileInfo:
    """A file, a folder or a link. In a listing, its path starts at the folder that was listed."""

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
    """A list that may lack some items: past a limit, or because they could not be read."""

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
    """A workspace's files at one moment. It lasts until a `SnapshotStore` deletes it."""

    id: str
    sandbox: str
    created: float
    """In seconds since 1970."""
    entries: int
    bytes: int
    store: str
    """The folder that keeps it."""
    damaged: bool = False
    """Whether its list of files is damaged, so that it can only be deleted."""


@dataclass(frozen=True, slots=True)
class Diff:
    """What has changed in a workspace since a snapshot."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    patch: str = field(repr=False)
    """A patch in git's format, for `git apply`."""
    truncated: bool
    """Whether the patch lacks some files because of their size, or its own."""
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


class ToolDefinition(TypedDict):
    """A tool as a model's API wants it described."""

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
    """A tool's name, or a method's: `run`, `files.read` and so on."""
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Progress:
    """One step in getting an image ready. Its text comes from a daemon or a script."""

    phase: Literal["pull", "build", "unpack"]
    message: str
    layer: str | None
    done_bytes: int | None
    total_bytes: int | None
