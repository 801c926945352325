"""The preset `go`."""

import pytest

MODULE = "example.test/first"
GET = f"go get {MODULE}"


@pytest.fixture(autouse=True)
def _project(caller):
    caller.write_in_project("go.mod", "module app\n\ngo 1.21\n")


def test_a_private_proxy_and_a_checksum_database(caller, internet):
    internet.logins["proxy.test"] = caller.basic
    # Masking the password in `go.mod` would break its checksum.
    record = internet.add_go_module("https://proxy.test/go", MODULE, comment=caller.password)
    database = internet.add_checksum_database("sum.test", MODULE, record)
    caller.write(".netrc", f"machine proxy.test login me password {caller.password}")
    caller.outside(f"go env -w GOPROXY=empty.test,https://proxy.test/go GOSUMDB={database}")

    caller.inside("go", GET)
    assert internet.hosts_asked_for("/lookup/") == {"sum.test"}
    caller.outside(GET)
    caller.assert_same("go.sum", "go.mod")


def test_variables_win_and_downloads_may_be_elsewhere(caller, internet):
    internet.logins["proxy.test"] = caller.basic
    internet.add_go_module("https://proxy.test", MODULE)
    internet.add_go_module("https://files.test", MODULE)
    for path in f"/{MODULE}/@v/v1.0.0.zip", "/rsc.io/quote/@v/v1.5.2.zip":
        internet.redirect(f"https://proxy.test{path}", f"https://files.test{path}")
    caller.outside("go env -w GOPROXY=https://unused.test GONOSUMDB=example.test")
    caller.env["GOPROXY"] = f"https://me:{caller.password}@proxy.test"

    caller.inside("go", GET)
    assert internet.hosts_asked_for(MODULE) == {"proxy.test", "files.test"}
    assert {login for host, _, login in internet.requests if host == "files.test"} == {None}


def test_the_default_proxy_and_database_are_found(caller, internet):
    internet.add_go_module("https://*", MODULE)
    proxies, database = caller.outside("go env GOPROXY GOSUMDB").split()

    caller.inside("go", f"GONOSUMDB=example.test {GET}")
    assert internet.hosts_asked_for(MODULE) == {proxies.split(",")[0].removeprefix("https://")}
    # The mock cannot sign for the default database, so it is only seen to be asked.
    caller.inside("go", f"rm go.sum; go mod download {MODULE}", succeeds=False)
    assert internet.hosts_asked_for("/lookup/") == {database}
