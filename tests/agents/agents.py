"""How a person uses each agent, and what it shows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Agent:
    profile: str
    program: str
    key_variable: str
    api_host: str
    headless: list[str]
    """The words before a prompt that run it to its end, with the right to run commands."""
    ready: str
    """A pattern for the screen once the agent waits for a prompt."""
    permission: str | None
    """A pattern for the question that it asks before it runs a command, if it asks one."""
    quit: str


_AGENTS = [
    Agent(
        profile="claude-code",
        program="claude",
        key_variable="ANTHROPIC_API_KEY",
        api_host="api.anthropic.com",
        headless=["--allowedTools=Bash", "-p"],
        ready=r"shift\+tab to cycle|\? for shortcuts",
        permission=r"Do you want to proceed\?",
        quit="/exit",
    ),
    Agent(
        profile="codex",
        program="codex",
        key_variable="OPENAI_API_KEY",
        api_host="api.openai.com",
        headless=["exec"],
        ready=r"(?s)Ask Codex to do anything.*(GPT|gpt)-",
        permission=None,
        quit="/quit",
    ),
    Agent(
        profile="gemini-cli",
        program="gemini",
        key_variable="GEMINI_API_KEY",
        api_host="generativelanguage.googleapis.com",
        headless=["--yolo", "-p"],
        ready="Type your message",
        permission="Allow execution of",
        quit="/quit",
    ),
    Agent(
        profile="opencode",
        program="opencode",
        key_variable="ANTHROPIC_API_KEY",
        api_host="api.anthropic.com",
        headless=["run"],
        ready=r"(?s)Ask anything.*Anthropic",
        permission=None,
        quit="/exit",
    ),
]
AGENTS = {agent.profile: agent for agent in _AGENTS}
