"""The test suites of real projects give the same results under `cagekit run` as outside.

Each project comes from its package. Its suite runs as an ordinary user, in a fresh copy at the same
path each time, and in a network namespace that has only loopback.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

UID = int(os.environ["CAGEKIT_TEST_UID"])
AS_ROOT = [] if os.geteuid() == 0 else ["sudo"]
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

# Some of the projects' tests depend on timing. A result differs only if it does in every round.
MAX_ROUNDS = 3


def run(*command, cwd=None):
    """Runs a step of the set-up, which must succeed, and returns its output."""
    done = subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout.strip()


def unpack(archive, folder):
    run("tar", "-xf", archive, "--strip-components=1", "--no-same-owner", "-C", folder)


@dataclass
class Project:
    name: str
    version: str
    # A shell command that runs the suite.
    command: str
    # How many tests must pass outside. Two suites that fail to start would agree too.
    min_passed: int
    # The packages that the tests need.
    needs: tuple[str, ...] = ()
    # The tests that are known to differ. The check fails if one no longer does.
    known_differences: tuple[str, ...] = ()


class PythonProject(Project):
    def install(self, folder, downloads):
        run("/usr/bin/python3", "-m", "venv", folder / ".venv")
        pip = [folder / ".venv/bin/pip", "--quiet", "--disable-pip-version-check"]
        source = ["--no-deps", "--no-binary", self.name, f"{self.name}=={self.version}"]
        run(*pip, "download", "--dest", downloads, *source)
        unpack(next(downloads.glob("*.tar.gz")), folder)
        run(*pip, "install", "--editable", folder, "pytest==8.3.5", *self.needs)

    def results(self, output):
        return re.findall(r"^(\S+::.*?) (PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b", output, re.M)


class RustProject(Project):
    def install(self, folder, downloads):
        (downloads / "Cargo.toml").write_text(
            "[package]\nname = 'download'\nversion = '0.0.0'\n[lib]\npath = 'none.rs'\n"
            f"[dependencies]\n{self.name} = '={self.version}'\n"
        )
        run("cargo", "vendor", "--quiet", "--respect-source-config", cwd=downloads)
        shutil.copytree(downloads / "vendor" / self.name, folder, dirs_exist_ok=True)

        run("cargo", "vendor", "--quiet", "--respect-source-config", cwd=folder)
        (folder / ".cargo").mkdir(exist_ok=True)
        (folder / ".cargo/config.toml").write_text(
            "[source.crates-io]\nreplace-with = 'vendor'\n[source.vendor]\ndirectory = 'vendor'\n"
        )

    def results(self, output):
        return re.findall(r"^test (.+) \.\.\. (ok|FAILED|ignored)", output, re.M)


class NodeProject(Project):
    def install(self, folder, downloads):
        archive = run("npm", "pack", "--silent", f"{self.name}@{self.version}", cwd=downloads)
        unpack(downloads / archive, folder)

        # The project's own list has its linters too, and pins nothing.
        manifest = json.loads((folder / "package.json").read_text())
        manifest["devDependencies"] = dict(need.split("@") for need in self.needs)
        (folder / "package.json").write_text(json.dumps(manifest))
        run("npm", "install", "--silent", "--ignore-scripts", "--no-audit", cwd=folder)

    def results(self, output):
        lines = re.findall(r"^ *(ok|not ok) \d+ (?:- )?(.*?)(?: # time=.*)?$", output, re.M)
        return [(name, result) for result, name in lines]


PYTEST = ". .venv/bin/activate && pytest -v --tb=short tests"
CARGO_TEST = "cargo test --offline --no-fail-fast"

PROJECTS = [
    PythonProject("click", "8.1.8", PYTEST, 600),
    PythonProject(
        "pexpect",
        "4.9.0",
        # On a busy machine these tests can wait for ever for a helper that has died.
        PYTEST + " -k 'not test_multiple_interrupts and not test_interrupt'",
        230,
        needs=("ptyprocess==0.7.0",),
        # This test makes set-uid files, which the sandbox forbids.
        known_differences=(
            "tests/test_which.py::TestCaseWhich::test_which_should_match_other_group_user",
        ),
    ),
    PythonProject("sh", "2.2.2", PYTEST, 160),
    RustProject("tempfile", "3.20.0", CARGO_TEST, 90),
    RustProject(
        "walkdir",
        "2.5.0",
        CARGO_TEST,
        60,
        # This test needs /sys and /tmp to be on different devices, and inside they share one tmpfs.
        known_differences=("tests::recursive::same_file_system",),
    ),
    NodeProject(
        "lockfile",
        "1.0.4",
        "ln -s .. node_modules/lockfile; for file in test/*.js; do node $file; done",
        240,
        ("tap@11.1.5", "touch@0.0.3"),
    ),
    NodeProject(
        "resolve",
        "1.22.10",
        "for file in test/*.js; do node $file; done",
        500,
        (
            *("array.prototype.map@1.0.7", "mkdirp@0.5.6", "object-keys@1.1.1", "rimraf@2.7.1"),
            *("semver@6.3.1", "tap@0.4.13", "tape@5.9.0"),
        ),
    ),
]


@pytest.fixture(scope="module")
def top():
    """A folder that the ordinary user can enter, with the programs that the user runs."""
    folder = Path(tempfile.mkdtemp(prefix="cagekit-projects.", dir="/var/tmp"))
    folder.chmod(0o755)
    shutil.copy(os.environ["CAGEKIT_TEST_COMMAND"], folder / "cagekit")

    # Some suites look the user up, so it gets an account in their mount namespace.
    account = f"tester:x:{UID}:{UID}::/nonexistent:/bin/sh\n"
    (folder / "passwd").write_text(Path("/etc/passwd").read_text() + account)

    # These two may be in a home folder that the user cannot read.
    rust = Path(run("rustc", "--print", "sysroot"))
    for part in "bin", "lib":
        shutil.copytree(rust / part, folder / "rust" / part, symlinks=True)
    node = Path(shutil.which("node")).resolve().parents[1]
    if node not in (Path("/usr"), Path("/usr/local")):
        shutil.copytree(node, folder / "node", symlinks=True)

    yield folder
    run(*AS_ROOT, "rm", "-rf", folder)


def run_suite(top, home, project, side):
    """Runs the suite on one side, in a fresh copy of the home folder, and returns its output."""
    copy = top / f"{project.name}.{side}"
    run(*AS_ROOT, "rm", "-rf", copy)
    run("cp", "-a", home, copy)
    run(*AS_ROOT, "chown", "-hR", f"{UID}:{UID}", copy)

    # A mount puts each side's copy at the same path, so that both sides can run at once. A new
    # /tmp keeps the files of an earlier run out of the way.
    set_up = """busybox ip link set lo up
        mount --bind "$1" "$2"
        mount --bind "$3" /etc/passwd
        mount -t tmpfs tmpfs /tmp
        shift 3
        exec "$@"
    """
    mounts = [copy, home, top / "passwd"]
    isolated = ["unshare", "--net", "--mount", "sh", "-ec", set_up, "sh", *mounts]
    prefix = [top / "cagekit", "run", "--profile", "coding-agent", "--"] if side == "inside" else []
    as_user = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
    path = f"{top}/rust/bin:{top}/node/bin:{SYSTEM_PATH}"
    variables = [f"HOME={home}", f"PATH={path}", "LANG=C.UTF-8", "TERM=xterm"]
    # A background job inherits some signals as ignored, and the suites send them.
    in_project = ["env", "-i", "--default-signal", "-C", home / "project", *variables]
    done = subprocess.run(
        [*AS_ROOT, *isolated, *as_user, *in_project, *prefix, "sh", "-c", project.command],
        input="",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=1800,
    )
    return done.stdout


def numbered(results):
    """Makes each test's name unique, since TAP's names repeat."""
    seen = Counter()
    for name, result in results:
        seen[name] += 1
        yield (name if seen[name] == 1 else f"{name} #{seen[name]}"), result


@pytest.mark.parametrize("project", PROJECTS, ids=lambda project: project.name)
def test_the_results_are_the_same_inside_and_outside(top, project, tmp_path):
    home = top / project.name
    (home / "project").mkdir(parents=True)
    project.install(home / "project", tmp_path)

    seen = {"outside": defaultdict(set), "inside": defaultdict(set)}
    for _ in range(MAX_ROUNDS):
        with ThreadPoolExecutor() as pool:
            outputs = {side: pool.submit(run_suite, top, home, project, side) for side in seen}
        for side, output in outputs.items():
            (tmp_path / f"{side}.log").write_text(output.result())
            for name, result in numbered(project.results(output.result())):
                seen[side][name].add(result)

        outside, inside = seen.values()
        names = outside.keys() | inside.keys()
        differences = {name for name in names if not outside[name] & inside[name]}
        if differences == set(project.known_differences):
            break

    passed = sum(1 for results in outside.values() if results & {"PASSED", "ok"})
    print(f"{project.name}: {len(names)} tests, of which {passed} pass outside")
    assert passed >= project.min_passed, f"the output is in {tmp_path}"
    assert differences == set(project.known_differences), f"the output is in {tmp_path}"
