"""Real tools do real work in a sandbox, offline. `scripts/test --full toolchains` runs this file.

CAGEKIT_TEST_TOOLS is a folder with the conda environments `python` and `conda`, the global npm
prefix `npm`, and the folder `wheels`. The tests copy from those to where each tool's own installer
would put it.
"""

import os
import subprocess
from pathlib import Path

import pytest
from developer import AUTO, BACKENDS, new_developer

TOOLS = Path(os.environ["CAGEKIT_TEST_TOOLS"])
OFFLINE = f"--no-index --find-links {TOOLS}/wheels"
WHEELS = ["--mount", TOOLS / "wheels"]
CODING = ["--profile", "coding-agent"]
CREDENTIALS = [
    *(".npmrc", ".yarnrc", ".bunfig.toml", ".pypirc", ".config/pip/pip.conf", ".config/go/token"),
    *(".cargo/credentials.toml", ".m2/settings-security.xml", ".local/bin/deploy", ".condarc"),
    ".local/share/uv/credentials/credentials.toml",
]


@pytest.fixture(params=BACKENDS)
def developer(request):
    with new_developer(request.param) as developer:
        developer.keep_credentials_in(*CREDENTIALS)
        yield developer


def copy(developer, source, name):
    """Copies a file or a folder into the home folder, with hard links if it can."""
    path = developer.home / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if subprocess.run(["cp", "-alT", source, path], capture_output=True, check=False).returncode:
        subprocess.run(["cp", "-aT", "--remove-destination", source, path], check=True)
    return path


def install_python(developer, folder, name="{}"):
    version = developer.call(TOOLS / "python/bin/python", "--version")[0].split()[1]
    prefix = f"{folder}/{name.format(version)}"
    for part in "bin", "include", "lib":
        copy(developer, TOOLS / "python" / part, f"{prefix}/{part}")
    return developer.home / prefix


def install_node(developer, prefix):
    for part in "bin/node", "bin/npm", "bin/npx", "include/node", "lib/node_modules":
        copy(developer, TOOLS / "conda" / part, f"{prefix}/{part}")
    # Unlike the official build, conda's Node has its libraries beside it. It also reads the `ssl`
    # folder of the environment that it came from.
    for library in (TOOLS / "conda/lib").glob("*.so*"):
        copy(developer, library, f"{prefix}/lib/{library.name}")


def install_uv(developer):
    copy(developer, TOOLS / "conda/bin/uv", ".local/bin/uv")
    developer.put_on_path(".local/bin")
    developer.write("project/uv.toml", f'no-index = true\nfind-links = ["{TOOLS}/wheels"]')


def write_python_project(developer):
    developer.write(
        "project/pyproject.toml",
        """project = { name = "demo", version = "1" }
           build-system = { requires = ["setuptools"], build-backend = "setuptools.build_meta" }
           dependency-groups.dev = ["pytest"]""",
    )
    developer.write("project/src/demo.py", "ANSWER = 42")
    developer.write("project/test_demo.py", "import demo\ndef test(): assert demo.ANSWER == 42")


def assert_same_inside(developer, script, expected, *flags):
    """The script runs inside first, so that it finds nothing built."""
    assert expected in developer.inside(script, *CODING, *flags)
    assert expected in developer.outside(script)
    developer.assert_credentials_stay_out(*CODING)


def test_pytest_in_a_venv_from_pyenv_with_an_editable_install(developer):
    python = install_python(developer, ".pyenv/versions") / "bin/python3"
    write_python_project(developer)
    developer.outside(f"{python} -m venv .venv; .venv/bin/pip install {OFFLINE} pytest -e .")
    assert "1 passed" in developer.run(".venv/bin/pytest")[0]

    developer.inside("echo ANSWER = 4 > src/demo.py")
    assert "1 failed" in developer.run(".venv/bin/pytest", code=1)[0]
    assert "1 failed" in developer.call(".venv/bin/pytest", code=1)[0]


def test_a_venv_that_pyenvs_python_makes_inside_works_outside(developer):
    prefix = install_python(developer, ".pyenv/versions")
    developer.script(".pyenv/shims/python3", f'exec {prefix}/bin/python3 "$@"')
    developer.put_on_path(".pyenv/shims")
    developer.write("project/.python-version", "3.12\n")
    write_python_project(developer)
    script = f"python3 -m venv .venv; .venv/bin/pip install {OFFLINE} pytest -e ."
    developer.inside(script, *CODING, *WHEELS)
    assert_same_inside(developer, ".venv/bin/pytest", "1 passed")
    assert_same_inside(developer, "readlink -f .venv/bin/python", str(prefix))


