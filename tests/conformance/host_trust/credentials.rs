//! A secret or a package login goes only where it is meant to, and shows in nothing that comes back.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::Secret;

use crate::mock_servers::{Log, Mock, allowing};
use crate::package_servers::PackageServer;
use crate::support::*;

/// Sends an event and the request's path in one chunk, and the rest only after `/release`.
fn echo_and_pause(mut client: TcpStream, log: &Log) -> std::io::Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head[0].split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
    client
        .write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n")?;
    if let Some(guess) = path.strip_prefix("release-") {
        log.add(&format!("<{guess}>"));
    } else {
        let text = format!("data: event\n\n{path}");
        client.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes())?;
        while !log.has(&format!("<{path}>")) {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    client.write_all(b"0\r\n\r\n")
}

#[tokio::test]
async fn what_is_held_back_does_not_depend_on_the_secret() {
    let mock = Mock::tcp(0, echo_and_pause);
    let api = mock.at("api.test");
    let other = mock.at("other.test");
    let secret = Secret::value("sk-Real-0123456789");
    let sandbox = start(allowing(&[&api, &other]).secret("TOKEN", secret, ["api.test"])).await;
    let before_and_after = async |host: &str, guess: &str| {
        let code = format!(
            "import urllib.request as r
reply = r.urlopen('http://{host}/{guess}')
first = reply.read1(100)
r.urlopen('http://{host}/release-{guess}').read()
print(first.split(), reply.read())"
        );
        python(&sandbox, &code).await
    };
    for guess in ["sk-Re", "sk-No"] {
        let expected = format!("[b'data:', b'event'] b'{guess}'");
        assert_eq!(before_and_after(&api, guess).await, expected);
    }
    // The control: with nothing to mask, the guess arrives before the pause.
    assert_eq!(before_and_after(&other, "sk-Rea").await, "[b'data:', b'event', b'sk-Rea'] b''");
}

#[tokio::test]
async fn a_login_goes_only_to_the_index_and_its_downloads() {
    let test = "host_trust::credentials::a_login_goes_only_to_the_index_and_its_downloads";
    let Some(home) = Project::as_home(test, &[]) else { return };
    let password = "hunter2/&\"é";
    let in_url = "hunter2%2F%26%22%C3%A9";
    let pair = format!("me:{password}");
    let forms = [
        password,
        in_url,
        &in_url.to_lowercase(),
        "hunter2/&\\\"\\u00e9",
        "hunter2/&amp;&quot;é",
        &BASE64_STANDARD.encode(&pair),
    ]
    .join(" ");
    let server = PackageServer::start();
    server.serve("/team/simple/six/", "text/html", "<a href='/team/files/ab/six-1.whl'>six</a>");
    server.serve("/team/simple/echo/", "text/plain", forms.clone());
    server.serve("/team/files/cd/other-1.whl", "application/zip", password);
    let config =
        format!("[global]\nindex-url = http://me:{in_url}@{}/team/simple/", server.address);
    home.write(".config/pip/pip.conf", &config);

    let sandbox = start(builder().network(["pypi"])).await;
    let get = async |path: &str, options: &str| {
        let url = server.url(path);
        let reply = sh(&sandbox, &format!("curl -s --path-as-is {options} '{url}'")).await;
        (reply, server.requests().pop().unwrap().1.is_some())
    };
    for path in ["/team/simple/", "/team/simple/six/", "/team/files/cd/other-1.whl"] {
        assert!(get(path, "").await.1, "{path}");
    }
    for path in [
        "/api/me",
        "/api/me?x=.whl",
        "/team/files/me",
        "/team/simple-too/",
        "/team/simple/../../api/me",
        "/team/simple/%2e%2e/%2e%2e/api/me",
    ] {
        assert!(!get(path, "").await.1, "{path}");
    }
    assert!(!get("/team/simple/", "-X POST").await.1);
    assert!(!get("/team/simple/", "-H 'Host: another.test'").await.1);

    let stars = forms.split(' ').map(|form| "*".repeat(form.len()));
    assert_eq!(get("/team/simple/echo/", "").await.0, stars.collect::<Vec<_>>().join(" "));
    // A package is passed on whole, even if it has the password as a word in it.
    assert_eq!(get("/team/files/cd/other-1.whl", "").await.0, password);

    // A folder that is mounted to be read does not show the login either.
    let settings = home.path(".config");
    let read = format!("cat {}/pip/pip.conf 2>/dev/null; true", settings.display());
    let with_settings = || builder().mount(cagekit::Mount::new(&settings));
    assert_eq!(sh(&start(with_settings().network(["pypi"])).await, &read).await, "");
    assert_eq!(sh(&start(with_settings()).await, &read).await, config);

    // The control: with no login there is nothing to mask, and the same page arrives as it is.
    let control = start(builder().network([server.address.to_string()])).await;
    let url = server.url("/team/simple/echo/");
    assert_eq!(sh(&control, &format!("curl -s {url}")).await, forms);
}
