"""The agents' profiles, with scripts in the agents' place. tests/agents runs the real ones."""

import json
import os

import pytest
import tomllib

KEY = "a-dummy-key-for-the-tests"
CODEX = ["codex", "--sandbox", "danger-full-access"]
PROFILES = {
    "claude-code": "claude",
    "codex": "codex",
    "gemini-cli": "gemini",
    "opencode": "opencode",
}


@pytest.fixture(autouse=True)
def stand_ins(cagekit):
    """Puts on PATH agents that print their command line."""
    folder = cagekit.home / "bin"
    folder.mkdir()
    for program in PROFILES.values():
        (folder / program).write_text('#!/bin/sh\nprintf "%s\\n" "${0##*/}" "$@"')
        (folder / program).chmod(0o755)
    cagekit.env["PATH"] = f"{folder}:{cagekit.env['PATH']}"


@pytest.fixture
def kept(cagekit):
    """A host folder for `start` to use as the sandbox's home."""
    folder = cagekit.home / "kept"
    folder.mkdir()
    return folder


def start(cagekit, kept, profile, *flags, **env):
    """Runs the profile's agent, and returns cagekit's notes."""
    out, notes = cagekit("run", "--profile", profile, "--home", kept, *flags, env=env)
    assert out.split()[0] == PROFILES[profile]
    return notes


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("profile", "words", "expected"),
    [
        *[
            (profile, ["-x"], [program, "-x"])
            for profile, program in PROFILES.items()
            if profile != "codex"
        ],
        ("codex", [], CODEX),
        ("codex", ["exec", "x"], [*CODEX, "exec", "x"]),
        ("codex", ["codex", "exec", "x"], [*CODEX, "exec", "x"]),
        ("codex", ["login"], [*CODEX, "login"]),
        ("codex", CODEX, CODEX),
        ("codex", ["--sandbox=read-only"], ["codex", "--sandbox=read-only"]),
        ("claude-code", ["fix the bug"], ["claude", "fix the bug"]),
        ("claude-code", ["fix src/claude"], ["claude", "fix src/claude"]),
        ("claude-code", ["why is rm -rf / bad; $(id)"], ["claude", "why is rm -rf / bad; $(id)"]),
        ("claude-code", ["/review"], ["claude", "/review"]),
        ("claude-code", ["claude", "install"], ["claude", "install"]),
        ("codex", ["echo", "x"], ["x"]),
        ("codex", ["/bin/echo", "x"], ["x"]),
        ("codex", ["bash", "-c", "echo x"], ["x"]),
    ],
)
def test_words_reach_the_agent_unless_they_name_a_program(cagekit, profile, words, expected):
    assert cagekit("run", "--profile", profile, "--", *words)[0].splitlines() == expected


def test_a_path_is_a_program_even_if_it_is_missing_or_has_a_space(cagekit):
    cagekit("run", "--profile", "codex", "--", "./missing.sh", code=127)
    write(cagekit.project / "my script", "#!/bin/sh\necho ran")
    (cagekit.project / "my script").chmod(0o755)
    assert cagekit("run", "--profile", "codex", "--", "./my script")[0] == "ran\n"


def test_a_program_that_only_the_sandbox_has_is_run(cagekit):
    write(cagekit.project / "tools/mine", "#!/bin/sh\necho ran")
    (cagekit.project / "tools/mine").chmod(0o755)
    flags = ["--profile", "codex", "-e", "PATH=/workspace/tools:/usr/bin"]
    assert cagekit("run", *flags, "--", "mine")[0] == "ran\n"


def test_another_command_gets_only_flags(cagekit):
    write(cagekit.home / "p.toml", 'command = "echo"\nargs = ["first"]')
    assert cagekit("run", "-c", cagekit.home / "p.toml", "--", "echo", "x")[0] == "x\n"
    cagekit("run", "-c", cagekit.home / "p.toml", "--", "missing", code=127)


def test_the_agent_can_be_started_from_a_shell(cagekit):
    assert cagekit.sh("claude x", "--profile", "claude-code") == "claude\nx\n"


def test_an_optional_secret_is_left_out_only_if_it_is_missing(cagekit):
    policy = cagekit.home / "p.toml"
    script = 'echo "${TOKEN-unset}"'
    write(policy, 'secrets.TOKEN = { from_env = "MINE", send_to = "a.test", optional = true }')
    assert cagekit.sh(script, "-c", policy) == "unset\n"
    assert cagekit.sh(script, "-c", policy, env={"MINE": ""}) == "unset\n"
    assert "placeholder" in cagekit.sh(script, "-c", policy, env={"MINE": KEY})
    assert "line break" in cagekit("run", "-c", policy, "true", env={"MINE": "key\n"}, code=125)[1]
    write(policy, 'secrets.TOKEN = { from_env = "MINE", optional = true }')
    assert "send_to" in cagekit("run", "-c", policy, "true", code=125)[1]
    write(policy, 'secrets.TOKEN = { from_env = "MINE", send_to = "a.test", optional = false }')
    assert "MINE" in cagekit("run", "-c", policy, "true", code=125)[1]


def test_claude_codes_later_choices_stay(cagekit, kept):
    file = kept / ".claude.json"
    start(cagekit, kept, "claude-code", ANTHROPIC_API_KEY=KEY)
    settings = json.loads(file.read_text())
    (suffix,) = settings["customApiKeyResponses"]["approved"]
    assert settings["projects"] == {str(cagekit.project): {"hasTrustDialogAccepted": True}}

    settings["hasCompletedOnboarding"] = False
    settings["projects"][str(cagekit.project)]["hasTrustDialogAccepted"] = False
    settings["customApiKeyResponses"] = {"approved": [], "rejected": [suffix]}
    file.write_text(json.dumps(settings))
    start(cagekit, kept, "claude-code", ANTHROPIC_API_KEY=KEY)
    assert file.read_text() == json.dumps(settings)


