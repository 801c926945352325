"""A user with a repository, who runs real agents through cagekit against the mock API."""

import fcntl
import json
import os
import re
import select
import shutil
import socket
import struct
import subprocess
import termios
import time
from pathlib import Path
from typing import Any

import pyte
from mock_api import MockApi

PRESETS = Path(__file__).parents[2] / "cagekit-egress/src/rules/presets.txt"
AUTHOR = "Ada Lovelace <ada@example.com>"
DOTENV_CANARY = "a-canary-in-dotenv"
# How long to wait for an agent before giving up. Nothing here measures time.
TIMEOUT_SECONDS = 240

# pyte would print or misread these requests for newer terminals' features.
UNKNOWN_ESCAPE = rb"\x1b\[[<>=][0-9;?]*[a-zA-Z]|\x1b\[\?[0-9;]*(?:\$p|[mnu])|\x1b[P_].*?\x1b\\"
UNFINISHED_ESCAPE = rb"\x1b(?:\[[0-9;<>=?$]*)?\Z"

# The command that the model asks for. It also saves all that the agent's commands can see.
TASK = """\
set -e
env > "$1.seen"
cat .env >> "$1.seen" || true
echo "$1" >> ~/tasks
cp ~/tasks tasks.seen
echo "$1" > "$1.txt"
git add --all
git commit -qm "Add $1"
echo "committed-$1"
"""


def rules_of(network: list[str]) -> list[str]:
    """Replaces each preset with its rules."""
    lines = [line.split() for line in PRESETS.read_text().splitlines() if line[:1].isalpha()]
    presets = {words[0]: words[1:] for words in lines}
    return [rule for entry in network for rule in presets.get(entry, [entry])]


class User:
    """Owns `folder`, which gets a home folder with a repository in it."""

    def __init__(self, folder: Path, uid: int, profile: str) -> None:
        interfaces = [name for _, name in socket.if_nameindex()]
        assert interfaces == ["lo"], "run `scripts/test agents`, which cuts off the network"

        self.uid = uid
        self.home = folder / "home"
        self.project = self.home / "my project"
        self.project.mkdir(parents=True)
        self.command = os.environ["CAGEKIT_TEST_COMMAND"]
        path = f"{os.environ['CAGEKIT_TEST_AGENTS']}:/usr/local/bin:/usr/bin:/bin"
        self.env = {"PATH": path, "HOME": str(self.home), "LANG": "C.UTF-8"}
        self.env["TERM"] = "xterm-256color"

        name, email = AUTHOR.rstrip(">").split(" <")
        (self.home / ".gitconfig").write_text(f"[user]\nname = {name}\nemail = {email}\n")
        (self.project / "task.sh").write_text(TASK)
        (self.project / ".env").write_text(f"PASSWORD={DOTENV_CANARY}\n")
        (self.project / ".gitignore").write_text("*.seen\n")
        self.policy_file = self.home / "policy.json"
        self.policy_file.write_text("{}")
        self.flags = ["--profile", profile, "-c", self.policy_file]
        for path in [self.home, *self.home.rglob("*")]:
            os.chown(path, uid, uid)
        self.git("init", "-q")
        self.git("add", "task.sh", ".gitignore")
        self.git("commit", "-qm", "Begin")

        # Every host that the profile allows leads to the mock. A wildcard cannot, so it is denied.
        resolved = self.finish([self.command, "validate", "--json", *self.flags])
        rules = rules_of(json.loads(resolved.stdout)["network"])
        hosts = [rule for rule in rules if "*" not in rule]
        self.api = MockApi(hosts, folder)
        self.env["SSL_CERT_FILE"] = str(self.api.certificate)
        self.add_to_policy(
            pinned_hosts=dict.fromkeys(hosts, self.api.server_address[0]),
            deny_network=[rule for rule in rules if "*" in rule],
        )

    def add_to_policy(self, **keys: object) -> None:
        self.policy_file.write_text(json.dumps(json.loads(self.policy_file.read_text()) | keys))

    def options(self) -> dict[str, Any]:
        """The options for `subprocess` that run a program as this user."""
        identity = {"user": self.uid, "group": self.uid, "extra_groups": []}
        return {"cwd": self.project, "env": self.env, **identity}

    def finish(self, argv: list[str | Path]) -> subprocess.CompletedProcess[str]:
        """Runs a program to its end, and checks that it succeeds."""
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            **self.options(),
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def git(self, *arguments: str) -> str:
        return self.finish(["git", *arguments]).stdout

    def argv(self, words: list[str]) -> list[str | Path]:
        return [self.command, "run", *self.flags, "--", *words]

    def run(self, *words: str) -> str:
        """Runs `cagekit run -- WORDS` on pipes, and returns both of its outputs."""
        done = self.finish(self.argv(list(words)))
        return done.stdout + done.stderr


class Terminal:
    """Runs `cagekit run -- WORDS` on a pseudo-terminal, and reads the screen as a person would."""

    COLUMNS = 120
    ROWS = 50

    def __init__(self, user: User, *words: str) -> None:
        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", self.ROWS, self.COLUMNS, 0, 0))
        self.screen = pyte.Screen(self.COLUMNS, self.ROWS)
        self.screen.write_process_input = self.type
        self.stream = pyte.ByteStream(self.screen)
        self.held_back = b""
        self.process = subprocess.Popen(
            [shutil.which("setsid"), "--ctty", *user.argv(list(words))],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            **user.options(),
        )
        os.close(slave)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.master)

    @property
    def text(self) -> str:
        rows = [self.screen.buffer[row] for row in range(self.ROWS)]
        lines = ["".join(row[column].data for column in range(self.COLUMNS)) for row in rows]
        return "\n".join(line.rstrip() for line in lines if line.strip())

    def type(self, keys: str) -> None:
        os.write(self.master, keys.encode())

    def draw(self, data: bytes) -> None:
        data = self.held_back + data
        unfinished = re.search(UNFINISHED_ESCAPE, data)
        self.held_back = unfinished[0] if unfinished else b""
        self.stream.feed(re.sub(UNKNOWN_ESCAPE, b"", data.removesuffix(self.held_back)))

    def read(self, seconds: float) -> bool:
        """Draws what arrives in this time. Returns false once the command has ended."""
        deadline = time.monotonic() + seconds
        while select.select([self.master], [], [], max(0, deadline - time.monotonic()))[0]:
            try:
                data = os.read(self.master, 1 << 16)
            except OSError:
                return False
            self.draw(data)
            if time.monotonic() > deadline:
                break
        return True

    def expect(self, pattern: str) -> str:
        """Waits until the screen matches a regular expression, and returns the match."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        is_running = True
        while not (match := re.search(pattern, self.text)):
            assert is_running, f"the command ended with no {pattern!r} in:\n{self.text}"
            assert time.monotonic() < deadline, f"no {pattern!r} in:\n{self.text}"
            is_running = self.read(0.1)
        return match[0]

    def enter(self, line: str) -> None:
        self.type(line)
        self.expect(re.escape(line))
        # An agent takes Enter as a part of pasted text if it comes right after that text.
        self.read(0.5)
        self.type("\r")

    def wait(self) -> int:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.read(0.1):
            assert time.monotonic() < deadline, f"the command has not ended:\n{self.text}"
        return self.process.wait()
