"""Copies the stored data, runs the command on it, and compares what comes back."""

import json
import os
import subprocess
from pathlib import Path

V1 = Path(__file__).resolve().parent / "v1"
COMMAND = os.path.abspath(os.environ["CAGEKIT_TEST_COMMAND"])
PRIVATE = 0o600

# This limit only keeps a fault from hanging the suite.
TIMEOUT_SECONDS = 120


def read_json(name):
    return json.loads((V1 / name).read_bytes())


def copy(name, folder, mode=0o644):
    """Copies a stored file into a folder, because opening the original could migrate it.

    Git does not keep modes, so pass `PRIVATE` for a file that cagekit wrote with that mode.
    """
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / Path(name).name
    target.write_bytes((V1 / name).read_bytes())
    target.chmod(mode)
    return target


def unpack(name, folder):
    """Unpacks a stored archive into a folder, as files of the current user.

    Folders are stored as archives because git keeps neither modes nor empty folders.
    """
    folder.mkdir(parents=True, exist_ok=True)
    output_of("tar", "--no-same-owner", "-xpf", V1 / name, "-C", folder)
    return folder


def run(*words):
    return subprocess.run(
        [str(word) for word in words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=TIMEOUT_SECONDS,
        check=False,
    )


def output_of(*words):
    """Runs a program that must succeed, and returns its standard output."""
    result = run(*words)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_contains(actual, expected, where="the value"):
    """Asserts equality, except that a later release may add members to any object."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict), where
        for name, value in expected.items():
            assert name in actual, f"{where} lacks {name!r}"
            assert_contains(actual[name], value, f"{where}[{name!r}]")
    elif isinstance(expected, list):
        assert isinstance(actual, list), where
        assert len(actual) == len(expected), where
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{where}[{index}]")
    else:
        assert actual == expected, where
