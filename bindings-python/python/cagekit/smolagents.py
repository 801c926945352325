"""An executor that runs the code of a smolagents `CodeAgent` in a sandbox."""

from __future__ import annotations

import base64
import contextlib
import json
import pickle
import uuid
from importlib import resources
from typing import TYPE_CHECKING, Any

from ._adapters import blocking_and_async, requires_extra
from ._async_sandbox import AsyncSandbox
from ._errors import CagekitError, ConfigError, FileError, SandboxClosed, SandboxLost
from ._options import Options
from ._results import CodeOutput
from ._sandbox import Sandbox
from ._smolagents import values
from ._types import Duration

with requires_extra("smolagents"):
    from smolagents import local_python_executor as framework  # type: ignore[import-untyped]
    from smolagents.utils import (  # type: ignore[import-untyped]
        BASE_BUILTIN_MODULES,
        truncate_content,
    )

    from ._smolagents.tool_source import source_of

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["CagekitExecutor"]

_MAX_IMAGES = 20
# This limits each image of a step, and all the images of an answer together.
_MAX_PIXELS = 64_000_000
# The major models' APIs all accept an image of this size.
_MAX_IMAGE_SIZE = (2000, 2000)

# The sources are read now, because a sandbox may later be able to write to these files.
_SOURCES = {
    name: (resources.files("cagekit._smolagents") / f"{name}.py").read_text()
    for name in ("values", "inside")
}
# This cell makes the sources a package in the interpreter. Tracebacks omit `<cagekit` files.
_INSTALL_CELL = f"""
def _install():
    import sys, types
    package = sys.modules["cagekit_smolagents"] = types.ModuleType("cagekit_smolagents")
    for name, source in {_SOURCES!r}.items():
        module = types.ModuleType("cagekit_smolagents." + name)
        module.__package__ = package.__name__
        exec(compile(source, "<cagekit " + name + ">", "exec"), vars(module))
        setattr(package, name, module)
_install()
del _install
"""
_INSIDE = "__import__('cagekit_smolagents').inside"


