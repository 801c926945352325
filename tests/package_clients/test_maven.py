"""The preset `maven`. A parent and an import need no plugin, so `validate` is enough."""

import pytest

VALIDATE = "mvn --batch-mode --quiet --strict-checksums validate"


def coordinates(name):
    return f"<groupId>test</groupId><artifactId>{name}</artifactId><version>1</version>"


def pom(rest=""):
    return (
        f"<project><modelVersion>4.0.0</modelVersion><parent>{coordinates('first')}</parent>"
        f"<artifactId>app</artifactId>{rest}</project>"
    )


@pytest.fixture(autouse=True)
def _project(caller):
    caller.write_in_project("pom.xml", pom())


def test_a_mirror_and_a_repository_with_logins(caller, internet):
    internet.logins = {"mirror.test": caller.basic, "team.test": caller.bearer}
    # Masking the password in a POM would break its checksum.
    internet.add_pom("https://mirror.test/maven", "first", description=caller.password)
    internet.add_pom("https://team.test", "second")
    caller.env["TOKEN"] = caller.password
    caller.write(
        ".m2/settings.xml",
        f"""<?xml version="1.0" encoding="UTF-8"?>
        <settings>
          <servers>
            <server><id>m</id><username>me</username><password>${{env.TOKEN}}</password></server>
            <server><id>team</id><configuration><httpHeaders><property>
              <name>Authorization</name><value>{caller.bearer}</value>
            </property></httpHeaders></configuration></server>
          </servers>
          <mirrors><mirror>
            <id>m</id><mirrorOf>*,!team</mirrorOf><url>https://mirror.test/maven</url>
          </mirror></mirrors>
          <profiles><profile>
            <id>p</id>
            <properties><host>team.test</host><passphrase>{caller.password}</passphrase></properties>
            <repositories>
              <repository><id>central</id><url>http://made-up.test</url></repository>
              <repository><id>team</id><url>https://${{host}}</url></repository>
            </repositories>
          </profile></profiles>
          <activeProfiles><activeProfile>p</activeProfile></activeProfiles>
        </settings>""",
    )
    imported = f"<dependency>{coordinates('second')}<type>pom</type><scope>import</scope>"
    imports = f"<dependencies>{imported}</dependency></dependencies>"
    caller.write_in_project(
        "pom.xml", pom(f"<dependencyManagement>{imports}</dependencyManagement>")
    )

    script = f"MAVEN_OPTS=-Xmx256m {VALIDATE}; ls ~/.m2/repository/test"
    assert caller.inside("maven", script).endswith("first\nsecond\n")
    assert internet.hosts_asked_for("/") == {"mirror.test", "team.test"}


def test_a_plain_mirror_on_loopback(caller, internet):
    internet.logins["127.0.0.1"] = caller.basic
    internet.add_pom(internet.url, "first")
    url = internet.url.replace("//", f"//me:{caller.password}@")
    mirror = f"<mirror><id>m</id><mirrorOf>central</mirrorOf><url>{url}</url></mirror>"
    caller.write(".m2/settings.xml", f"<settings><mirrors>{mirror}</mirrors></settings>")
    caller.inside("maven", VALIDATE)


def test_the_default_repository_is_found_and_gets_no_login(caller, internet):
    internet.add_pom("https://*/maven2", "first")
    server = f"<id>central</id><username>me</username><password>{caller.password}</password>"
    caller.write(
        ".m2/settings.xml", f"<settings><servers><server>{server}</server></servers></settings>"
    )
    caller.inside("maven", VALIDATE)
    assert {login for _, _, login in internet.requests} == {None}


def test_a_repository_in_the_project_is_not_allowed(caller, internet):
    internet.add_pom("https://stray.test", "first")
    repository = "<repository><id>central</id><url>https://stray.test</url></repository>"
    caller.write_in_project("pom.xml", pom(f"<repositories>{repository}</repositories>"))

    assert "not on the allowlist" in caller.inside("maven", VALIDATE, succeeds=False)
    assert internet.hosts_asked_for("first") == set()
    caller.inside("maven,stray.test", VALIDATE)
