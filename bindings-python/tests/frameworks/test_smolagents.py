import base64
import datetime
import decimal
import fractions
import json
import pickle
import sys
import threading
from pathlib import Path

import cagekit
import numpy
import PIL.Image
import pytest
from cagekit.smolagents import CagekitExecutor
from scripted_smolagents import ScriptedModel
from smolagents import CodeAgent, FinalAnswerTool, Tool, tool
from smolagents.local_python_executor import InterpreterError


def agent_of(executor, *steps, tools=(), **options):
    model = ScriptedModel(*steps)
    return CodeAgent(list(tools), model, executor=executor, verbosity_level=-1, **options)


@pytest.fixture
def executor():
    with CagekitExecutor() as started:
        started.send_tools({"final_answer": FinalAnswerTool()})
        yield started


@tool
def folder_of(name: str) -> str:
    """Returns a file's full path.

    Args:
        name: The file's name.
    """
    import os

    return os.path.abspath(name)


class Multiply(Tool):
    name = "multiply"
    description = "Multiplies a number."
    inputs = {"number": {"type": "integer", "description": "The number."}}  # noqa: RUF012
    output_type = "integer"

    def __init__(self, factor=7):
        super().__init__()
        self.factor = factor

    def setup(self):
        self.offset = 0

    def forward(self, number):
        return number * self.factor + self.offset


class Shout(FinalAnswerTool):
    def forward(self, answer):
        return answer.upper()


def test_an_agent_uses_its_tools_and_variables_and_sees_its_errors():
    executor = CagekitExecutor(memory="512MiB")
    steps = [
        "x = multiply(start)\nprint('x is', x)\nfolder_of(name='a')",
        "print('before' + ' it')\n1 / 0",
        "import socket\nsocket.gethostbyname('denied.test')",
        "final_answer(multiply({'number': x}))",
    ]
    with agent_of(executor, *steps, tools=[folder_of, Multiply()]) as agent:
        assert agent.run("Go.", additional_args={"start": 6}) == 294
    shown = "\n".join(agent.model.parts("text"))
    for phrase in "x is 42", "/workspace/a", "before it", "ZeroDivisionError", "add `denied.test`":
        assert phrase in shown
    assert executor.sandbox.is_closed


def test_a_given_sandbox_is_shared_but_its_variables_are_not(sb):
    sb.run_code("mine = 1")
    code = "open('note', 'w').write('hi')\nfinal_answer('mine' in globals())"
    with agent_of(CagekitExecutor(sb), code, "final_answer('again')") as agent:
        assert agent.run("Go.") is False
        assert agent.run("Go on.") == "again"
    assert sb.files.read_text("note") == "hi"
    assert sb.run_code("mine").value == "1"
    assert sb.run("cat /proc/[0-9]*/comm | grep -c python").stdout == "1\n"


def test_a_final_answer_tool_of_your_own_runs(executor):
    assert agent_of(executor, "final_answer('hi')", tools=[Shout()]).run("Go.") == "HI"


@pytest.mark.parametrize("clause", ["except Exception", "except"])
def test_a_final_answer_cannot_be_caught(executor, clause):
    result = executor(f"print('a')\ntry:\n final_answer(1)\n{clause}:\n final_answer(2)")
    assert (result.output, result.logs, result.is_final_answer) == (1, "a\n", True)


def test_values_go_in_and_come_out(executor):
    value = {
        "plain": [None, True, 1 << 70, float("inf"), "é\ud800", ["dict", []]],
        (1, 2): {b"\xff", frozenset([1j]), decimal.Decimal("0.1"), fractions.Fraction(1, 3)},
        "times": [datetime.datetime(2020, 1, 2, 3), datetime.date.min, datetime.timedelta(1, 2)],
        "long": "x" * (3 << 20),
    }
    image = PIL.Image.new("RGB", (3, 2), "red")
    array = numpy.eye(2, dtype="int16")
    executor.send_variables({"value": value, "image": image, "array": array, "path": Path("a/b")})
    answer = executor("final_answer([value, image, array * 2, array.sum(), path.parent])").output
    assert answer[0] == value
    assert answer[1].tobytes() == image.tobytes()
    assert (answer[2].dtype, answer[2].tolist()) == ("int16", [[2, 0], [0, 2]])
    assert answer[3:] == [2, "a"]
    assert executor.sandbox.run("ls -A ~ | grep smolagents").stdout == ""


