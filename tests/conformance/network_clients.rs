//! Real clients, unchanged, by the proxy and by the transparent route.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::mock_servers::*;
use crate::support::*;

const GETENT_NOT_FOUND: i32 = 2;

/// What a script starts with to take the transparent route.
pub(crate) const DIRECTLY: &str = "export no_proxy='*' NO_PROXY='*';";

/// What a script starts with to take each route. Bare mode has only the proxy.
pub(crate) fn routes() -> impl Iterator<Item = &'static str> {
    ["", DIRECTLY].into_iter().take(if has(TransparentRoute) { 2 } else { 1 })
}

/// Python that defines `both(address)`: a socket by the proxy, then one by the transparent route.
/// In bare mode, whose proxy has a login, the second is by the proxy too.
pub(crate) const SOCKETS: &str = r#"
import base64, http.client, os, socket, ssl
login, _, proxy = os.environ['https_proxy'].removeprefix('http://').rpartition('@')
login = login and f'Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n'
def dial(address):
    return socket.create_connection(tuple(address.split(':')))
def tunnel(address):
    server = dial(proxy)
    server.sendall(f'CONNECT {address} HTTP/1.1\r\n{login}\r\n'.encode())
    assert b' 200 ' in head(server)
    return server
def direct(address):
    return tunnel(address) if login else dial(address)
def both(address):
    yield tunnel(address)
    yield direct(address)
def head(server):
    text = b''
    while not text.endswith(b'\r\n\r\n'):
        text += server.recv(1) or exit(f'it ended after {text}')
    return text
def ask(server, host, method='GET', more=''):
    server.sendall(f'{method} / HTTP/1.1\r\nHost: {host}\r\n{more}\r\n'.encode())
    reply = http.client.HTTPResponse(server)
    reply.begin()
    reply.read()
    return reply.status
def chat(server, login, word):
    server.sendall(f'GET /socket HTTP/1.1\r\nHost: api.test\r\nAuthorization: {login}\r\n'
        'Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n'.encode())
    assert b' 101 ' in head(server)
    frames = server.makefile('rb')
    greeting = frames.read(frames.read(2)[1])
    server.sendall(bytes([0x81, 0x80 + len(word), 0, 0, 0, 0]) + word)
    print(greeting.decode(), frames.read(frames.read(2)[1]).decode())
"#;

#[tokio::test]
async fn web_clients_work_and_trust_what_the_host_does() {
    if !alone("network_clients::web_clients_work_and_trust_what_the_host_does", &[], &[]) {
        return;
    }
    let plain = Mock::http();
    let secure = Mock::https(&Authority::trusted());
    let stranger = Mock::https(&Authority::new());
    let repository = repository();
    let [http, https, untrusted] = [&plain, &secure, &stranger].map(|mock| mock.at("api.test"));
    let sandbox = start(allowing(&[&http, &https, &untrusted])).await;
    for database in ["hosts", "ahosts", "ahostsv4"] {
        let lookup = sandbox.run(format!("getent {database} API.Test.")).await.unwrap();
        // In a container, glibc takes a lone 127.0.0.1 to mean that there is no IPv4.
        if has(TransparentRoute) && (database != "ahostsv4" || has(AddressConfig)) {
            assert!(lookup.stdout_text().starts_with("127.77."), "{lookup:?}");
        } else {
            assert_eq!(lookup.exit_code, GETENT_NOT_FOUND, "{lookup:?}");
        }
    }
    let urls = format!("http://{http}/ https://{https}/");
    let node = "(async () => { for (const url of process.argv.slice(1)) \
                console.log(await (await fetch(url)).text()) })()";
    // Node ignores the proxy variables.
    let fetch = format!("node -e '{node}' {urls}");
    if has(TransparentRoute) {
        assert_eq!(sh(&sandbox, &fetch).await, "hello\nhello");
    } else {
        assert_fails_with(&sandbox, &fetch, "getaddrinfo EAI_AGAIN api.test").await;
    }
    for route in routes() {
        let urllib = "import sys, urllib.request as r\n\
                      for url in sys.argv[1:]: print(r.urlopen(url).read().decode())";
        let script = format!(
            "{route} set -e; curl -sS {urls}; python3 -c '{urllib}' {urls}; cd $(mktemp -d)
             git clone -q https://{https}{} .; cat canary; curl -s https://{untrusted} || echo $?",
            repository.path().display()
        );
        assert_eq!(sh(&sandbox, &script).await, "hellohellohello\nhello\nalive60");
        for (url, mock) in urls.split(' ').zip([&plain, &secure]) {
            mock.log.take();
            let script = format!(
                "{route} curl -sSN {url}stream | (read word; curl -so /dev/null {url}release; cat)"
            );
            assert_eq!(sh(&sandbox, &script).await, "end");
        }
    }
}

