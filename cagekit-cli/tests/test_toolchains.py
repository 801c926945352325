"""`toolchains = "auto"`, the program that `run` starts, and venvs, with made-up installations.

`real_tools.py` has the same with real ones.
"""

import json

import pytest
from developer import AUTO, BACKENDS, CANARY, new_developer

# Prints a file that lies at a path relative to the script's real one, as real tools find theirs.
PRINT_OWN = 'cat "$(dirname "$(readlink -f "$0")")/{}"'
UV_PYTHON = ".local/share/uv/python/cpython-3.12.4-linux-x86_64-gnu"


@pytest.fixture(params=BACKENDS)
def anywhere(request):
    """A developer on each backend that shows the host's system."""
    with new_developer(request.param) as developer:
        yield developer


@pytest.fixture
def developer():
    with new_developer("landlock") as developer:
        yield developer


def install(developer, prefix, program, data, text=None):
    """Installs a program that prints `text`, or its name, from the file `data` in its prefix."""
    developer.write(f"{prefix}/{data}", f"{text or program}\n")
    return developer.script(f"{prefix}/bin/{program}", PRINT_OWN.format(f"../{data}"))


def install_python(developer, prefix, text="python"):
    program = install(developer, prefix, "python3.12", "lib/python3.12/os.py", text)
    developer.link(f"{prefix}/bin/python3", "python3.12")
    return program


def make_venv(developer, interpreter, folder="project/.venv"):
    developer.write(f"{folder}/pyvenv.cfg", f"home = {interpreter.parent}\n")
    developer.write(f"{folder}/lib/python3.12/site-packages/mine.py")
    python = developer.link(f"{folder}/bin/python", interpreter)
    developer.link(f"{folder}/bin/python3", "python")
    developer.script(f"{folder}/bin/pytest", "", interpreter=python)


def test_auto_brings_the_usual_tools_and_none_of_their_credentials(anywhere):
    developer = anywhere
    developer.script(".pyenv/shims/python3", "exec $HOME/.pyenv/versions/3.12.4/bin/python3")
    developer.write(".pyenv/version", "3.12")
    install_python(developer, ".pyenv/versions/3.12.4")

    node = ".nvm/versions/node/v22.1.0"
    install(developer, node, "node", "include/node/version")
    developer.write(".local/lib/node_modules/pnpm/dist", "pnpm\n")
    developer.script(".local/lib/node_modules/pnpm/bin/pnpm.cjs", PRINT_OWN.format("../dist"))
    developer.link(".local/bin/pnpm", "../lib/node_modules/pnpm/bin/pnpm.cjs")
    developer.script(".local/bin/uv", "echo uv")
    install(developer, ".yarn", "yarn.js", "lib/cli.js", "yarn")
    developer.link(".yarn/bin/yarn", "yarn.js")
    developer.script(".bun/bin/bun", "echo bun")

    developer.script(".cargo/bin/rustup", "${RUSTUP_HOME:-$HOME/.rustup}/toolchains/a/${0##*/}")
    developer.link(".cargo/bin/cargo", "rustup")
    developer.script(".rustup/toolchains/a/cargo", "cargo-nextest")
    developer.script(".cargo/bin/cargo-nextest", "echo cargo")

    install(developer, "sdk/go", "go", "pkg/tool/compile")
    install(developer, ".sdkman/candidates/java/21", "java", "lib/jvm.cfg")
    developer.link(".sdkman/candidates/java/current", "21")
    developer.env["JAVA_HOME"] = f"{developer.home}/.sdkman/candidates/java/current"
    developer.write("maven/bin/m2.conf")
    developer.script("maven/bin/mvn", "echo mvn with $($JAVA_HOME/bin/java)")

    install(developer, "conda/envs/work", "samtools", "share/data")
    install(developer, ".local/share/mise/installs/zig/0.13", "zig", "std/data")
    developer.write(".local/share/mise/shims/zig")

    developer.put_on_path(
        *(".pyenv/shims", f"{node}/bin", ".local/bin", ".yarn/bin", ".bun/bin", ".cargo/bin"),
        *("sdk/go/bin", ".sdkman/candidates/java/current/bin", "maven/bin", "conda/envs/work/bin"),
        ".local/share/mise/installs/zig/0.13/bin",
    )
    developer.keep_credentials_in(
        *(".npmrc", f"{node}/etc/npmrc", f"{node}/lib/node_modules/npm/npmrc", ".yarnrc"),
        *(".local/bin/deploy", ".local/share/uv/credentials/credentials.toml", ".bunfig.toml"),
        *(".cargo/credentials.toml", ".cargo/config.toml", ".pyenv/versions/3.12.4/pip.conf"),
        *("maven/conf/settings.xml", ".m2/settings.xml", ".config/go/env", ".sdkman/etc/config"),
        *("conda/envs/work/conda-meta/state", "conda/envs/work/etc/conda/activate.d/env.sh"),
        *("conda/envs/work/.condarc", ".config/mise/config.toml"),
    )

    script = "python3; node; pnpm; uv; yarn; bun; cargo; go; java; samtools; zig; mvn"
    expected = "python node pnpm uv yarn bun cargo go java samtools zig mvn with java"
    assert developer.outside(script).split() == expected.split()
    assert developer.inside(script, "--profile", "coding-agent").split() == expected.split()
    developer.assert_credentials_stay_out(*AUTO)

    write = f"echo >> {developer.home}/sdk/go/pkg/tool/compile && echo written || true"
    assert developer.inside(write, *AUTO) == ""
    assert developer.outside(write) == "written\n"
    assert developer.inside("samtools || echo missing") == "missing\n"


