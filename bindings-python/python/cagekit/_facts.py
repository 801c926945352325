"""What a sandbox can say of itself without waiting."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from ._commands import Place
from ._handle import Remote
from ._options import Protection
from ._results import Status, ToolDefinition

if TYPE_CHECKING:
    from typing_extensions import Self


class Facts(Place):
    @classmethod
    def _of(cls, remote: Remote) -> Self:
        sandbox = cls.__new__(cls)
        sandbox._remote = remote
        return sandbox

    @property
    def id(self) -> str:
        """Its name."""
        return self._remote.query(str, "id")

    @property
    def backend(self) -> str:
        """The name of the backend that runs it."""
        return self._remote.query(str, "backend")

    @property
    def enforcement(self) -> dict[Protection, Status]:
        """How far each protection really holds."""
        report = self._remote.query(dict[Protection, Any], "enforcement")
        return {protection: Status(**status) for protection, status in report.items()}

    @property
    def is_closed(self) -> bool:
        """Whether it has been closed, has expired, or is known to be lost."""
        return self._remote.query(bool, "is_closed")

    def tool_definitions(self) -> list[ToolDefinition]:
        """The tools that the policy allows, to offer to a model."""
        return self._remote.query(list[ToolDefinition], "tool_definitions")

    def __repr__(self) -> str:
        if "_remote" not in vars(self):
            return f"<{type(self).__name__}, not started>"
        state = ", closed" if self.is_closed else ""
        return f"<{type(self).__name__} {self.id} on {self.backend}{state}>"

    def __deepcopy__(self, _memo: object) -> Self:
        """Frameworks copy the objects that hold a sandbox, and mean the same sandbox."""
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sandbox cannot be pickled; pass a snapshot, and start one from that")
