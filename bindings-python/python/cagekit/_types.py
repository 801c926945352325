"""The type aliases for the arguments of calls."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from os import PathLike
from typing import Literal, TypeAlias

from ._results import AuditRecord

StrPath: TypeAlias = str | PathLike[str]
Command: TypeAlias = str | Sequence[StrPath]
"""A script for `/bin/sh`, or an argument vector."""
Content: TypeAlias = str | bytes | bytearray | memoryview
Size: TypeAlias = int | str
"""A number of bytes, or text such as `"512MiB"`."""
Duration: TypeAlias = float | str | timedelta
"""A number of seconds, text such as `"30s"`, or a `timedelta`."""
Names: TypeAlias = str | Sequence[str]
"""A list of strings. A single string counts as a list of one."""
Listener: TypeAlias = Callable[[str], object]
BytesListener: TypeAlias = Callable[[bytes], object]
AuditCallback: TypeAlias = Callable[[AuditRecord], object]
Language: TypeAlias = Literal["python", "node", "bash"]
Manager: TypeAlias = Literal["pip", "npm"]
