"""The classes against the Rust API. scripts/lib/binding_api.py says how the two correspond."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import cagekit
import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/lib/binding_api.py"
API = json.loads(subprocess.check_output([sys.executable, SCRIPT]))

# `Busy` and `DenialWatch` never wait, so each has one form.
CLASS_NAMES = [*API, *(f"Async{name}" for name in API if name not in ("Busy", "DenialWatch"))]


def public_members(class_name, sb):
    cls = getattr(cagekit, class_name)
    members = set(dir(cls))
    # These two set public attributes in `__init__`, so only an instance shows them.
    if class_name.endswith("Process"):
        members.update(vars(cls(sb.spawn("true")._native_handle)))
    if class_name.endswith("SnapshotStore"):
        members.update(vars(cls()))
    # `AsyncSandbox.create` is a form of the constructor.
    return {name for name in members if not name.startswith("_") and name != "create"}


@pytest.mark.parametrize("class_name", CLASS_NAMES)
def test_a_class_has_the_calls_that_rust_has(class_name, sb):
    expected = set(API[class_name.removeprefix("Async")]) - {"constructor"}
    assert public_members(class_name, sb) == expected


@pytest.mark.parametrize("class_name", CLASS_NAMES)
def test_a_call_has_the_options_that_rust_has(class_name):
    cls = getattr(cagekit, class_name)
    missing = []
    for member, options in API[class_name.removeprefix("Async")].items():
        for option in options:
            function = cls if member == "constructor" else getattr(cls, member)
            if option not in inspect.signature(function).parameters:
                missing.append(f"{member}({option})")
    assert missing == []