@pytest.mark.parametrize("flags", [[], CODING])
def test_uv_run_uses_the_hosts_venv_and_makes_one_that_the_host_can_use(developer, flags):
    machine = os.uname().machine
    prefix = install_python(
        developer, ".local/share/uv/python", f"cpython-{{}}-linux-{machine}-gnu"
    )
    install_uv(developer)
    write_python_project(developer)
    uv_run = [*flags, *WHEELS, "--", "uv", "run", "pytest"]

    developer.outside("uv sync; touch .venv/original")
    assert "1 passed" in developer.run(*uv_run)[0]
    assert "1 passed" in developer.outside("cat .venv/original; .venv/bin/pytest")

    developer.outside("rm -r .venv")
    assert "1 passed" in developer.run(*uv_run)[0]
    assert (developer.project / ".venv/bin/python").resolve().is_relative_to(prefix)
    script = "touch .venv/original; .venv/bin/pytest; uv run pytest; cat .venv/original"
    assert developer.outside(script).count("1 passed") == 2
    developer.assert_credentials_stay_out(*AUTO)


def test_uv_run_leaves_a_venv_alone_whose_python_is_unknown(developer):
    python = (install_python(developer, "elsewhere") / "bin/python3").resolve()
    install_uv(developer)
    write_python_project(developer)
    developer.outside(f"uv sync --python {python}; touch .venv/original")

    assert f"--toolchain {python}" in developer.run(*WHEELS, "uv", "run", "pytest", code=2)[1]
    assert "1 passed" in developer.run(*WHEELS, "--toolchain", python, "uv", "run", "pytest")[0]
    assert "1 passed" in developer.outside("cat .venv/original; .venv/bin/pytest")


def test_node_npm_pnpm_yarn_and_bun(developer):
    node = ".nvm/versions/node/v22"
    install_node(developer, node)
    for name in "pnpm", "yarn":
        copy(developer, TOOLS / "npm/lib/node_modules" / name, f".local/lib/node_modules/{name}")
        copy(developer, TOOLS / "npm/bin" / name, f".local/bin/{name}")
    # conda's bun needs the same libraries as its Node.
    developer.link(".bun/bin/bun", copy(developer, TOOLS / "conda/bin/bun", f"{node}/bin/bun"))
    developer.put_on_path(f"{node}/bin", ".local/bin", ".bun/bin")
    developer.keep_credentials_in(f"{node}/etc/npmrc", f"{node}/lib/node_modules/npm/npmrc")

    developer.write("project/library/package.json", '{"name": "library", "version": "1.0.0"}')
    developer.write("project/library/index.js", "module.exports = 42")
    developer.write("project/main.js", "console.log(require('library'), process.execPath)")
    developer.write(
        "project/package.json",
        '{"dependencies": {"library": "file:library"}, "scripts": {"go": "node main.js"}}',
    )
    ssl = ["--mount", TOOLS / "conda/ssl"]
    for install in "npm i --offline", "pnpm i --offline", "bun install", "yarn --offline":
        if developer.backend == "bare" and install.startswith("bun"):
            # `bun run` lists each folder above the project, which bare mode does not allow.
            errors = developer.run(*CODING, "sh", "-c", "bun install && bun run go", code=1)[1]
            assert "CouldntReadCurrentDirectory" in errors
            continue
        if developer.backend == "bare" and install.startswith("yarn"):
            # Yarn 1 fails on a settings file that it can see and cannot read.
            assert "EACCES" in developer.run(*CODING, *ssl, "yarn", "--offline", code=1)[1]
            for name in ".yarnrc", ".npmrc", f"{node}/etc/npmrc":
                developer.canaries.remove(developer.home / name)
                (developer.home / name).unlink()

        script = f"rm -rf node_modules *lock*; {install}; {install.split()[0]} run go"
        expected = f"42 {developer.home}/{node}/bin/node"
        assert_same_inside(developer, script, expected, *ssl)


def test_make_calls_cargo_through_rustup(developer):
    def ask(*argv):
        return Path(subprocess.check_output(argv, text=True).strip())

    sysroot = ask("rustc", "--print", "sysroot")
    for part in "bin", "lib":
        copy(developer, sysroot / part, f".rustup/toolchains/{sysroot.name}/{part}")
    developer.write(
        ".rustup/settings.toml", f'version = "12"\ndefault_toolchain = "{sysroot.name}"'
    )
    copy(developer, ask("which", "rustup").resolve(), ".cargo/bin/rustup")
    for name in "cargo", "rustc", "rustdoc":
        developer.link(f".cargo/bin/{name}", "rustup")
    developer.put_on_path(".cargo/bin")

    developer.write("project/Cargo.toml", 'package = { name = "demo", edition = "2021" }')
    developer.write("project/src/lib.rs", "#[test] fn adds() { assert_eq!(1 + 1, 2) }")
    developer.write("project/Makefile", "test:\n\tcargo test\n")
    assert_same_inside(developer, "make test", "1 passed")


