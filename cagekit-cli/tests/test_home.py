"""`--home`, pruning homes, the profiles in bare mode, and `doctor`'s AppArmor profile."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

BARE = ["--landlock-mode", "bare"]


def homes(cagekit):
    """The names of the projects that have a home."""
    entries = (cagekit.home / ".local/share/cagekit/homes").iterdir()
    return sorted(entry.name.split("-")[0] for entry in entries)


def test_a_policy_file_names_a_home_by_word_or_by_relative_path(cagekit):
    (cagekit.home / "kept").mkdir()
    for home in "project", "kept", "fresh":
        (cagekit.home / "p.toml").write_text(f"home = '{home}'")
        cagekit.sh(f"echo {home} >> ~/file", "-c", "../p.toml")
    assert (cagekit.home / "kept/file").read_text() == "kept\n"
    assert cagekit.sh("cat ~/file", "--home", "../kept") == "kept\n"
    assert cagekit.sh("cat ~/file", "--home", "project", *BARE) == "project\n"


@pytest.mark.alone
def test_prune_deletes_homes_only_when_asked(cagekit):
    for name in "abc":
        (cagekit.home / name).mkdir()
        cagekit.sh("true", "--home", "project", cwd=cagekit.home / name)
    (cagekit.home / "a").rmdir()

    no_docker = {"DOCKER_HOST": f"unix://{cagekit.home}/none.sock"}
    cagekit("prune", "--older-than", "1d", env=no_docker, code=125)
    for flags, left in [
        (["--snapshots"], "abc"),
        (["--homes", "--older-than", "1d"], "abc"),
        (["--orphaned-homes"], "bc"),
        (["--home-of", "../b"], "c"),
        (["--homes"], ""),
    ]:
        cagekit("prune", *flags, env=no_docker)
        assert homes(cagekit) == list(left), flags


@pytest.mark.alone
def test_prune_says_which_homes_it_did_not_delete(cagekit):
    def prune(folder, code=0):
        no_docker = {"DOCKER_HOST": f"unix://{cagekit.home}/none.sock"}
        return "".join(cagekit("prune", "--home-of", folder, env=no_docker, code=code))

    assert 'There is no home for the project "."' in prune(".")
    for name in "app", "app/sub", "apple":
        (cagekit.project / name).mkdir()
        cagekit.sh("true", "--home", "project", cwd=cagekit.project / name)

    assert 'there is no folder "ap", and no home' in prune("ap", code=125)
    output = prune("app")
    assert "Removed the home" in output
    assert "no home" not in output
    assert re.findall('The home of "(.*)" remains', output) == ["app/sub"]
    assert "There is no home" in prune("app")

    (cagekit.project / "app/sub").rmdir()
    assert "Removed the home" in prune("app/sub")
    assert homes(cagekit) == ["apple"]


def test_a_home_that_is_or_contains_the_callers_own_gets_a_warning(cagekit):
    (cagekit.home / "outer/own/kept").mkdir(parents=True)
    (cagekit.home / "link").symlink_to("outer/own")
    env = {"HOME": str(cagekit.home / "link"), "XDG_DATA_HOME": str(cagekit.home / "data")}
    for home, is_own in ("outer/own", True), ("outer", True), ("outer/own/kept", False):
        flags = ["--home", cagekit.home / home]
        notes = cagekit("run", *flags, "--", "sh", "-c", "echo ran >&2", env=env)[1]
        assert ("`--home project`" in notes.splitlines()[0]) == is_own, notes


def test_bare_mode_names_the_file_that_it_cannot_hide(cagekit):
    subprocess.run(["git", "init", "-q", cagekit.project], check=True)
    (cagekit.project / "dev.pem").write_text("dummy")
    flags = ["--profile", "claude-code", *BARE, "--hide", "*.pem"]
    refusal = cagekit("run", *flags, "--", "true", code=125)[1]
    assert re.search(r'cannot hide "[^"]*/dev\.pem"', refusal), refusal


def test_only_a_profiles_home_gives_way_to_a_data_folder_that_is_unusable(cagekit):
    data = cagekit.home / "data"
    (data / "cagekit").mkdir(parents=True)
    (data / "cagekit/homes").touch()
    env = {"XDG_DATA_HOME": str(data), "ANTHROPIC_API_KEY": "dummy-key"}
    notes = cagekit("run", "--profile", "claude-code", "--", "true", env=env)[1]
    assert "the home folder will not be kept" in notes
    cagekit("run", "--home", "project", "--", "true", env=env, code=125)


@pytest.mark.parametrize("profile", ["coding-agent", "claude-code", "codex"])
def test_a_profile_starts_in_bare_mode_and_says_what_is_not_covered(cagekit, profile):
    subprocess.run(["git", "init", "-q", cagekit.project], check=True)
    (cagekit.project / ".env").write_text("dummy")
    keys = {"ANTHROPIC_API_KEY": "dummy-key", "OPENAI_API_KEY": "dummy-key"}
    run = ["run", "--profile", profile, "--home", "project"]
    script = ["--", "sh", "-c", "cat .env; echo >> ~/runs; wc -l < ~/runs"]

    assert cagekit(*run, *script, env=keys) == ["1\n", ""]
    output, notes = cagekit(*run, *BARE, *script, env=keys)
    assert output == "dummy2\n"
    assert re.search(r"read and change \S*\.env\S*, which the profile would hide", notes), notes
    assert "git's hooks and config" in notes
    refusal = cagekit(*run, *BARE, "--hide", ".env", *script, env=keys, code=125)[1]
    assert "bare mode cannot hide" in refusal


def test_bare_mode_says_that_it_shows_the_credentials_in_gits_config(cagekit):
    subprocess.run(["git", "init", "-q", cagekit.project], check=True)
    run = ["run", "--profile", "coding-agent"]
    note = "read the credentials in the repository's git config"
    assert note not in cagekit(*run, *BARE, "--", "true")[1]

    remote = ["remote", "add", "origin", "https://user:dummy-token@git.test/project"]
    subprocess.run(["git", "-C", cagekit.project, *remote], check=True)
    assert "dummy-token" not in cagekit(*run, "--", "cat", ".git/config")[0]
    output, notes = cagekit(*run, *BARE, "--", "cat", ".git/config")
    assert "dummy-token" in output
    assert note in notes


def doctor_on_ubuntu(cagekit, program, *flags, env=None):
    """Runs `doctor` in a user namespace that refuses further ones, and shows Ubuntu's sysctl."""
    script = """
        echo 1 > /proc/sys/user/max_user_namespaces
        mount -t tmpfs none /proc/sys/kernel
        echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
        exec unshare --map-user=1000 --map-group=1000 "$@"
    """
    command = ["unshare", "-rm", "sh", "-ec", script, "sh", program, "doctor", "-b", "landlock"]
    env = cagekit.env | (env or {})
    return subprocess.check_output([*command, *flags], env=env, text=True)


