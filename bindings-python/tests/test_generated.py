"""The generator of the option types and of the blocking classes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TOP = Path(__file__).parents[2]
PACKAGE = "bindings-python/python/cagekit"
GENERATOR_FILES = [
    "bindings-node/src",
    "cagekit-bridge/src/options",
    "cagekit-core/src/policy/keys.rs",
    "docs/policy.schema.json",
    "ruff.toml",
    "scripts/generators",
    PACKAGE,
]


def generate(top, *flags):
    command = [sys.executable, "-B", top / "scripts/generators/bindings.py", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def checkout(tmp_path):
    """A copy of the files that the generator reads and writes."""
    for name in GENERATOR_FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        copy = shutil.copytree if (TOP / name).is_dir() else shutil.copy
        copy(TOP / name, tmp_path / name)
    return tmp_path


def test_the_generated_files_are_current():
    checked = generate(TOP, "--check")
    assert checked.returncode == 0, checked.stderr


def test_a_new_method_reaches_the_blocking_class(checkout):
    with open(checkout / PACKAGE / "_async/files.py", "a") as source:
        source.write("    async def touch(self) -> None:\n")
        source.write('        await self._native_handle.acall(object, "files.touch")\n')
    assert "_blocking/files.py; run scripts/generate" in generate(checkout, "--check").stderr

    assert generate(checkout).returncode == 0
    expected = (
        '    def touch(self) -> None:\n        self._native_handle.call(object, "files.touch")\n'
    )
    assert (checkout / PACKAGE / "_blocking/files.py").read_text().endswith(expected)


def test_a_new_key_reaches_the_bridge_and_both_bindings(checkout):
    schema_file = checkout / "docs/policy.schema.json"
    schema = json.loads(schema_file.read_text())
    device_ids = {"type": "array", "items": {"type": "integer"}}
    schema["$defs"]["Gpu"] = {"type": "object", "properties": {"device_ids": device_ids}}
    schema["$defs"]["BackendKind"]["oneOf"].append({"const": "trial"})
    schema["properties"]["gpu"] = {"$ref": "#/$defs/Gpu"}
    schema["properties"]["warm_up"] = {"$ref": "#/$defs/Span", "description": "Says `warm_up`."}
    schema_file.write_text(json.dumps(schema))
    assert generate(checkout, "--check").returncode == 1

    assert generate(checkout).returncode == 0
    expected = {
        f"{PACKAGE}/_policy.py": [
            'warm_up: Duration | None\n    """Says `warm_up`."""',
            "device_ids: Sequence[int]",
            '"trial"',
        ],
        "bindings-node/src/policy.ts": [
            "/** Says `warmUp`. */\n  warmUp: Duration;",
            "warmUpMs: number;",
            "deviceIds: readonly number[];",
            '| "trial"',
        ],
        "cagekit-bridge/src/options/generated.rs": ['"warm_up",', '("gpu", &["device_ids"]),'],
    }
    for name, snippets in expected.items():
        for snippet in snippets:
            assert snippet in (checkout / name).read_text(), name
