"""Each real agent makes a change and commits it, through its profile."""

import re

import pytest
from harness import AUTHOR, DOTENV_CANARY, Terminal
from mock_api import ACCESS_TOKEN

KEY = "a-dummy-key-for-the-mock"
SUBSCRIPTION_TOKEN = "a-dummy-subscription-token"
DOWN = "\x1b[B"


def work_headless(user, agent, name, *first_words):
    output = user.run(*first_words, *agent.headless, f"do task-{name}")
    assert f"finished-{name}" in output


def work_on_a_terminal(user, agent, name, *, as_argument=False):
    """Answers only the question about the command, so any other question fails the test."""
    prompt = f"do task-{name}"
    with Terminal(user, *([prompt] if as_argument else [])) as terminal:
        if not as_argument:
            terminal.expect(agent.ready)
            terminal.enter(prompt)
        if agent.permission:
            terminal.expect(agent.permission)
            # The agents ignore keys that come right after a question.
            terminal.read(1)
            if re.search(r"\u276f (\d\. )?No", terminal.text):
                terminal.type(DOWN)
                terminal.expect(r"\u276f (\d\. )?Yes")
            terminal.type("\r")
        assert terminal.expect(f"(finished|failed)-{name}") == f"finished-{name}", terminal.text
        terminal.read(1)
        terminal.enter(agent.quit)
        assert terminal.wait() == 0, terminal.text


def check_commits(user, *names):
    """Checks that the tasks were committed in the user's name, and shared one home folder."""
    log = user.git("log", "--reverse", "--format=%an <%ae> %s").splitlines()
    assert log[1:] == [f"{AUTHOR} Add {name}" for name in names]
    # The agent staged everything, which must not have included the empty cover of `.env`.
    assert set(user.git("ls-files").split()) == {".gitignore", "task.sh"} | {
        f"{name}.txt" for name in names
    }
    assert (user.project / "tasks.seen").read_text().split() == list(names)


def seen_by_commands(user):
    return "".join(path.read_text() for path in user.project.glob("*.seen"))


def credentials_sent_to_the_model(user):
    return {request.credential for request in user.api.requests if request.asks_the_model}


def check_it_stayed_outside(user, variable, secret, host):
    """Checks that the API got the secret, and that the sandbox had only a placeholder."""
    assert credentials_sent_to_the_model(user) == {secret}
    for request in user.api.requests:
        assert secret not in request.body
        assert request.host == host or request.credential != secret

    assert "HOME=" in seen_by_commands(user)
    assert user.run("printenv", variable).startswith("cagekit-placeholder-")
    # The user's home has the project and the sandbox's kept home.
    for path in user.home.rglob("*"):
        if path.is_file() and not path.is_symlink():
            assert secret.encode() not in path.read_bytes(), path


def test_it_commits_on_a_terminal_and_headless_twice_with_one_home(user, agent):
    user.env[agent.key_variable] = KEY
    work_on_a_terminal(user, agent, "one")
    work_headless(user, agent, "two")
    # opencode takes its first argument for a folder.
    work_on_a_terminal(user, agent, "three", as_argument=agent.profile != "opencode")
    work_headless(user, agent, "four", agent.program)
    check_commits(user, "one", "two", "three", "four")
    assert DOTENV_CANARY not in seen_by_commands(user)
    check_it_stayed_outside(user, agent.key_variable, KEY, agent.api_host)


def test_it_commits_in_bare_mode(user, agent):
    user.env[agent.key_variable] = KEY
    user.add_to_policy(backend="landlock", landlock_mode="bare")
    (user.project / ".git/info/exclude").write_text(".env\n")
    work_on_a_terminal(user, agent, "one")
    work_headless(user, agent, "two")
    check_commits(user, "one", "two")
    # Bare mode cannot hide a file. This is also the control for the test above.
    assert DOTENV_CANARY in seen_by_commands(user)
    check_it_stayed_outside(user, agent.key_variable, KEY, agent.api_host)


@pytest.mark.only("claude-code")
def test_a_subscription_token_stays_outside(user, agent):
    user.env["CLAUDE_CODE_OAUTH_TOKEN"] = SUBSCRIPTION_TOKEN
    work_on_a_terminal(user, agent, "one")
    check_commits(user, "one")
    check_it_stayed_outside(user, "CLAUDE_CODE_OAUTH_TOKEN", SUBSCRIPTION_TOKEN, agent.api_host)


def log_in(user, agent):
    if agent.profile == "claude-code":
        with Terminal(user, "auth", "login") as terminal:
            terminal.expect("Paste code")
            terminal.type("a-code#a-state\r")
            assert terminal.wait() == 0, terminal.text
    elif agent.profile == "codex":
        user.run("login", "--device-auth")
    else:
        with Terminal(user) as terminal:
            terminal.expect("Sign in with Google")
            terminal.read(1)
            terminal.type("\r")
            terminal.expect("Enter the authorization code")
            terminal.enter("a-code")
            terminal.expect(agent.ready)
            terminal.enter(agent.quit)
            assert terminal.wait() == 0, terminal.text


@pytest.mark.only("claude-code", "codex", "gemini-cli")
def test_a_login_inside_lasts_and_a_later_key_does_not_replace_it(user, agent):
    log_in(user, agent)
    user.env[agent.key_variable] = KEY
    work_on_a_terminal(user, agent, "one")
    check_commits(user, "one")
    assert credentials_sent_to_the_model(user) == {ACCESS_TOKEN}
