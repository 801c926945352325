"""Each key of the stored policy files resolves to the value that it had in the release."""

import json
import re
from fractions import Fraction

import pytest

import policy_folder
from stored_data import COMMAND, V1, assert_contains, copy, output_of, read_json

# A case lists only what its files or their profiles set, so a default is free to change.
CASES = [
    pytest.param(file, case.get("profile"), case["resolved"], id=f"{file}:{case.get('profile')}")
    for path in sorted((V1 / "policies/expected").iterdir())
    for case in read_json(path)
    for file in case["files"]
]

BYTES = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
BYTES |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
NANOSECONDS |= {"min": 60 * 10**9, "h": 3600 * 10**9, "d": 86400 * 10**9}

SIZE_KEYS = {"memory", "disk", "max_output"}
DURATION_KEYS = {"call_timeout", "lifetime", "idle_timeout"}
ORDERED_KEYS = {"args", "hide"}


@pytest.fixture(autouse=True)
def _prepare_folder(tmp_path, monkeypatch):
    policy_folder.prepare(tmp_path, monkeypatch)


def resolve(file, folder, *flags):
    policy = copy(f"policies/{file}", folder)
    printed = output_of(COMMAND, "validate", "--json", "--config", policy, *flags)
    return json.loads(printed.replace(str(folder), "TOP"))


def amount(text, units):
    number, unit = re.fullmatch(r"([\d.]+) ?(\w+)", text).groups()
    return Fraction(number) * units[unit]


def meaning(key, value):
    """Drops what the manual leaves open: the unit that is printed, and the order of a set."""
    if key in SIZE_KEYS:
        return amount(value, BYTES)
    if key in DURATION_KEYS:
        return amount(value, NANOSECONDS)
    if isinstance(value, list) and key not in ORDERED_KEYS:
        return sorted(value)
    return value


@pytest.mark.parametrize(("file", "profile", "expected"), CASES)
def test_each_key_has_its_value(file, profile, expected, tmp_path):
    flags = ["--profile", profile] if profile else []
    resolved = resolve(file, tmp_path, *flags)

    for key, value in expected.items():
        # cagekit adds mounts and variables of its own to those that the file asks for.
        if key == "mounts":
            mounts = [
                (mount["source"], mount["target"], mount["readonly"]) for mount in resolved[key]
            ]
            for source, mount in value.items():
                assert (source, mount["target"], mount["readonly"]) in mounts
        elif key == "env":
            assert set(value) <= set(resolved[key])
        else:
            assert_contains(meaning(key, resolved[key]), meaning(key, value), key)


def test_a_build_script_is_the_same_in_each_format(tmp_path):
    """The script is printed only as a hash, whose kind is not promised."""
    files = ["docker.toml", "docker.yaml", "docker.json"]
    scripts = {resolve(file, tmp_path)["build_script"] for file in files}
    assert len(scripts) == 1
    assert None not in scripts


def test_other_spellings_of_a_rule_are_accepted(tmp_path):
    """How such a rule is printed is not promised, so only their number is compared."""
    assert len(resolve("spellings.toml", tmp_path)["network"]) == 2


@pytest.mark.parametrize("file", ["nulls.json", "nulls.yaml", "empty.json", "empty.yaml"])
def test_a_file_that_sets_nothing_gives_the_default_policy(file, tmp_path):
    resolved = resolve(file, tmp_path)
    default = resolve("empty.toml", tmp_path)
    # The default `id` is random, and that of a later key may be too.
    keys = read_json("policies/nulls.json").keys() - {"id"}
    assert "memory" in resolved
    assert {key: resolved.get(key) for key in keys} == {key: default.get(key) for key in keys}
