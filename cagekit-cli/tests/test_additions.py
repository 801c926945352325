"""The policy key `add`, and the lines of `init` that use it."""

import json
import re
from pathlib import Path

import pytest
import tomllib

BUILT_IN_PROFILES = Path(__file__).parents[2] / "cagekit-core/src/policy/profiles.toml"
PROFILES = list(tomllib.loads(BUILT_IN_PROFILES.read_text())["profiles"])
DUMMY_KEYS = dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GITHUB_TOKEN"], "a-dummy-key")


def resolved_policy(cagekit, *flags):
    policy = json.loads(cagekit("validate", "--json", *flags, env=DUMMY_KEYS)[0])
    del policy["id"]
    return policy


@pytest.mark.parametrize("profile", [None, *PROFILES])
def test_each_line_of_init_keeps_what_the_profile_has(cagekit, profile):
    cagekit("init", *(["--profile", profile] if profile else []))
    file = cagekit.project / "cagekit.toml"
    text = file.read_text()
    before = resolved_policy(cagekit)
    lines = re.findall(r"(?m)^# ((?!profile)\S+ = .*)$", text)
    assert len(lines) == 7
    for line in lines:
        file.write_text(text.replace(f"# {line}", line))
        written = tomllib.loads(line)
        expected = before | written
        for key, added in expected.pop("add", {}).items():
            if key == "secrets":
                added = {name: {"send_to": secret["send_to"]} for name, secret in added.items()}
                expected[key] = before[key] | added
            elif key != "toolchains":  # The system's Python needs no mount.
                expected[key] = (before[key] or []) + added
        after = resolved_policy(cagekit)
        if "toolchains" in line:
            expected["env"] = after["env"]
            assert set(after["env"]) >= set(before["env"])
        if "memory" in written:
            expected["disk"] = "4GiB"
        assert after == expected, line


def test_the_agent_keeps_its_key_with_every_line_uncommented(cagekit):
    cagekit("init", "--profile", "claude-code")
    file = cagekit.project / "cagekit.toml"
    file.write_text(re.sub(r"(?m)^# (\S+ = )", r"\1", file.read_text()))
    assert "changed" in cagekit("run", "true", env=DUMMY_KEYS, code=125)[1]
    cagekit("trust")
    (cagekit.project / ".env.local").write_text("private")
    words = cagekit.sh(
        "cat .env.local; echo $ANTHROPIC_API_KEY $GITHUB_TOKEN", env=DUMMY_KEYS
    ).split()
    assert len(words) == 2
    assert not any("dummy" in word or "private" in word for word in words)


@pytest.mark.parametrize("key", ["add.mounts", "profile = 'own'\nprofiles.own.add.mounts"])
def test_trust_does_not_cover_a_link_in_an_added_mount(cagekit, key):
    mount = "{ source = 'data', target = '/data' }"
    (cagekit.project / "cagekit.toml").write_text(f"workspace = 'work'\n{key} = {mount}")
    for name in "work", "real":
        (cagekit.project / name).mkdir()
    cagekit("trust")
    link = cagekit.project / "data"
    link.symlink_to("real")
    cagekit("run", "ls", "/data")
    link.unlink()
    link.symlink_to(cagekit.home)
    assert "leaves this folder" in cagekit("run", "ls", "/data", code=125)[1]


def test_a_file_with_an_added_secrets_value_is_hidden(cagekit):
    file = cagekit.project / "p.toml"
    file.write_text("add.env.KEY = 'a-canary'")
    assert "a-canary" in cagekit.sh("cat p.toml", "-c", file)
    file.write_text("add.secrets.KEY = { value = 'a-canary', send_to = 'a.test' }")
    assert cagekit.sh("cat p.toml", "-c", file) == ""


def test_a_flag_adds_after_the_files_additions(cagekit):
    text = "profile = 'coding-agent'\nadd = { network = 'a.test', env.A = 'file', env.B = 'file' }"
    (cagekit.project / "cagekit.toml").write_text(text)
    assert resolved_policy(cagekit, "-n", "b.test")["network"] == ["github", "a.test", "b.test"]
    assert cagekit.sh("echo $A $B", "-c", "cagekit.toml", "-e", "A=flag") == "flag file\n"