@pytest.mark.parametrize(
    ("content", "is_brought"),
    [
        ("<!-- <server><password>repopwd</password></server> --><mirrors/>", True),
        ("<servers><server><id>mine</id></server></servers>", False),
        ("<!-- <password>mine</password> -->", False),
        ("<mirror><url>https://me:mine@mirror.test</url></mirror>", False),
        ("<profile><properties><token>mine</token></properties></profile>", False),
    ],
)
def test_mavens_settings_come_only_without_a_login(developer, content, is_brought):
    developer.write("maven/bin/m2.conf")
    developer.write("maven/conf/settings.xml", f"<settings>{content}</settings>")
    program = developer.script("maven/bin/mvn", PRINT_OWN.format("../conf/settings.xml"))
    assert (content in developer.run(program, code=None)[0]) == is_brought


def test_auto_keeps_the_order_of_the_callers_path(developer):
    install_python(developer, "late", "late")
    developer.script("late/bin/extra", "echo extra")
    developer.env["PATH"] += f":{developer.home}/late/bin"
    script = "command -v python3; extra"
    assert developer.inside(script, *AUTO) == developer.outside(script)
    assert developer.inside("echo $PATH", *AUTO, "-e", "PATH=/bin") == "/bin\n"


@pytest.mark.parametrize(
    ("shims", "installed", "file", "text"),
    [
        ("mise/shims", "mise/installs/node", "project/mise.toml", "tools.node = '20'"),
        ("mise/shims", "mise/installs/node", "mise.toml", "tools.node = [{ version = '20' }]"),
        ("mise/shims", "mise/installs/node", ".config/mise/config.toml", "tools.node = '20.1.0'"),
        (".asdf/shims", ".asdf/installs/nodejs", "project/.tool-versions", "nodejs 20.1.0 # old"),
        (
            ".volta/bin",
            ".volta/tools/image/node",
            "project/package.json",
            json.dumps({"volta": {"node": "20.1.0"}}),
        ),
        (
            ".volta/bin",
            ".volta/tools/image/node",
            ".volta/tools/user/platform.json",
            json.dumps({"node": {"runtime": "20.1.0", "npm": None}}),
        ),
    ],
)
def test_a_shim_stands_for_the_version_that_is_chosen(developer, shims, installed, file, text):
    for version in "20.1.0", "22.1.0":
        install(developer, f"{installed}/{version}", "node", "include/node/version", version)
    for name in "node", "volta-shim":
        developer.script(f"{shims}/{name}", "exit 1")
    developer.write(file, text)
    developer.put_on_path(shims)
    script = f"node; ls {developer.home}/{installed}"
    assert developer.inside(script, *AUTO) == "20.1.0\n20.1.0\n"
    assert developer.inside("node", "--toolchain", "node") == "20.1.0\n"