def test_an_answer_that_cannot_leave_is_the_models_error(executor):
    with pytest.raises(InterpreterError, match="type object cannot leave"):
        executor("final_answer([object()])")
    with pytest.raises(InterpreterError, match="over 30 MiB"):
        executor("final_answer('x' * (31 << 20))")
    with pytest.raises(InterpreterError, match="too many pixels"):
        executor("import PIL.Image\nfinal_answer([PIL.Image.new('1', (6000, 6000))] * 2)")


def test_a_malformed_answer_is_refused_and_never_unpickled(executor):
    answers = [
        ["pickle", base64.b64encode(pickle.dumps(1)).decode()],
        ["array", ["U999999999", "a"]],
        ["image", base64.b64encode(b"GIF89a").decode()],
        ["set", [index * sys.hash_info.modulus for index in range(200)]],
        [],
    ]
    for text in [*map(json.dumps, answers), "[" * 100_000]:
        with pytest.raises(InterpreterError, match="cannot be read"):
            executor(f"display({{'application/x-cagekit-answer': {text!r}}}, raw=True)")


def test_a_timeout_keeps_the_variables_and_long_logs_are_cut(sb):
    executor = CagekitExecutor(sb, timeout=0.5, max_print_outputs_length=100)
    with pytest.raises(InterpreterError, match="timed out"):
        executor("x = 1\nimport time\ntime.sleep(60)")
    result = executor("print('a' * 9999)\nx")
    assert result.output == "1"
    assert "truncated" in result.logs
    assert len(result.logs) < 300


def test_the_tools_and_variables_return_after_the_interpreter_ends(executor, eventually):
    executor.send_variables({"given": 1})
    with pytest.raises(InterpreterError, match="earlier steps are gone"):
        executor("made = 2\nimport os\nos._exit(1)")
    assert executor("final_answer([given, 'made' in globals()])").output == [1, False]

    pid = executor("import os\nos.getpid()").output
    executor.sandbox.run(f"kill -9 {pid}", check=True)
    eventually(lambda: not executor.sandbox.run(f"kill -0 {pid}").success)
    executor.send_variables({"later": 3})
    assert executor("final_answer([given, later])").output == [1, 3]


def test_images_reach_the_model_and_the_user(executor):
    steps = [
        "import matplotlib.pyplot as p\np.plot([1])\n1 / 0",
        "display({'image/png': b'\\x89PNG\\r\\n\\x1a\\n damaged'}, raw=True)",
        "p.plot([2])\nfinal_answer(p.gcf())",
    ]
    agent = agent_of(executor, *steps, step_callbacks=[executor.show_images])
    assert agent.run("Go.").to_raw().width > 100
    (image,) = agent.model.parts("image")
    assert image.width > 100
    assert "An image cannot be shown" in "".join(agent.model.parts("text"))


def test_what_cannot_work_is_refused_before_the_model_is_asked(executor, sb):
    @tool
    def needs_a_package() -> str:
        """Uses a package that the sandbox lacks."""
        import not_installed

        return not_installed.name

    @tool
    def needs_the_host() -> str:
        """Uses a variable of the host's."""
        return sb.id

    helper = agent_of(executor, name="helper", description="Helps.")
    for options, phrase in [
        ({"tools": [Multiply(factor=2)]}, "was given `factor`"),
        ({"tools": [needs_a_package]}, "not_installed"),
        ({"tools": [needs_the_host]}, "cannot be sent"),
        ({"managed_agents": [helper]}, "managed agent"),
    ]:
        with pytest.raises(cagekit.ConfigError, match=phrase):
            agent_of(executor, **options).run("Go.")
    with pytest.raises(cagekit.ConfigError, match="`lock` cannot be copied"):
        executor.send_variables({"lock": threading.Lock()})
    with pytest.raises(cagekit.ConfigError, match="code_run"):
        CagekitExecutor(tools=["file_read"])
    with pytest.raises(TypeError, match="one or the other"):
        CagekitExecutor(sb, memory="1GiB")
