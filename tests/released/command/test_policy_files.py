"""`init`, `trust`, `validate`, and which policy file a run uses."""

import pytest

from command import FAILED, FOUND_A_FAULT

SHOW = "echo ${FROM:-nowhere}"


@pytest.fixture
def local_file(cagekit):
    return cagekit.write("project/cagekit.toml", 'env.FROM = "file"')


def test_init_writes_a_valid_file_and_trusts_it(cagekit):
    cagekit("init")
    cagekit("validate")
    cagekit("run", "true")
    # Only a file that was trusted stops a run by changing.
    with (cagekit.project / "cagekit.toml").open("a") as file:
        file.write("# A change.\n")
    cagekit("run", "true", status=FAILED)


def test_init_replaces_no_file(cagekit, local_file):
    cagekit("init", status=FAILED)
    assert local_file.read_text() == 'env.FROM = "file"'


def test_init_starts_from_a_profile(cagekit):
    cagekit("init", "--profile", "no-such-profile", status=FAILED)
    cagekit("init", "--profile", "python-eval")
    assert cagekit.json("validate", "--json")["profile"] == "python-eval"


def test_the_local_file_is_used_only_while_it_is_trusted(cagekit, local_file):
    assert cagekit.sh(SHOW) == "nowhere"
    cagekit("trust")
    assert cagekit.sh(SHOW) == "file"
    assert cagekit("shell", input=SHOW).stdout == "file\n"
    cagekit("trust", "--forget")
    assert cagekit.sh(SHOW) == "nowhere"


def test_a_changed_file_stops_a_run_until_it_is_trusted_again(cagekit, local_file):
    cagekit("trust")
    local_file.write_text('env.FROM = "change"')
    assert cagekit.sh(SHOW, status=FAILED) == ""
    cagekit("trust")
    assert cagekit.sh(SHOW) == "change"


def test_a_missing_file_stops_a_run_until_it_is_forgotten(cagekit, local_file):
    cagekit("trust")
    local_file.unlink()
    assert cagekit.sh(SHOW, status=FAILED) == ""
    cagekit("trust", "--forget")
    assert cagekit.sh(SHOW) == "nowhere"


def test_no_config_leaves_the_local_file_aside(cagekit, local_file):
    cagekit("trust")
    assert cagekit.sh(SHOW, "--no-config") == "nowhere"
    assert cagekit("shell", "--no-config", input=SHOW).stdout == "nowhere\n"


def test_trust_is_recorded_in_the_data_folder(cagekit, local_file):
    cagekit("trust")
    assert list((cagekit.top / "data/cagekit/trusted").iterdir())
    unset = {"XDG_DATA_HOME": None}
    assert cagekit.sh(SHOW, env=unset) == "nowhere"
    cagekit("trust", env=unset)
    assert list((cagekit.home / ".local/share/cagekit/trusted").iterdir())
    assert cagekit.sh(SHOW, env=unset) == "file"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("policy.toml", 'env.FROM = "named"'),
        ("policy.yaml", "env: {FROM: named}"),
        ("policy.yml", "env: {FROM: named}"),
        ("policy.json", '{"env": {"FROM": "named"}}'),
    ],
)
def test_a_named_file_needs_no_trust_and_wins(cagekit, local_file, name, text):
    cagekit("trust")
    assert cagekit.sh(SHOW, "-c", cagekit.write(name, text)) == "named"


def test_validate_lists_every_error_and_exits_with_1(cagekit, local_file):
    cagekit("validate")
    local_file.write_text('memory = "plenty"\nno_such_key = 1')
    errors = cagekit("validate", status=FOUND_A_FAULT).stderr
    assert "memory" in errors
    assert "no_such_key" in errors
    cagekit("validate", "-c", "missing.toml", status=FOUND_A_FAULT)
    cagekit("run", "-c", local_file, "true", status=FAILED)


@pytest.mark.parametrize(
    ("profile", "program", "variable"),
    [("claude-code", "claude", "ANTHROPIC_API_KEY"), ("codex", "codex", "OPENAI_API_KEY")],
)
def test_an_agents_profile_keeps_its_key_as_a_secret(cagekit, profile, program, variable):
    key = "a-dummy-key-for-the-tests"
    flags = ["-c", cagekit.write("empty.toml", ""), "--profile", profile]
    policy = cagekit.json("validate", "--json", *flags, env={variable: key})
    assert policy["command"] == program
    assert variable in policy["secrets"]
    assert key not in str(policy)