class CagekitExecutor(framework.PythonExecutor):  # type: ignore[misc]
    """Runs an agent's code and tools in a sandbox: `CodeAgent(..., executor=CagekitExecutor())`.

    Give it a sandbox, or the options for one that it starts and closes itself. `timeout` limits
    each step, and is the policy's `call_timeout` by default.
    """

    def __init__(
        self,
        sandbox: Sandbox | AsyncSandbox | None = None,
        *,
        timeout: Duration | None = None,
        max_print_outputs_length: int = 50_000,
        **options: Unpack[Options],
    ) -> None:
        if sandbox is not None and options:
            raise TypeError("a running sandbox cannot take options; give one or the other")
        self._owns_sandbox = sandbox is None
        self.sandbox = Sandbox(**options) if sandbox is None else blocking_and_async(sandbox)[0]
        # smolagents reads this for what a step printed before it failed.
        self.state = {"_print_outputs": ""}
        self._timeout = timeout
        self._max_log_length = max_print_outputs_length
        self._context = f"smolagents-{uuid.uuid4().hex[:12]}"
        self._is_prepared = False
        # What was sent is kept, to send again if the interpreter ends.
        self._tool_cells: dict[str, str] = {}
        self._variables: dict[str, str] = {}
        self._images: list[bytes] = []

        # The executor runs code directly, and so would bypass the policy's `tools`.
        if all(tool["name"] != "code_run" for tool in self.sandbox.tool_definitions()):
            self.cleanup()
            cause = "a CodeAgent runs code, and the policy's `tools` does not allow that"
            raise ConfigError(f"{cause}; add `code_run`")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.cleanup()

    def send_tools(self, tools: dict[str, Any]) -> None:
        """Rebuilds each tool in the sandbox from its source. No tool runs on the host."""
        self._prepare()
        for name, tool in tools.items():
            arguments = (name, type(tool).__name__, source_of(name, tool), BASE_BUILTIN_MODULES)
            cell = f"{_INSIDE}.define_tool(globals(), *{arguments!r})"
            self._run_setup(cell, f"the tool `{name}`")
            self._tool_cells[name] = cell

    def send_variables(self, variables: dict[str, Any]) -> None:
        """Copies variables into the sandbox."""
        self._prepare()
        for name, value in variables.items():
            try:
                encoded = json.dumps(values.encode(value, _pickled))
            except Exception as error:
                cause = f"the variable `{name}` cannot be copied to the sandbox ({error})"
                raise ConfigError(f"{cause}; pass plain data, or upload a file") from error
            self._send_variable(name, encoded)
            self._variables[name] = encoded

    def __call__(self, code_action: str) -> Any:
        """Runs one step's code. A failure raises `InterpreterError`, which the model is shown."""
        self.state["_print_outputs"] = ""
        self._images = []
        self._prepare()
        output = self._run_cell(code_action, self._timeout)
        self._images = output.images
        logs = self.state["_print_outputs"] = self._logs(output)

        for result in output.results:
            if values.ANSWER_TYPE in result:
                answer = _decode_answer(result[values.ANSWER_TYPE])
                return framework.CodeOutput(output=answer, logs=logs, is_final_answer=True)
        if not output.success or output.state_lost:
            raise framework.InterpreterError(truncate_content(_failure(output)))
        return framework.CodeOutput(output=output.value, logs=logs, is_final_answer=False)

    def show_images(self, step: Any) -> None:
        """Shows the model the images that a step made. Put it in the agent's `step_callbacks`."""
        pngs, self._images = self._images, []
        notes = []
        if len(pngs) > _MAX_IMAGES:
            notes.append(f"[Only the first {_MAX_IMAGES} of {len(pngs)} images are shown.]")
        for png in pngs[:_MAX_IMAGES]:
            try:
                image = values.PngReader(_MAX_PIXELS).read(png)
                image.thumbnail(_MAX_IMAGE_SIZE)
            except Exception as error:
                # PIL raises many kinds of exception for a damaged file.
                notes.append(f"[An image cannot be shown: {error}]")
            else:
                step.observations_images = [*(step.observations_images or []), image]
        if notes:
            step.observations = "\n".join([step.observations or "", *notes])

    def cleanup(self) -> None:
        """Ends the interpreter, and closes the sandbox unless it was given. The agent calls it."""
        self._is_prepared = False
        if self._owns_sandbox:
            self.sandbox.close()
            return
        with contextlib.suppress(SandboxClosed, SandboxLost):
            self.sandbox.close_context(self._context)

    def _prepare(self) -> None:
        """Gives a new interpreter the tools and variables that have been sent so far."""
        if self._is_prepared:
            return
        self._run_setup(_INSTALL_CELL, "the executor")
        for name, encoded in self._variables.items():
            self._send_variable(name, encoded)
        for name, cell in self._tool_cells.items():
            self._run_setup(cell, f"the tool `{name}`")
        self._is_prepared = True

    def _send_variable(self, name: str, encoded: str) -> None:
        # The value goes through a file, because the audit log keeps the whole code of a cell.
        path = f"~/.smolagents-{uuid.uuid4().hex}.json"
        self.sandbox.files.write(path, encoded)
        try:
            cell = f"{_INSIDE}.load_variable(globals(), {name!r}, {path!r})"
            self._run_setup(cell, f"the variable `{name}`")
        finally:
            with contextlib.suppress(FileError):
                self.sandbox.files.remove(path)

    def _run_setup(self, cell: str, subject: str) -> None:
        was_prepared = self._is_prepared
        output = self._run_cell(cell, None)
        if was_prepared and output.state_lost:
            # The interpreter has ended since the last step, and the new one is empty.
            self._prepare()
            output = self._run_cell(cell, None)
        if not output.success:
            error = output.error
            reason = f"{error.name}: {error.message}" if error else _failure(output)
            cure = "give the sandbox what it needs, in its image or with `executor.sandbox.install`"
            raise ConfigError(f"{subject} cannot be set up in the sandbox ({reason}); {cure}")

    def _run_cell(self, code: str, timeout: Duration | None) -> CodeOutput:
        try:
            output = self.sandbox.run_code(code, context=self._context, timeout=timeout)
        except CagekitError:
            raise
        except BaseException:
            # An interrupted call ends its interpreter.
            self._is_prepared = False
            raise
        if output.state_lost:
            self._is_prepared = False
        return output

    def _logs(self, output: CodeOutput) -> str:
        logs: str = truncate_content(output.stdout + output.stderr, self._max_log_length)
        notes = [f"[Network: {denial}]\n" for denial in output.denials]
        if output.truncated:
            notes.append("[Some output was too large, and was left out.]\n")
        return logs + "".join(notes)


def _pickled(value: object) -> list[str]:
    """Pickles a value on its way into the sandbox. Nothing that comes out is ever unpickled."""
    return ["pickle", base64.b64encode(pickle.dumps(value, protocol=4)).decode()]


def _decode_answer(encoded: str) -> Any:
    try:
        return values.decode(
            json.loads(encoded), {"image": values.PngReader(_MAX_PIXELS).read_base64}
        )
    except Exception as error:
        # The sandbox chooses the data, so any step of the decoding can fail.
        cause = f"the final answer cannot be read ({str(error)[:200]})"
        raise framework.InterpreterError(f"{cause}; give a smaller or simpler value") from error


def _failure(output: CodeOutput) -> str:
    """Tells the model why a cell failed."""
    lines = []
    error = output.error
    if error and error.name == "FinalAnswer":
        lines.append("The answer did not fit beside the step's other results. Give it by itself.")
    elif error:
        lines.append(error.traceback.rstrip() or f"{error.name}: {error.message}")
    if output.timed_out:
        lines.append("The code timed out. Do less in one step.")
    if output.limit:
        lines.append(f"The code met the sandbox's `{output.limit}` limit.")
    if output.state_lost:
        lines.append(
            "The interpreter ended, so the variables and imports of earlier steps are gone."
            " The tools, the task's own variables and the files are still there."
        )
    return "\n".join(lines)
