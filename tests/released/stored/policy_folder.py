"""Makes the folders, programs and variables that the stored policy files name."""

import os

from stored_data import output_of

VARIABLES = {
    "STORED_API_TOKEN": "dummy-secret-from-env",
    "STORED_AUDIT_KEY": "dummy-audit-key-from-env",
    "STORED_PASS_ONE": "passed",
    "STORED_PASS_TWO": "overridden by the policy",
    "STORED_X1": "passed too",
    "STORED_NOT_PASSED": "kept outside",
    "ANTHROPIC_API_KEY": "dummy-anthropic-key",
    "OPENAI_API_KEY": "dummy-openai-key",
}

FILES = {
    "workspace/secret.pem": "hidden",
    "workspace/public.pem": "shown",
    "data/input.txt": "input",
    "cache/.keep": "",
    "rootfs/.keep": "",
    "seccomp.json": '{"defaultAction": "SCMP_ACT_ALLOW"}',
    "home/datasets/rows.csv": "rows",
    "home/models/weights.txt": "weights",
    "home/settings.ini": "settings",
}

# No test starts gVisor, so its program only has to exist.
PROGRAMS = {"tools/greet": "#!/bin/sh\necho greetings\n", "tools/runsc": "#!/bin/sh\nexit 1\n"}


def prepare(top, monkeypatch):
    """Fills `top`, whose folder `home` is the home folder. Policy files go in `top` itself."""
    for name, content in (FILES | PROGRAMS).items():
        path = top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    for name in PROGRAMS:
        (top / name).chmod(0o755)
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{top / 'tools'}")


def make_repository(folder):
    output_of("git", "init", "--quiet", folder)
    (folder / ".git/hooks").mkdir(exist_ok=True)
