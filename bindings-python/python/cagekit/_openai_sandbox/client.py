"""The client, which holds the policy and starts a sandbox for each session."""

from __future__ import annotations

import functools
import uuid
from typing import TYPE_CHECKING, Literal

from agents.sandbox import Manifest
from agents.sandbox.session import SandboxSession, SandboxSessionState
from agents.sandbox.session.dependencies import Dependencies
from agents.sandbox.session.manager import Instrumentation
from agents.sandbox.session.sandbox_client import BaseSandboxClient, BaseSandboxClientOptions
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from pydantic import ConfigDict

from .._adapters import require_shell
from .._async_sandbox import AsyncSandbox
from .._errors import ConfigError
from .._options import Options
from .._policy import Mount
from .manifests import account_commands, mounts_of
from .session import CagekitSandboxSession, CagekitSandboxSessionState

if TYPE_CHECKING:
    from typing_extensions import Unpack


class CagekitSandboxClientOptions(BaseSandboxClientOptions):
    """The options of one session. The policy's keys go to `CagekitSandboxClient`."""

    model_config = ConfigDict(extra="forbid")

    type: Literal["cagekit"] = "cagekit"
    exposed_ports: tuple[int, ...] = ()
    """The ports inside the sandbox that `resolve_exposed_port` may forward."""


class CagekitSandboxClient(BaseSandboxClient[CagekitSandboxClientOptions | None]):
    """Gives each session a sandbox with these options, which are those of `Sandbox`.

    The policy is never part of a session's state. So a stored state holds none of the policy's
    secrets, and cannot loosen it.
    """

    backend_id = "cagekit"
    supports_default_options = True

    def __init__(
        self,
        *,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._instrumentation = instrumentation
        self._dependencies = dependencies
        self._options = options
        # Each session's sandbox and the mounts that its manifest gave it, for `resume` to find.
        self._started: dict[uuid.UUID, tuple[AsyncSandbox, list[Mount]]] = {}

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: CagekitSandboxClientOptions | None = None,
    ) -> SandboxSession:
        """Starts a sandbox. The session's `start` then puts the manifest's files in it."""
        if not isinstance(options, CagekitSandboxClientOptions | None):
            raise TypeError("`options` is another provider's; use CagekitSandboxClientOptions")
        manifest = Manifest() if manifest is None else manifest
        session_id = uuid.uuid4()
        state = CagekitSandboxSessionState(
            session_id=session_id,
            manifest=manifest,
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            exposed_ports=() if options is None else options.exposed_ports,
            workdir=None if manifest.root == Manifest().root else manifest.root,
        )
        return await self.resume(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Returns to a sandbox that this client still has open, or starts one for the snapshot."""
        if not isinstance(state, CagekitSandboxSessionState):
            raise TypeError("the state is another provider's; resume it with that one's client")
        state.assert_path_grants_rebound()
        self._started = {key: kept for key, kept in self._started.items() if not kept[0].is_closed}
        is_still_open = state.session_id in self._started
        if not is_still_open:
            await self._start_sandbox(state)
        sandbox, mounts = self._started[state.session_id]
        if mounts != mounts_of(state.manifest):
            cause = "the session's sandbox is still open with other host paths"
            raise ConfigError(f"{cause}; delete that session before you resume it")

        session = CagekitSandboxSession(
            state=state, sandbox=sandbox, restart=functools.partial(self._start_sandbox, state)
        )
        session._set_start_state_preserved(is_still_open)
        return self._wrap_session(session, instrumentation=self._instrumentation)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        """Closes a session's sandbox. Its snapshot stays."""
        inner = session._inner
        if not isinstance(inner, CagekitSandboxSession):
            raise TypeError("the session is another provider's; delete it with that one's client")
        await inner.shutdown()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, CagekitSandboxSessionState)

    async def _start_sandbox(self, state: CagekitSandboxSessionState) -> AsyncSandbox:
        mounts = mounts_of(state.manifest)
        options = self._options.copy()
        if mounts:
            additions = (options.get("add") or {}).copy()
            additions["mounts"] = [*(additions.get("mounts") or []), *mounts]
            options["add"] = additions
        if state.workdir is not None:
            options["workdir"] = state.workdir

        sandbox = await AsyncSandbox(**options)
        try:
            require_shell(sandbox, "a sandbox agent")
            # This refuses the users that the sandbox cannot have, before any session exists.
            account_commands(sandbox, state.manifest)
        except BaseException:
            await sandbox.close()
            raise
        # The policy's `workdir`, or bare mode, may put the workspace somewhere else.
        if state.manifest.root != sandbox.workdir:
            state.manifest = state.manifest.model_copy(update={"root": sandbox.workdir})
        self._started[state.session_id] = (sandbox, mounts)
        return sandbox
