"""The error classes. The tests of each feature raise those that are not raised here."""

import errno
import pickle
import subprocess
import sys
from pathlib import Path

import cagekit
import pytest

CODES = """
    AuditFailed BackendUnavailable CommandFailed ConfigError Exhausted InvalidArgument PolicyDenied
    SandboxClosed SandboxLost SnapshotFailed ToolFailed
"""


def test_each_code_is_a_class():
    assert issubclass(cagekit.CagekitError, Exception)
    for code in CODES.split():
        error_class = getattr(cagekit, code)
        assert issubclass(error_class, cagekit.CagekitError)
        assert error_class("a message").code == code


async def test_a_file_error_is_also_pythons_own(sb, done):
    with pytest.raises(FileNotFoundError) as caught:
        await done(sb.files.read("missing"))
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, cagekit.FileError)
        assert isinstance(error, cagekit.CagekitError)
        assert (error.code, error.errno, error.filename) == ("ENOENT", errno.ENOENT, "missing")
    with pytest.raises(IsADirectoryError):
        await done(sb.files.read("."))


async def test_a_wrong_option_is_a_config_error(start):
    with pytest.raises(cagekit.ConfigError) as wrong_value:
        await start(memory="1MiB")
    assert isinstance(wrong_value.value, ValueError)
    with pytest.raises(cagekit.ConfigError, match="no_such_option") as unknown:
        await start(no_such_option=True)
    assert isinstance(unknown.value, TypeError)
    assert (wrong_value.value.code, unknown.value.code) == ("ConfigError", "ConfigError")


async def test_a_wrong_argument_is_a_value_error_or_a_type_error(sb, done):
    with pytest.raises(cagekit.InvalidArgument) as caught:
        await done(sb.run("true", timeout="soon"))
    assert isinstance(caught.value, ValueError)
    with pytest.raises(TypeError, match="cmd"):
        await done(sb.run(7))


def test_a_sandbox_runs_out_of_forwarded_ports():
    with cagekit.Sandbox() as sb:
        assert sb.forward(1024).port > 0
        with pytest.raises(cagekit.Exhausted):
            list(map(sb.forward, range(1025, 65536)))


def test_a_killed_sandbox_is_lost():
    program = Path(__file__).with_name("lose_a_sandbox.py")
    result = subprocess.run([sys.executable, program], capture_output=True, text=True, timeout=120)
    assert result.stdout == "SandboxLost\n", result.stderr