def test_auto_never_stops_a_start_and_runs_nothing(anywhere):
    developer = anywhere
    developer.script("good/uv", f"echo uv; touch {developer.home}/ran 2>/dev/null || true")
    developer.link("broken/node", "missing")
    developer.link("broken/go", "go")
    developer.link("loop", "loop")
    developer.script("closed/bun", "").parent.chmod(0)
    developer.script(".pyenv/shims/python3", "")
    install_python(developer, ".pyenv/versions/3.12.4")
    developer.write("project/.python-version", "x" * (2 << 20))
    developer.write("project/.venv/pyvenv.cfg", "home = /proc/self/root\0")
    developer.link("project/.venv/bin/python", "python")
    developer.script("bad\udcff/java", "")
    developer.put_on_path("broken", "loop", "closed", "absent", ".pyenv/shims", "bad\udcff")
    developer.put_on_path("project/.venv/bin", "good")
    developer.env["PATH"] = f":.:relative:{developer.env['PATH']}"
    developer.env |= {"JAVA_HOME": "/dev/null", "VIRTUAL_ENV": "/", "RUSTUP_HOME": "/proc"}

    assert developer.inside("uv", *AUTO) == "uv\n"
    assert not (developer.home / "ran").exists()


def test_auto_gives_way_to_the_policys_own_mounts_and_hidden_files(developer):
    install(developer, "sdk/go", "go", "pkg/tool/compile")
    make_venv(developer, install_python(developer, "elsewhere"), "project/venv")
    developer.put_on_path("sdk/go/bin", "project/venv/bin")
    flags = [*AUTO, "--mount", f"{developer.home}/sdk:/data", "--hide", "venv/"]
    assert developer.inside("go; ls venv", *flags) == "go\n"
    assert developer.inside("go || echo hidden", *flags, "--hide", "go/") == "hidden\n"


def test_auto_brings_nothing_into_an_image(developer):
    install(developer, "sdk/go", "go", "pkg/tool/compile")
    developer.put_on_path("sdk/go/bin")

    def resolved(text):
        file = developer.write("policy.toml", f'toolchains = "auto"\n{text}')
        return json.loads(developer.call(developer.program, "validate", "--json", "-c", file)[0])

    assert resolved("")["mounts"]
    for text in 'image = "debian"', 'backend = "docker"':
        assert (resolved(text)["mounts"], resolved(text)["env"]) == ([], [])


def test_links_from_usr_local_bin_lead_into_opt(anywhere):
    developer = anywhere
    install(developer, "opt/tool-1.2", "tool", "share/data")
    developer.link("opt/tool", "tool-1.2")
    developer.link("links/tool", "/opt/tool/bin/tool")
    developer.write("opt/flat/libflat.so", "flat\n")
    developer.script("opt/flat/flat", PRINT_OWN.format("libflat.so"))
    developer.link("links/flat", "/opt/flat/flat")
    developer.keep_credentials_in("opt/tool-1.2/etc/key", "opt/flat/flat.conf", "opt/other/key")
    developer.canaries = ["/" / path.relative_to(developer.home) for path in developer.canaries]
    developer.wrapper = ["bwrap", "--dev-bind", "/", "/"]
    developer.wrapper += ["--bind", developer.home / "opt", "/opt"]
    developer.wrapper += ["--bind", developer.home / "links", "/usr/local/bin"]

    assert developer.inside("tool; flat", *AUTO) == "tool\nflat\n"
    assert developer.run("tool")[0] == "tool\n"
    assert developer.inside("tool || echo missing") == "missing\n"
    developer.assert_credentials_stay_out(*AUTO)


