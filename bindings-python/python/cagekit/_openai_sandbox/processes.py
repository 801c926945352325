"""The commands that the SDK starts, and then polls or types into."""

from __future__ import annotations

import asyncio
import codecs
import contextlib

from agents.sandbox.session.pty_types import PtyExecUpdate, truncate_text_by_tokens

from .._async.process import AsyncProcess
from .._denials import DenialWatch
from .._errors import CagekitError
from .._results import Exit
from .._streams import AsyncStream

_READ_BYTES = 1 << 16
# Between two polls, this many characters are kept from each end of the output.
_KEPT_CHARACTERS = 1 << 19


class _UnreadOutput:
    """Text that loses its middle when it grows, so that a command cannot fill the host's memory."""

    def __init__(self) -> None:
        self._start = ""
        self._end = ""
        self._length = 0

    def add(self, text: str) -> None:
        self._length += len(text)
        free = _KEPT_CHARACTERS - len(self._start)
        self._start += text[:free]
        self._end = (self._end + text[free:])[-_KEPT_CHARACTERS:]

    def take(self) -> str:
        dropped = self._length - len(self._start) - len(self._end)
        note = f"\n[{dropped} characters were left out.]\n" if dropped else ""
        text = self._start + note + self._end
        self._start = ""
        self._end = ""
        self._length = 0
        return text


class PolledProcess:
    """A running command, and the task that collects its output."""

    def __init__(
        self, process: AsyncProcess, denials: DenialWatch, *, has_tty: bool, timeout: float | None
    ) -> None:
        self.has_tty = has_tty
        self._process = process
        self._denials = denials
        self._output = _UnreadOutput()
        self._task = asyncio.create_task(self._run_to_end(timeout))

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    async def write(self, text: str, seconds: float) -> None:
        """Types into the terminal. If that fails, the next poll says why."""
        try:
            await asyncio.wait_for(self._process.write(text), seconds)
        except asyncio.TimeoutError:
            self._output.add("\n[The process is not reading, and may not get all the input.]\n")
        except (CagekitError, TypeError) as error:
            self._output.add(f"\n[The input was not sent: {error}]\n")

    async def poll(self, process_id: int, seconds: float, max_tokens: int | None) -> PtyExecUpdate:
        """Waits for the command to end, for up to `seconds`, and returns its new output."""
        await asyncio.wait([self._task], timeout=seconds)
        ended = self._task.result() if self.has_ended else None
        text, token_count = truncate_text_by_tokens(self._output.take(), max_tokens)
        if ended is not None and ended.exit_code != 0:
            text += "".join(f"\n[Network: {denial}]" for denial in self._denials)
            if ended.limit:
                text += f"\n[It met the `{ended.limit}` limit.]"
        return PtyExecUpdate(
            process_id=process_id if ended is None else None,
            output=text.encode(),
            exit_code=None if ended is None else ended.exit_code,
            original_token_count=token_count,
        )

    async def kill(self) -> None:
        """Ends the command and all that it started, and waits for that."""
        # If the sandbox has closed, the command has ended with it.
        with contextlib.suppress(CagekitError):
            self._process.kill()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _run_to_end(self, timeout: float | None) -> Exit:
        streams = (self._process.stdout, self._process.stderr)
        readers = asyncio.gather(*map(self._collect, streams), return_exceptions=True)
        try:
            if not self.has_tty:
                await self._process.close_stdin()
            try:
                ended = await asyncio.wait_for(self._process.wait(), timeout)
            except asyncio.TimeoutError:
                self._process.kill()
                self._output.add("\n[It timed out.]\n")
                ended = await self._process.wait()
            for error in await readers:
                if error is not None:
                    raise error
            return ended
        finally:
            readers.cancel()

    async def _collect(self, stream: AsyncStream) -> None:
        # A chunk may end in the middle of a character.
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while chunk := await stream.read(_READ_BYTES):
            self._output.add(decoder.decode(chunk))
        self._output.add(decoder.decode(b"", final=True))