def parse_profile(profile, *flags):
    """Compiles a profile with AppArmor's own parser, and returns what that prints."""
    root = Path(os.environ["CAGEKIT_TEST_APPARMOR"])
    [loader] = root.glob("usr/lib/*-linux-gnu/ld-linux*")
    parser = [loader, "--library-path", loader.parent, root / "usr/sbin/apparmor_parser"]
    settings = root / "etc/apparmor.d"
    offline = ["--skip-kernel-load", "--skip-cache", "--config-file", "/dev/null"]
    command = [*parser, *offline, "--base", settings, "-M", settings / "abi/4.0", *flags, profile]
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, errors="replace")


@pytest.mark.parametrize("is_launched", [False, True])
def test_doctor_prints_an_apparmor_profile_for_exactly_this_program(cagekit, is_launched):
    program = cagekit.home / 'a b*?[c]{d,e}@{HOME}^"\\\nEND\n$(false)' / "cagekit"
    program.parent.mkdir()
    link = cagekit.home / "link"
    link.symlink_to(program)
    if is_launched:
        program.touch()
        command, env = cagekit.path, {"CAGEKIT_LAUNCHER": str(link)}
    else:
        shutil.copy(cagekit.path, program)
        command, env = link, None

    report = json.loads(doctor_on_ubuntu(cagekit, command, "--json", env=env))["landlock"]
    assert report["enforcement"]["filesystem"]["detail"].startswith("bare mode")
    [commands] = [fix for fix in report["fixes"] if "apparmor" in fix]
    assert f"\n{commands}\n" in doctor_on_ubuntu(cagekit, command, env=env)

    # Run the commands, with a `sudo` that only records what it is given.
    sudo = 'sudo() { echo "$@" >> calls; [ "$1" != tee ] || cat > profile; }\n'
    subprocess.run(["sh", "-ec", sudo + commands], cwd=cagekit.home, check=True)
    tee, load = (cagekit.home / "calls").read_text().splitlines()
    assert load == "apparmor_parser --replace " + tee.removeprefix("tee ")

    profile = cagekit.home / "profile"
    assert "userns," in parse_profile(profile, "--debug")
    # The automaton that attaches the profile has one transition for each byte of the path.
    states = parse_profile(profile, "--dump", "dfa-states").split("\n\n")[1]
    transitions = re.findall(r"0x([0-9a-f]+) -> ", states)
    assert bytes(int(byte, 16) for byte in transitions) == os.fsencode(program)