def test_a_program_runs_by_its_full_path(anywhere):
    developer = anywhere
    install(developer, "sdk/go1.22", "go", "pkg/tool/compile")
    current = developer.link("sdk/current", "go1.22")
    assert developer.run(current / "bin/go")[0] == "go\n"
    assert developer.run("../sdk/go1.22/bin/go")[0] == "go\n"

    developer.keep_credentials_in("key")
    developer.run(developer.home / "key", code=126 if developer.backend == "bare" else 127)


@pytest.mark.parametrize(
    ("packages", "folder"),
    [
        (".npm-global/lib/node_modules", ".npm-global/bin"),
        (".local/lib/node_modules", ".local/bin"),
        ("private/node_modules", "private/node_modules/.bin"),
        (".bun/install/global/node_modules", ".bun/bin"),
    ],
)
def test_an_agent_from_npm_runs_with_its_packages_and_its_node(developer, packages, folder):
    developer.write("nvm/include/node/version")
    developer.script("nvm/bin/node", 'echo node; exec sh "$@"')
    developer.write(f"{packages}/dependency/data", "agent\n")
    body = PRINT_OWN.format("../dependency/data")
    program = developer.script(f"{packages}/agent/cli.js", body, "/usr/bin/env -S node")
    link = developer.link(f"{folder}/agent", program)
    developer.put_on_path("nvm/bin")
    assert developer.run(link)[0] == "node\nagent\n"
    developer.put_on_path(folder)
    assert developer.run("agent")[0] == "node\nagent\n"


def test_a_script_from_pip_install_user_finds_its_packages(developer):
    site = developer.outside("/usr/bin/python3 -m site --user-site").strip()
    developer.write(f"{site}/mine.py", "print('mine')")
    developer.script(".local/bin/mine", "import mine", "/usr/bin/python3")
    developer.put_on_path(".local/bin")
    assert developer.run("mine")[0] == developer.outside("mine") == "mine\n"
    assert developer.inside(f"ls {site} || echo absent", *AUTO) == "absent\n"


def test_codex_runs_with_its_package_and_without_its_login(anywhere):
    developer = anywhere
    package = ".codex/packages/standalone/releases/0.1"
    developer.write(f"{package}/codex-package.json", "{}")
    developer.write(f"{package}/codex-resources/data", "resource\n")
    developer.write(f"{package}/codex-path/rg", "rg\n")
    parts = ["codex-package.json", "codex-resources/data", "codex-path/rg"]
    body = "; ".join(PRINT_OWN.format(f"../{part}") for part in parts)
    developer.script(f"{package}/bin/codex", f"{body}; cat {developer.home}/.codex/auth.json; :")
    current = developer.link(".codex/packages/standalone/current", "releases/0.1")
    developer.link(".local/bin/codex", current / "bin/codex")
    developer.keep_credentials_in(".codex/auth.json")
    developer.put_on_path(".local/bin")
    assert developer.run("codex")[0] == "{}resource\nrg\n"
    assert CANARY in developer.outside("codex")


@pytest.mark.parametrize(
    "prefix", [UV_PYTHON, ".pyenv/versions/3.12.4", ".local/share/mise/installs/python/3.12.4"]
)
def test_a_projects_venv_brings_a_python_that_a_manager_installed(anywhere, prefix):
    developer = anywhere
    install_python(developer, prefix)
    # uv makes its venvs through a link for the minor version.
    minor = developer.link(f"{prefix}-minor", developer.home / prefix)
    make_venv(developer, minor / "bin/python3")
    make_venv(developer, minor / "bin/python3", "project/backend/.venv")
    assert developer.run(".venv/bin/python")[0] == "python\n"
    assert developer.inside("backend/.venv/bin/python; touch .venv/new") == "python\n"