def test_codexs_later_choices_stay(cagekit, kept):
    file = kept / ".codex/config.toml"
    write(file, f"# Mine\n[projects.'{cagekit.project}']\ntrust_level = 'untrusted'")
    start(cagekit, kept, "codex")
    text = file.read_text()
    assert "# Mine" in text
    assert tomllib.loads(text)["check_for_update_on_startup"] is False
    assert tomllib.loads(text)["projects"] == {str(cagekit.project): {"trust_level": "untrusted"}}
    start(cagekit, kept, "codex")
    assert file.read_text() == text


def test_codexs_saved_placeholder_follows_the_key_and_a_login_stays(cagekit, kept):
    file = kept / ".codex/auth.json"
    write(file, json.dumps({"OPENAI_API_KEY": "cagekit-placeholder-stale"}))
    flags = ["--profile", "codex", "--home", kept]
    placeholder = cagekit.sh("printf $OPENAI_API_KEY", *flags, env={"OPENAI_API_KEY": KEY})
    assert json.loads(file.read_text())["OPENAI_API_KEY"] == placeholder
    start(cagekit, kept, "codex")
    assert not file.exists()

    login = json.dumps({"OPENAI_API_KEY": None, "tokens": {}})
    file.write_text(login)
    start(cagekit, kept, "codex", OPENAI_API_KEY=KEY)
    assert file.read_text() == login


def test_gemini_clis_later_choices_and_comments_stay(cagekit, kept):
    file = kept / ".gemini/settings.json"
    write(file, json.dumps({"security": {"auth": {"selectedType": "oauth-personal"}}}))
    start(cagekit, kept, "gemini-cli", GEMINI_API_KEY=KEY)
    assert json.loads(file.read_text())["security"]["auth"] == {"selectedType": "oauth-personal"}
    file.write_text("// Mine\n{}")
    start(cagekit, kept, "gemini-cli", GEMINI_API_KEY=KEY)
    assert file.read_text() == "// Mine\n{}"


def test_gemini_clis_git_has_the_callers_name_without_the_system_config(cagekit, kept):
    write(cagekit.home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com")
    write(kept / ".gitconfig", "[user]\nemail = inside@example.com")
    script = "export GIT_CONFIG_NOSYSTEM=1; git config user.name; git config user.email"
    assert cagekit.sh(script, "--profile", "gemini-cli", "--home", kept).split() == [
        "Ada",
        "inside@example.com",
    ]


def test_a_link_in_a_kept_home_does_not_lead_to_the_host(cagekit, kept):
    canary = cagekit.home / "canary.json"
    canary.write_text("{}")
    (kept / ".claude.json").symlink_to(canary)
    start(cagekit, kept, "claude-code")
    assert canary.read_text() == "{}"


@pytest.mark.parametrize(
    "text",
    ["[]", "[" * 100_000, '{"projects": 1, "customApiKeyResponses": {"approved": 1}}'],
    ids=["list", "deep", "wrong types"],
)
def test_odd_settings_do_not_stop_a_start(cagekit, kept, text):
    write(kept / ".claude.json", text)
    write(kept / ".codex/config.toml", f"a = {text}")
    write(kept / ".codex/auth.json", text)
    start(cagekit, kept, "claude-code", ANTHROPIC_API_KEY=KEY)
    start(cagekit, kept, "codex", OPENAI_API_KEY=KEY)


def test_settings_that_cannot_be_read_get_a_note(cagekit, kept):
    file = kept / ".claude.json"
    os.mkfifo(file)
    assert ".claude.json" in start(cagekit, kept, "claude-code")
    file.unlink()
    file.touch()
    os.truncate(file, 1 << 40)
    assert "4MiB" in start(cagekit, kept, "claude-code")


def test_the_users_own_settings_get_no_answers(cagekit, kept):
    own = cagekit.home / ".codex"
    own.mkdir()
    mount = {"source": str(own), "target": "/home/agent/.codex", "readonly": False}
    write(cagekit.home / "p.json", json.dumps({"mounts": [mount]}))
    start(cagekit, kept, "codex", "-c", cagekit.home / "p.json", OPENAI_API_KEY=KEY)
    cagekit.sh("true", "--profile", "codex", "--home", cagekit.home, env={"OPENAI_API_KEY": KEY})
    assert not (own / "auth.json").exists()
    assert "trusted" not in "".join(path.read_text() for path in own.glob("*.toml"))


def test_a_missing_agent_gets_a_note_with_its_package(cagekit):
    agent = cagekit.home / "bin/gemini"
    run = ["run", "--profile", "gemini-cli"]
    agent.write_text("#!/bin/sh\nexit 127")
    assert "install" not in cagekit(*run, code=127)[1]
    agent.unlink()
    notes = cagekit(*run, env={"PATH": str(agent.parent)}, code=127)[1]
    assert "install it on the host, as with `npm install -g @google/gemini-cli`" in notes


def test_a_prompt_that_is_given_as_a_port_is_explained(cagekit):
    error = cagekit("run", "--profile", "claude-code", "-p", "fix it", code=125)[1]
    assert "`-p` takes a port" in error
    assert "after `--`" in error
