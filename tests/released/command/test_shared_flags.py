"""Each subcommand that takes the policy flags takes all of them, in every spelling."""

import pytest

from command import last_created
from mcp_client import over_stdio

SECRET = "a-dummy-secret-value"
POLICY = """
pinned_hosts."api.test" = "127.0.0.1"
profiles.mine.labels.from = "profile"
"""


class Case:
    """One value for each flag, given as long flags, short flags or variables."""

    def __init__(self, cagekit, web, spelling):
        self.web = web
        self.host = f"api.test:{web.server_port}"
        self.log = cagekit.top / "log.jsonl"
        self.workspace = cagekit.write("other/name", "workspace\n").parent
        cagekit.write("other/key.pem", "uncovered\n")
        source = cagekit.write("source/name", "mount\n").parent
        tool = cagekit.write("tools/my-tool", "#!/bin/sh\necho toolchain", 0o755)
        rows = [
            ("--config", "-c", "CAGEKIT_CONFIG", cagekit.write("policy.toml", POLICY)),
            ("--profile", None, "CAGEKIT_PROFILE", "mine"),
            ("--workspace", "-w", "CAGEKIT_WORKSPACE", self.workspace),
            ("--backend", "-b", "CAGEKIT_BACKEND", "landlock"),
            ("--landlock-mode", None, "CAGEKIT_LANDLOCK_MODE", "namespaced"),
            ("--network", "-n", "CAGEKIT_NETWORK", f"{self.host},other.test"),
            ("--mount", "-m", None, f"{source}:/data"),
            ("--toolchain", None, None, tool),
            ("--hide", None, None, "*.pem"),
            ("--env", "-e", None, "GIVEN=env"),
            ("--secret", None, None, "KEY@api.test"),
            ("--memory", None, "CAGEKIT_MEMORY", "300MiB"),
            ("--cpus", None, "CAGEKIT_CPUS", 1),
            ("--processes", None, "CAGEKIT_PROCESSES", 77),
            ("--disk", None, "CAGEKIT_DISK", "9MiB"),
            ("--lifetime", None, "CAGEKIT_LIFETIME", "1h"),
            ("--require", None, None, "syscalls"),
            ("--audit", None, "CAGEKIT_AUDIT", self.log),
        ]
        self.flags = []
        self.env = {"KEY": SECRET}
        for long, short, variable, value in rows:
            if spelling == "variables" and variable:
                self.env[variable] = value
            else:
                self.flags += [short if spelling == "short" and short else long, value]
        self.script = (
            f'cat name key.pem /data/name; my-tool; echo $GIVEN; curl -sH "X-Key: $KEY" {self.host}'
        )

    def check_output(self, text):
        assert "workspace\nmount\ntoolchain\nenv\nhello" in text
        assert self.web.requests == [("GET", SECRET, "")]

    def check_policy(self, policy):
        expected = {
            "profile": "mine",
            "workspace": str(self.workspace),
            "backend": "landlock",
            "landlock_mode": "namespaced",
            "memory": "300MiB",
            "cpus": 1,
            "processes": 77,
            "disk": "9MiB",
            "lifetime": "1h",
            "require": ["syscalls"],
            "audit": str(self.log),
        }
        assert {key: policy[key] for key in expected} == expected
        assert policy["labels"]["from"] == "profile"
        assert sorted(policy["network"]) == [self.host, "other.test"]
        assert "*.pem" in policy["hide"]
        assert "GIVEN" in policy["env"]
        assert policy["secrets"]["KEY"]["send_to"] == ["api.test"]
        targets = [mount["target"] for mount in policy["mounts"]]
        assert "/data" in targets
        assert any("/tools" in target for target in targets)
        assert SECRET not in str(policy)

    def check_log(self):
        self.check_policy(last_created(self.log)["policy"])


@pytest.fixture(params=["long", "short", "variables"])
def case(request, cagekit, web):
    return Case(cagekit, web, request.param)


def test_run(cagekit, case):
    case.check_output(cagekit.sh(case.script, *case.flags, env=case.env))
    case.check_log()


def test_shell(cagekit, case):
    case.check_output(cagekit("shell", *case.flags, input=case.script, env=case.env).stdout)
    case.check_log()


def test_mcp(cagekit, case):
    with over_stdio(cagekit, *case.flags, env=case.env) as client:
        case.check_output(client.text("shell_exec", command=case.script))
    case.check_log()


def test_doctor(cagekit, case):
    assert cagekit.json("doctor", "--json", *case.flags, env=case.env)["landlock"]["works"]
    case.check_log()


def test_validate(cagekit, case):
    case.check_policy(cagekit.json("validate", "--json", *case.flags, env=case.env))
