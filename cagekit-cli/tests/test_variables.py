"""cagekit sets only the variables that the boundary needs. `docs/policy.md` gives the reasons.

A variable such as CI, PAGER or PYTHONUNBUFFERED makes a tool behave differently from outside.
"""

import pytest
from developer import BACKENDS, new_developer

ALWAYS = {"HOME", "LANG", "LOGNAME", "PATH", "USER"}
IN_BARE_MODE = {"GIT_CONFIG_NOSYSTEM", "TMPDIR", "XDG_RUNTIME_DIR"}
FOR_GIT = {"GIT_CONFIG_SYSTEM"}
FOR_THE_PROXY = {
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    "NODE_USE_ENV_PROXY",
}
FOR_ROOT_CERTIFICATES = {
    *("AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"),
}


@pytest.fixture(params=BACKENDS)
def developer(request):
    with new_developer(request.param) as developer:
        developer.env |= {"CI": "true", "PYTHONPATH": "/mine", "LC_TOKEN": "mine"}
        yield developer


def variables(developer, *flags):
    lines = developer.run(*flags, "--", "env")[0].splitlines()
    return dict(line.split("=", 1) for line in lines)


def test_only_the_variables_that_the_boundary_needs_are_set(developer):
    expected = ALWAYS | FOR_GIT | (IN_BARE_MODE if developer.backend == "bare" else set())
    assert variables(developer).keys() == expected

    developer.outside("git init; /usr/bin/python3 -m venv --without-pip ~/venv")
    developer.put_on_path("venv/bin")
    developer.env["VIRTUAL_ENV"] = f"{developer.home}/venv"
    expected |= FOR_THE_PROXY | FOR_ROOT_CERTIFICATES | {"VIRTUAL_ENV"}
    assert variables(developer, "--profile", "coding-agent").keys() == expected


def test_the_callers_locale_and_time_zone_hold_inside(developer):
    script = "printf é | wc -m; date -d @0 +%H"
    assert developer.inside(script) == "1\n" + developer.outside("date -d @0 +%H")
    developer.env |= {"LANG": "C", "TZ": "EAST-9"}
    assert developer.inside(script) == developer.outside(script) == "2\n09\n"
    assert variables(developer, "-e", "LANG=POSIX")["LANG"] == "POSIX"