#[tokio::test]
async fn other_protocols_pass_whole() {
    // It speaks first, and again only after the client's end.
    let counter = Mock::tcp(0, |mut client: TcpStream, _: &Log| {
        client.write_all(b"ready\n")?;
        let count = io::copy(&mut client, &mut io::sink())?;
        write!(client, "{count}")
    });
    // It ends first, and goes on listening.
    let listener = Mock::tcp(0, |client: TcpStream, log: &Log| {
        client.shutdown(Shutdown::Write)?;
        io::read_to_string(client).map(|text| log.add(&text))
    });
    let [raw, mute, web] = [&counter, &listener, &Mock::http()].map(|mock| mock.at("api.test"));
    let sandbox = start(allowing(&[&raw, &mute, &web])).await;
    let code = format!(
        "{SOCKETS}
for message in b'', b'PING', b'\\0' * 3000000, b'{{\"a\": \"' + b'a' * 99993:
    for server in both('{raw}'):
        assert server.recv(6) == b'ready\\n'
        server.sendall(message)
        server.shutdown(socket.SHUT_WR)
        assert int(server.makefile().read()) == len(message)
for route, server in enumerate(both('{mute}')):
    assert server.recv(1) == b''
    server.sendall(b'late %d\\n' % route)
    server.close()
for server in both('{web}'):
    chat(server, 'hi', b'there')"
    );
    assert_eq!(python(&sandbox, &code).await, "hi there\nhi there");
    let has_both = async || listener.log.has("late 0") && listener.log.has("late 1");
    eventually("the late bytes", has_both).await;
}

#[tokio::test]
async fn git_works_over_ssh() {
    let repository = repository();
    let folder = tempfile::tempdir().unwrap();
    let keys = folder.path().display().to_string();
    // One sshd for each connection, as a made-up user, since the real one may have no account.
    let server = format!(
        "--unshare-user --uid 1000 --gid 1000 --dev-bind / / --ro-bind {keys}/passwd /etc/passwd \
         /usr/sbin/sshd -i -e -f /dev/null -h {keys}/key -o AuthorizedKeysFile={keys}/key.pub \
         -o StrictModes=no -o LogLevel=ERROR"
    );
    let sshd = Mock::tcp(0, move |client: TcpStream, _: &Log| {
        let input = OwnedFd::from(client.try_clone()?);
        let output = OwnedFd::from(client);
        Command::new("bwrap").args(server.split(' ')).stdin(input).stdout(output).status().map(drop)
    });
    let address = sshd.at("git.test");
    let sandbox = start(allowing(&[&address])).await;
    if !has(TransparentRoute) {
        // ssh ignores the proxy variables.
        let script = format!("git clone -q ssh://mock@{address}/ copy");
        // It stops even sooner for a user who has no account on the host.
        let has_account = sandbox.run("whoami").await.unwrap().success();
        let reason =
            if has_account { "Could not resolve hostname git.test" } else { "No user exists" };
        return assert_fails_with(&sandbox, &script, reason).await;
    }
    sh(&sandbox, "ssh-keygen -q -t ed25519 -N '' -f key").await;
    for name in ["key", "key.pub"] {
        let path = folder.path().join(name);
        std::fs::write(&path, sandbox.files().read(name).await.unwrap()).unwrap();
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
    }
    std::fs::write(format!("{keys}/passwd"), format!("mock:*:1000:1000::{keys}:/bin/sh\n"))
        .unwrap();
    let script = format!(
        "GIT_SSH_COMMAND='ssh -i key -o StrictHostKeyChecking=no -o BatchMode=yes' \
         git clone -q ssh://mock@{address}{} copy && cat copy/canary",
        repository.path().display()
    );
    assert_eq!(sh(&sandbox, &script).await, "alive");
}