def test_an_active_venv_is_the_sandboxes_python_wherever_the_workspace_lies(developer):
    make_venv(developer, install_python(developer, UV_PYTHON))
    developer.put_on_path("project/.venv/bin")
    developer.env["VIRTUAL_ENV"] = f"{developer.project}/.venv"
    script = "python; echo $VIRTUAL_ENV ${PYTHONPATH-none}; touch $VIRTUAL_ENV/new"
    for workdir in "host", "/workspace":
        assert developer.inside(script, *AUTO, "--workdir", workdir) == developer.outside(script)


def test_a_venv_with_an_unknown_python_is_kept_safe_and_the_flag_is_named(developer):
    python = install_python(developer, "elsewhere")
    make_venv(developer, python)
    flag = f"--toolchain {python}"
    assert flag in developer.run(*AUTO, ".venv/bin/python", code=127)[1]
    errors = developer.run("rm", "-r", ".venv", code=1)[1]
    assert all(text in errors for text in ["Read-only file system", "is read-only", flag])
    assert developer.inside(".venv/bin/python; touch .venv/new", *flag.split()) == "python\n"
    developer.put_on_path("elsewhere/bin")
    assert developer.inside(".venv/bin/python") == "python\n"


def test_what_a_sandbox_planted_brings_nothing_else(developer):
    secret = developer.script("bin/deploy", f"echo {CANARY}")
    install_python(developer, "unknown", CANARY)
    developer.write("conda/conda-meta/history")
    install_python(developer, "conda", CANARY)
    make_venv(developer, install_python(developer, UV_PYTHON), "other/.venv")
    developer.write("other/.venv/lib/python3.12/site-packages/mine.py", CANARY)
    developer.script(".pyenv/shims/python3", "")
    make_venv(developer, install_python(developer, ".pyenv/versions/3"), ".pyenv/versions/job")
    developer.write(".pyenv/versions/job/lib/python3.12/site-packages/mine.py", CANARY)
    developer.put_on_path("bin", ".pyenv/shims", "project/.venv/bin", "project/tools")

    home = developer.home
    plants = [
        f"ln -s {secret} .venv/bin/python",
        f"ln -s {secret} .venv/bin/node",
        f"ln -s {home}/unknown/bin/python3 .venv/bin/python",
        f"ln -s {home}/conda/bin/python3 .venv/bin/python",
        f"ln -s {home}/other/.venv/bin/python .venv/bin/python",
        f"echo home = {home}/unknown/bin > .venv/pyvenv.cfg",
        f"rm -r .venv/lib; ln -s {home}/other/.venv/lib .venv/lib",
        f"rm -r .venv; ln -s {home}/other/.venv .venv",
        f"ln -s {home}/unknown/bin tools",
        f"echo '#!{secret}' > job",
        f"echo '#!{developer.project}/../bin/deploy' > job",
        "echo '#!/usr/bin/env deploy' > job",
        f"ln -sf {secret} job",
        "echo job > .python-version",
        "echo ../../unknown > .python-version",
    ]
    reset = """rm -rf .venv tools job .python-version; mkdir -p .venv/bin .venv/lib/python3.12
               touch .venv/pyvenv.cfg job; chmod +x job"""
    for plant in plants:
        developer.outside(f"{reset}; {plant}")
        policy = developer.run("--debug", *AUTO, "./job", code=None)[1]
        assert '"mounts"' in policy
        for forbidden in "bin/deploy", "unknown", "conda", "other", ".pyenv/versions/job":
            assert f'"source": "{home}/{forbidden}' not in policy, plant
        assert developer.inside(f"grep -rl {CANARY} {home} || true", *AUTO) == "", plant

    control = developer.run("--debug", "--toolchain", secret, "grep", "-rl", CANARY, home)
    assert control[0] == f"{secret}\n"
    assert f'"source": "{secret}' in control[1]


