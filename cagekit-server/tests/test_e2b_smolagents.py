"""smolagents' E2B executor, with a scripted model. Only `scripts/test --full` runs this."""

import zipfile

import pytest
from smolagents import ChatMessage, CodeAgent, Model, tool


class ScriptedModel(Model):
    """Answers each request with the next piece of code."""

    def __init__(self, *steps):
        super().__init__()
        self.steps = iter(steps)

    def generate(self, messages, **options):
        return ChatMessage(role="assistant", content=f"<code>\n{next(self.steps)}\n</code>")


@tool
def double(number: int) -> int:
    """Doubles a number.

    Args:
        number: The number to double.
    """
    return 2 * number


@pytest.fixture(autouse=True)
def server_with_a_wheel(serve, use_server, tmp_path_factory):
    """The executor runs pip, which here knows only a folder with the package `answers`."""
    wheels = tmp_path_factory.mktemp("wheels")
    wheels.chmod(0o755)
    with zipfile.ZipFile(wheels / "answers-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("answers.py", "HALF = 21")
        wheel.writestr(
            "answers-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: answers\nVersion: 1"
        )
        wheel.writestr("answers-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("answers-1.dist-info/RECORD", "")
    policy = f"""
        mounts = [{{ source = "{wheels}", target = "/wheels" }}]
        env = {{ PIP_NO_INDEX = "1", PIP_FIND_LINKS = "/wheels" }}
    """
    server = serve(policy=policy)
    use_server(server)
    return server


def test_an_agent_uses_packages_tools_and_variables(server_with_a_wheel):
    model = ScriptedModel(
        "import answers, os\nresult = double(answers.HALF)\nprint(os.getcwd())",
        "1 / 0",
        "final_answer({label: result})",
    )
    options = {"executor_type": "e2b", "additional_authorized_imports": ["answers"]}
    with CodeAgent([double], model, **options) as agent:
        assert agent.run("Work it out.", additional_args={"label": "sum"}) == {"sum": 42}
        _, first, second, _ = agent.memory.steps
        assert "/home/user" in first.observations
        assert "ZeroDivisionError" in str(second.error)
    assert server_with_a_wheel.client().ids() == []


def test_an_image_comes_back_as_an_image():
    code = r"""
        import struct, zlib
        from IPython.display import Image
        def chunk(data):
            return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))
        header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0))
        pixels = chunk(b"IDAT" + zlib.compress(bytes([0, 42])))
        Image(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND"))
    """
    with CodeAgent([], ScriptedModel(), executor_type="e2b") as agent:
        assert agent.python_executor(code).output.getpixel((0, 0)) == 42
