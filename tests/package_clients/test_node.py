"""The preset `npm`, with npm, pnpm, Yarn and Bun, and Node's own `fetch`."""

import pytest

# Each client's command to add packages, and its lock file.
CLIENTS = {
    "npm": ("npm install --no-audit --no-update-notifier", "package-lock.json"),
    "pnpm": ("pnpm add", "pnpm-lock.yaml"),
    "pnpm-10": ("pnpm-10 add", "pnpm-lock.yaml"),
    "yarn-classic": ("yarn add", "yarn.lock"),
    "yarn-berry": ("yarn-berry add", "yarn.lock"),
    "bun": ("bun add", "bun.lock"),
}

NPMRC = """registry=https://main.test/npm/
//main.test/npm/:_authToken=${TOKEN}
@team:registry=https://team.test/
//team.test/:_authToken=${TOKEN}
"""

# The files in which each client names the same two registries in its own way.
OWN_SETTINGS = {
    "pnpm": {
        ".config/pnpm/auth.ini": "//main.test/npm/:_authToken=PASSWORD",
        ".config/pnpm/config.yaml": """
            registry: https://main.test/npm/
            saveExact: true
            registries: {"https://team.test/": {scopes: ["@team"]}}
            _auth: {"https://team.test/": {"@team": {authToken: PASSWORD}}}""",
    },
    "pnpm-10": {".config/pnpm/rc": NPMRC},
    "yarn-classic": {
        ".yarnrc": 'registry "https://main.test/npm/"\n"@team:registry" "https://team.test/"\n',
        ".npmrc": "//main.test/npm/:_authToken=${TOKEN}\n//team.test/:_authToken=${TOKEN}\n"
        "always-auth=true",
    },
    "yarn-berry": {
        ".yarnrc.yml": """
            npmRegistryServer: https://main.test/npm
            npmAuthToken: "${TOKEN:-none}"
            npmAlwaysAuth: true
            defaultSemverRangePrefix: ""
            npmScopes: {team: {npmRegistryServer: "https://team.test"}}
            npmRegistries: {//team.test: {npmAuthToken: PASSWORD}}"""
    },
    "bun": {
        ".bunfig.toml": """[install]
            exact = true
            registry = { url = "https://main.test/npm/", token = "$TOKEN" }
            scopes.team = { url = "https://team.test/", token = "PASSWORD" }"""
    },
}


@pytest.fixture(autouse=True)
def _project(caller):
    caller.write_in_project("package.json", '{"name": "app"}')


@pytest.fixture
def _private_registries(caller, internet):
    internet.logins = {"main.test": caller.bearer, "team.test": caller.bearer}
    internet.add_tarball("https://main.test/npm", "first")
    internet.add_tarball("https://team.test", "@team/second")
    caller.env["TOKEN"] = caller.password


def assert_same_result(caller, client, packages):
    command, lock_file = CLIENTS[client]
    caller.outside(f"{command} {packages}")
    caller.inside("npm", f"{command} {packages}")
    caller.assert_same(lock_file, "package.json")


@pytest.mark.usefixtures("_private_registries")
@pytest.mark.parametrize("client", [client for client in CLIENTS if client != "yarn-berry"])
def test_the_lock_file_is_the_same_with_the_settings_of_npm(caller, client):
    settings = "always-auth=true\nsave-exact=true\nomit-lockfile-registry-resolved=true"
    caller.write(".npmrc", NPMRC + settings)
    assert_same_result(caller, client, "first @team/second")


@pytest.mark.usefixtures("_private_registries")
@pytest.mark.parametrize("client", OWN_SETTINGS)
def test_the_lock_file_is_the_same_with_a_clients_own_settings(caller, client):
    for name, text in OWN_SETTINGS[client].items():
        caller.write(name, text.replace("PASSWORD", caller.password))
    assert_same_result(caller, client, "first @team/second")


@pytest.mark.parametrize("client", CLIENTS)
def test_the_lock_file_is_the_same_with_no_settings(caller, internet, client):
    # As on the real registries, every host names the downloads of npm's default.
    npm_default = caller.outside("npm config get registry").strip().rstrip("/")
    for name in "ms", "first":
        internet.add_tarball(npm_default, name)
    for (_, path), reply in list(internet.replies.items()):
        internet.replies["*", path] = reply
    assert_same_result(caller, client, "first")


def test_berry_gets_the_registries_of_npm(caller, internet):
    internet.logins["team.test"] = caller.bearer
    for name in "ms", "first":
        internet.add_tarball("http://main.test/npm", name, "https://files.test")
    internet.add_tarball("https://team.test", "@team/second")
    caller.write(".npmrc", NPMRC.replace("https://main", "http://main"))
    caller.env["TOKEN"] = caller.password

    code = "require('first') + ' ' + require('@team/second')"
    script = f'yarn-berry add first @team/second; yarn-berry node -p "{code}"'
    assert caller.inside("npm", script).endswith("first @team/second\n")


def test_corepack_fetches_from_its_own_registry(caller, internet):
    internet.logins["corepack.test"] = caller.bearer
    caller.env["COREPACK_NPM_REGISTRY"] = "https://corepack.test"
    caller.env["COREPACK_NPM_TOKEN"] = caller.password
    # The mock has no signed pnpm, so Corepack is only seen to ask for one.
    caller.inside("npm", "corepack pnpm@9.0.0 --version", succeeds=False)
    asked = {(host, login) for host, path, login in internet.requests if "/pnpm" in path}
    assert asked == {("corepack.test", caller.bearer)}


def test_fetch_uses_the_proxy(caller, internet):
    # A rule for an address has no transparent route, so only the proxy leads there.
    internet.serve("http://192.0.2.1/", "hello")
    script = "node -e \"fetch('http://192.0.2.1/').then(r => r.text()).then(console.log)\""
    assert caller.inside("192.0.2.1", script) == "hello\n"
    output = caller.inside("192.0.2.1", script, "-e", "NODE_USE_ENV_PROXY=0", succeeds=False)
    assert "fetch failed" in output