@pytest.mark.parametrize("kind", ["link", "pyvenv.cfg", "conda-meta/history"])
@pytest.mark.parametrize(
    ("shims", "releases", "file", "text"),
    [
        (".pyenv/shims", ".pyenv/versions", ".python-version", "work"),
        (".asdf/shims", ".asdf/installs/python", ".tool-versions", "python work"),
        ("mise/shims", "mise/installs/python", "mise.toml", "tools.python = 'work'"),
    ],
)
def test_only_a_trusted_version_file_chooses_an_environment(
    developer, shims, releases, file, text, kind
):
    if kind == "link":
        prefix = "other"
        developer.link(f"{releases}/work", developer.home / prefix)
    else:
        prefix = f"{releases}/work"
        developer.write(f"{prefix}/{kind}")
    install_python(developer, prefix, CANARY)
    developer.script(f"{shims}/python3", "exit 1")
    developer.put_on_path(shims)
    script = f"cat {developer.home}/{prefix}/lib/python3.12/os.py || true"

    in_project = developer.write(f"project/{file}", text)
    assert developer.inside(script, *AUTO) == ""
    in_project.rename(developer.home / file)
    assert developer.inside(script, *AUTO) == f"{CANARY}\n"


def test_a_project_chooses_an_unusual_tool_only_if_a_trusted_file_names_it(developer):
    for version in "1", "2":
        install(developer, f"mise/installs/pipx-corp/{version}", "corp", "metadata.json", version)
    developer.script("mise/shims/corp", "exit 1")
    developer.put_on_path("mise/shims")
    developer.write("project/.tool-versions", "pipx-corp 1")
    script = f"cat {developer.home}/mise/installs/pipx-corp/*/metadata.json || true"
    assert developer.inside(script, *AUTO) == ""
    developer.write(".config/mise/config.toml", "tools.'pipx:corp' = '2'")
    assert developer.inside(script, *AUTO) == "1\n"


def test_a_planted_link_blanks_no_read_only_file(developer):
    file = developer.write("data/file", "kept\n")
    developer.write("project/lib/node_modules/package")
    developer.link("project/bin/postactivate", file)
    developer.script("project/bin/tool", "cat /data/file")
    assert developer.run("--mount", f"{file.parent}:/data", "--", "./bin/tool")[0] == "kept\n"


def test_a_symlinked_local_folder_is_shared_too(developer):
    developer.link(".local", "disk")
    developer.script("disk/lib/node_modules/pnpm/pnpm.cjs", "echo pnpm")
    developer.link("disk/bin/pnpm", "../lib/node_modules/pnpm/pnpm.cjs")
    developer.keep_credentials_in("disk/bin/deploy", "disk/lib/other/key")
    developer.put_on_path(".local/bin")
    assert developer.inside("pnpm", *AUTO) == "pnpm\n"
    developer.assert_credentials_stay_out(*AUTO)


def test_pnpms_global_packages_come_without_their_npmrc(anywhere):
    developer = anywhere
    pnpm = ".local/share/pnpm"
    developer.write(f"{pnpm}/global/5/node_modules/tool/data", "tool\n")
    developer.script(f"{pnpm}/tool", PRINT_OWN.format("global/5/node_modules/tool/data"))
    developer.keep_credentials_in(f"{pnpm}/global/5/.npmrc")
    developer.put_on_path(pnpm)
    assert developer.inside("tool", *AUTO) == "tool\n"
    developer.assert_credentials_stay_out(*AUTO)


def test_an_empty_list_of_toolchains_brings_nothing(developer):
    program = developer.script("bin/mine", "echo mine")
    policy = developer.write("policy.toml", 'profile = "coding-agent"\ntoolchains = []')
    developer.run("-c", policy, program, code=127)
    assert developer.run(program)[0] == "mine\n"
