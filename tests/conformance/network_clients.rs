//! Unmodified clients (curl, Python, Node, git and ssh) work through the gateway.
//!
//! A client reaches the gateway by one of two routes: the proxy that the environment names, or the
//! transparent route, where it resolves a name and connects as usual.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::mock_servers::*;
use crate::support::*;

const GETENT_NOT_FOUND: i32 = 2;

/// A prefix for a shell script, which makes its clients take the transparent route.
pub(crate) const BYPASS_PROXY: &str = "export no_proxy='*' NO_PROXY='*';";

/// Returns a script prefix for each route that this sandbox has. Bare mode has only the proxy.
pub(crate) fn route_prefixes() -> Vec<&'static str> {
    if has(TransparentRoute) { vec!["", BYPASS_PROXY] } else { vec![""] }
}

/// Python functions for tests that use sockets directly. An address is `host:port`.
///
/// - `dial(address)` opens a plain TCP connection.
/// - `tunnel(address)` connects through the proxy.
/// - `direct(address)` connects by the transparent route. In bare mode, whose proxy has a login, it
///   uses the proxy too.
/// - `both(address)` yields a socket from `tunnel`, and then one from `direct`.
/// - `head(server)` reads a reply's status line and headers.
/// - `ask(server, host)` sends an HTTP request, and returns the reply's status.
/// - `chat(server, login, word)` opens a WebSocket, and prints its greeting and the echo of `word`.
pub(crate) const SOCKET_HELPERS: &str = r#"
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
    if !in_own_process("network_clients::web_clients_work_and_trust_what_the_host_does", &[], &[]) {
        return;
    }

    let http_server = MockServer::http();
    let https_server = MockServer::https(&CertificateAuthority::trusted());
    let untrusted_server = MockServer::https(&CertificateAuthority::new());
    let repository = repository();
    let [http, https, untrusted] =
        [&http_server, &https_server, &untrusted_server].map(|mock| mock.address("api.test"));
    let sandbox = start(builder_allowing(&[&http, &https, &untrusted])).await;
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
    // Node 24 and later use the proxy if this variable is set. Without it, every version connects
    // directly.
    assert_eq!(sh(&sandbox, "echo $NODE_USE_ENV_PROXY").await, "1");
    let fetch = format!("env -u NODE_USE_ENV_PROXY node -e '{node}' {urls}");
    if has(TransparentRoute) {
        assert_eq!(sh(&sandbox, &fetch).await, "hello\nhello");
    } else {
        assert_fails_with(&sandbox, &fetch, "getaddrinfo EAI_AGAIN api.test").await;
    }
    for route in route_prefixes() {
        let urllib = "import sys, urllib.request as r\n\
                      for url in sys.argv[1:]: print(r.urlopen(url).read().decode())";
        let script = format!(
            "{route} set -e; curl -sS {urls}; python3 -c '{urllib}' {urls}; cd $(mktemp -d)
             git clone -q https://{https}{} .; cat canary; curl -s https://{untrusted} || echo $?",
            repository.path().display()
        );
        assert_eq!(sh(&sandbox, &script).await, "hellohellohello\nhello\nalive60");
        for (url, mock) in urls.split(' ').zip([&http_server, &https_server]) {
            mock.log.take();
            let script = format!(
                "{route} curl -sSN {url}stream | (read word; curl -so /dev/null {url}release; cat)"
            );
            assert_eq!(sh(&sandbox, &script).await, "end");
        }
    }
}

#[tokio::test]
async fn raw_tcp_and_websockets_pass_through_unchanged() {
    // This server sends first. It sends the count of bytes only after the client has shut down its
    // side.
    let counter = MockServer::tcp(0, |mut client: TcpStream, _: &Log| {
        client.write_all(b"ready\n")?;
        let count = io::copy(&mut client, &mut io::sink())?;
        write!(client, "{count}")
    });
    // This server shuts down its side first, and goes on reading.
    let listener = MockServer::tcp(0, |client: TcpStream, log: &Log| {
        client.shutdown(Shutdown::Write)?;
        log.append(&io::read_to_string(client)?);
        Ok(())
    });
    let [counter_address, listener_address, web_address] =
        [&counter, &listener, &MockServer::http()].map(|mock| mock.address("api.test"));
    let sandbox =
        start(builder_allowing(&[&counter_address, &listener_address, &web_address])).await;
    let code = format!(
        "{SOCKET_HELPERS}
for message in b'', b'PING', b'\\0' * 3000000, b'{{\"a\": \"' + b'a' * 99993:
    for server in both('{counter_address}'):
        assert server.recv(6) == b'ready\\n'
        server.sendall(message)
        server.shutdown(socket.SHUT_WR)
        assert int(server.makefile().read()) == len(message)
for route, server in enumerate(both('{listener_address}')):
    assert server.recv(1) == b''
    server.sendall(b'late %d\\n' % route)
    server.close()
for server in both('{web_address}'):
    chat(server, 'hi', b'there')"
    );
    assert_eq!(python(&sandbox, &code).await, "hi there\nhi there");

    let has_both = async || listener.log.contains("late 0") && listener.log.contains("late 1");
    eventually("the late bytes", has_both).await;
}

#[tokio::test]
async fn git_works_over_ssh() {
    let repository = repository();
    let folder = tempfile::tempdir().unwrap();
    let keys = folder.path().display().to_string();
    // Each connection gets its own sshd. It runs as a made-up user, because the user who runs the
    // tests may have no account.
    let bwrap_arguments = format!(
        "--unshare-user --uid 1000 --gid 1000 --dev-bind / / --ro-bind {keys}/passwd /etc/passwd \
         /usr/sbin/sshd -i -e -f /dev/null -h {keys}/key -o AuthorizedKeysFile={keys}/key.pub \
         -o StrictModes=no -o LogLevel=ERROR"
    );
    let sshd = MockServer::tcp(0, move |client: TcpStream, _: &Log| {
        let input = OwnedFd::from(client.try_clone()?);
        let output = OwnedFd::from(client);
        Command::new("bwrap")
            .args(bwrap_arguments.split(' '))
            .stdin(input)
            .stdout(output)
            .status()
            .map(drop)
    });
    let address = sshd.address("git.test");
    let sandbox = start(builder_allowing(&[&address])).await;
    if !has(TransparentRoute) {
        // ssh ignores the proxy variables.
        let script = format!("git clone -q ssh://mock@{address}/ copy");
        // For a user who has no account on the host, ssh fails even before it resolves the name.
        let has_account = sandbox.run("whoami").await.unwrap().success();
        let reason =
            if has_account { "Could not resolve hostname git.test" } else { "No user exists" };
        assert_fails_with(&sandbox, &script, reason).await;
        return;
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