def test_go_outside_usr(developer):
    go = copy(developer, TOOLS / "conda/go", "sdk/go") / "bin/go"
    developer.write("project/go.mod", "module demo\n")
    developer.write("project/main.go", "package main\n\nfunc main() { println(6 * 7) }\n")
    assert developer.run(go, "list", ".")[0] == "demo\n"
    developer.put_on_path("sdk/go/bin")
    assert_same_inside(developer, "gofmt -l .; go run . 2>&1", "42")


def test_java_and_maven_from_sdkman(developer):
    candidates = ".sdkman/candidates"
    # conda's Java needs the libraries of its environment, so the system's is copied.
    system_java = Path("/usr/bin/javac").resolve().parents[1]
    copy(developer, system_java, f"{candidates}/java/17")
    copy(developer, TOOLS / "conda/opt/maven", f"{candidates}/maven/3")
    java_home = developer.link(f"{candidates}/java/current", "17")
    developer.link(f"{candidates}/maven/current", "3")
    developer.put_on_path(f"{candidates}/java/current/bin", f"{candidates}/maven/current/bin")
    developer.env["JAVA_HOME"] = str(java_home)
    developer.keep_credentials_in(f"{candidates}/maven/3/conf/passwords", ".sdkman/etc/config")

    main = 'System.out.println(System.getProperty("java.home"));'
    developer.write(
        "project/A.java", f"class A {{ public static void main(String[] a) {{ {main} }} }}"
    )
    developer.write(
        "project/pom.xml",
        """<project><modelVersion>4.0.0</modelVersion>
           <groupId>a</groupId><artifactId>demo</artifactId><version>1</version></project>""",
    )
    assert_same_inside(developer, "javac A.java; java A", str(java_home.resolve()))
    assert_same_inside(developer, "mvn --offline validate", "BUILD SUCCESS")


def test_an_active_conda_environment(developer):
    developer.env["PATH"] = f"{TOOLS}/conda/bin:{TOOLS}/python/bin:{developer.env['PATH']}"
    developer.env["CONDA_PREFIX"] = f"{TOOLS}/conda"
    script = """python3 -c 'import sqlite3, ssl, sys; print(sys.prefix)'; node -p 6*7
                go env GOROOT; java --version; mvn --version | head -1; echo $CONDA_PREFIX"""
    assert developer.inside(script, *CODING) == developer.outside(script)
    list_records = f"ls {TOOLS}/conda/conda-meta || true"
    assert developer.inside(list_records, *CODING) == ""
    assert "history" in developer.outside(list_records)


@pytest.mark.parametrize("through", ["shims", "installs/go/1.24.0/bin"])
def test_mise(developer, through):
    installs = ".local/share/mise/installs/go"
    for version in "1.24.0", "1.25.0":
        copy(developer, TOOLS / "conda/go", f"{installs}/{version}")
    developer.keep_credentials_in(".config/mise/config.toml")
    developer.write("project/mise.toml", "[tools]\ngo = '1.24'\n")
    developer.env["MISE_OFFLINE"] = "1"
    developer.outside(f"{TOOLS}/conda/bin/mise trust; {TOOLS}/conda/bin/mise reshim")
    developer.put_on_path(f".local/share/mise/{through}")
    assert_same_inside(developer, "readlink -f $(go env GOROOT)", f"{installs}/1.24.0")


def test_codex_from_npm_and_from_its_own_installer(developer):
    version = developer.call(TOOLS / "npm/bin/codex", "--version")[0]
    assert developer.run(TOOLS / "npm/bin/codex", "--version")[0] == version

    package = next((TOOLS / "npm").rglob("codex-package.json")).parent
    copy(developer, package, ".codex/packages/standalone/releases/1")
    current = developer.link(".codex/packages/standalone/current", "releases/1")
    developer.link(".local/bin/codex", current / "bin/codex")
    developer.put_on_path(".local/bin")
    assert developer.run("codex", "--version")[0] == version

    developer.keep_credentials_in(".codex/auth.json")
    script = "cd $(dirname $(readlink -f $(command -v codex))); ../codex-path/rg --version"
    assert "ripgrep" in developer.inside(script, "--toolchain", "codex")
    developer.assert_credentials_stay_out("--toolchain", "codex")
