//! Servers on the host's loopback, which keep a log of what reaches them.
//!
//! They share no HTTP code with the gateway, so that one fault cannot hide on both sides.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::Builder;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::*;

#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<String>>);

impl Log {
    pub(crate) fn add(&self, text: &str) {
        self.0.lock().unwrap().push_str(text);
    }

    /// What has come since the last time.
    pub(crate) fn take(&self) -> String {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    pub(crate) fn has(&self, text: &str) -> bool {
        self.0.lock().unwrap().contains(text)
    }
}

pub(crate) struct Mock {
    pub(crate) port: u16,
    pub(crate) log: Log,
}

pub(crate) trait Handler: Fn(TcpStream, &Log) -> io::Result<()> + Send + Sync {}

impl<T: Fn(TcpStream, &Log) -> io::Result<()> + Send + Sync> Handler for T {}

impl Mock {
    /// Port 0 is any free one.
    pub(crate) fn tcp(port: u16, handler: impl Handler + 'static) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let mock = Self { port: listener.local_addr().unwrap().port(), log: Log::default() };
        let shared = Arc::new((handler, mock.log.clone()));
        thread::spawn(move || {
            for (client, shared) in listener.incoming().flatten().zip(std::iter::repeat(shared)) {
                shared.1.add("connected\n");
                thread::spawn(move || shared.0(client, &shared.1));
            }
        });
        mock
    }

    pub(crate) fn http() -> Self {
        Self::tcp(0, serve_http)
    }

    /// Its certificate is for `api.test` and `other.test`.
    pub(crate) fn https(authority: &Authority) -> Self {
        let config = Arc::clone(&authority.server);
        Self::tcp(0, move |client, log: &Log| {
            serve_http(
                StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), client),
                log,
            )
        })
    }

    /// It tunnels to loopback whatever the name, and answers plain requests itself.
    pub(crate) fn proxy(port: u16) -> Self {
        Self::tcp(port, |mut client: TcpStream, log: &Log| {
            let mut first = [0];
            if client.peek(&mut first)? == 0 || first != *b"C" {
                return serve_http(client, log);
            }
            let head = read_head(&mut BufReader::new(&client))?;
            log.add(&head);
            let port = head.split([' ', ':']).nth(2).unwrap().parse().unwrap();
            let mut server = TcpStream::connect(("127.0.0.1", port))?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let mut from = client.try_clone()?;
            let mut to = server.try_clone()?;
            thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write)));
            io::copy(&mut server, &mut client).and(client.shutdown(Shutdown::Write))
        })
    }

    pub(crate) fn at(&self, name: &str) -> String {
        format!("{name}:{}", self.port)
    }
}

/// Allows each `name:port`, and pins its name to the host's loopback.
pub(crate) fn allowing(rules: &[&str]) -> Builder {
    let names = rules.iter().map(|rule| rule.split(':').next().unwrap());
    let builder = builder().network(rules.iter().copied());
    names.fold(builder, |builder, name| builder.pinned_host(name, "127.0.0.1"))
}

fn read_head(client: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if client.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

pub(crate) fn serve_http(client: impl Read + Write, log: &Log) -> io::Result<()> {
    let mut client = BufReader::new(client);
    loop {
        let head = read_head(&mut client)?;
        log.add(&head);
        let header = |name: &str| {
            let mut headers = head.lines().filter_map(|line| line.split_once(": "));
            headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
        };
        let target = head.split(' ').nth(1).unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
        let route = path.rsplit('/').next().unwrap();
        if route != "early" {
            client.read_exact(&mut body)?;
        }
        let out = client.get_mut();
        let mut reply = |status: &str, body: &[u8]| {
            let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
            out.write_all(&[head.as_bytes(), body].concat())
        };
        match route {
            "body" => reply("200 OK", &body)?,
            "redirect" => reply(&format!("302 Found\r\nLocation: {query}"), b"")?,
            "loop" => reply("302 Found\r\nLocation: /loop", b"")?,
            "refs" | "git-upload-pack" => {
                let (kind, answer) = upload_pack(path, &body)?;
                reply(&format!("200 OK\r\nContent-Type: application/x-git-{kind}"), &answer)?;
            }
            // The request's head, in every part of a reply, and in chunks that split any secret.
            "echo" => {
                let login = header("authorization");
                let name = login.strip_prefix("Bearer ").unwrap_or("none");
                write!(out, "HTTP/1.1 200 {login}\r\nX-Echo: {login}\r\nX-{name}: 1\r\n")?;
                out.write_all(b"Transfer-Encoding: chunked\r\n\r\n")?;
                for piece in head.as_bytes().chunks(7).chain([&[][..]]) {
                    write!(out, "{:x}\r\n{}\r\n", piece.len(), str::from_utf8(piece).unwrap())?;
                }
            }
            "bytes" => {
                write!(out, "HTTP/1.1 200 OK\r\nContent-Length: {query}\r\n\r\n")?;
                io::copy(&mut io::repeat(b'x').take(query.parse().unwrap()), out)?;
            }
            // It ends only after the client has shown that it has the first part.
            "stream" => {
                out.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nfirst\n")?;
                while !log.has("/release") {
                    thread::sleep(Duration::from_millis(5));
                }
                out.write_all(b"end")?;
            }
            // It answers after the first byte of a body.
            "early" => {
                client.read_exact(&mut [0])?;
                return client.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
            }
            "socket" if header("upgrade") == "websocket" => {
                return serve_websocket(client, header("authorization"));
            }
            _ => reply("200 OK", b"hello")?,
        }
    }
}

/// Sends a greeting, and then each short message back.
fn serve_websocket(mut client: BufReader<impl Read + Write>, greeting: &str) -> io::Result<()> {
    let head = "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    client.get_mut().write_all(head.as_bytes())?;
    let mut message = greeting.as_bytes().to_vec();
    loop {
        client.get_mut().write_all(&[&[0x81, message.len() as u8], &message[..]].concat())?;
        let mut header = [0; 6];
        client.read_exact(&mut header)?;
        message.resize(usize::from(header[1] & 127), 0);
        client.read_exact(&mut message)?;
        message.iter_mut().zip(header[2..].iter().cycle()).for_each(|(byte, key)| *byte ^= key);
    }
}

/// Git's smart protocol. The URL's path is the repository's folder.
fn upload_pack(path: &str, request: &[u8]) -> io::Result<(&'static str, Vec<u8>)> {
    let mut git = Command::new("/usr/bin/git");
    git.args(["upload-pack", "--stateless-rpc"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    if let Some(folder) = path.strip_suffix("/info/refs") {
        let refs = git.args(["--advertise-refs", folder]).output()?.stdout;
        let banner = b"001e# service=git-upload-pack\n0000";
        return Ok(("upload-pack-advertisement", [banner, &refs[..]].concat()));
    }
    let mut git = git.arg(path.trim_end_matches("/git-upload-pack")).spawn()?;
    git.stdin.take().unwrap().write_all(request)?;
    Ok(("upload-pack-result", git.wait_with_output()?.stdout))
}

/// A repository with a file named `canary` in it.
pub(crate) fn repository() -> tempfile::TempDir {
    let folder = canary_folder();
    let script =
        "git init -q && git add . && git -c user.name=a -c user.email=a@a.test commit -qma";
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]).env_clear().env("PATH", "/usr/bin").current_dir(&folder);
    assert!(shell.output().unwrap().status.success());
    folder
}

pub(crate) struct Authority {
    root: Vec<u8>,
    server: Arc<ServerConfig>,
}

impl Authority {
    pub(crate) fn new() -> Self {
        let root_key = KeyPair::generate().unwrap();
        let key = KeyPair::generate().unwrap();
        let mut own = CertificateParams::default();
        own.distinguished_name.push(DnType::CommonName, "mock authority");
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let root = own.self_signed(&root_key).unwrap().der().to_vec();
        let mut leaf = CertificateParams::new(["api.test".into(), "other.test".into()]).unwrap();
        leaf.use_authority_key_identifier_extension = true;
        let chain = vec![leaf.signed_by(&key, &Issuer::new(own, root_key)).unwrap().der().clone()];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        #[allow(deprecated, reason = "the tests have only one provider")]
        let server = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
        Self { root, server: Arc::new(server.unwrap()) }
    }

    /// Makes it the host's whole trust store, in a process started by [`alone`].
    pub(crate) fn trusted() -> Self {
        let authority = Self::new();
        let text = BASE64_STANDARD.encode(&authority.root);
        let pem = format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n");
        std::fs::write(Path::new(&role().unwrap()).join("roots.pem"), pem).unwrap();
        authority
    }
}

/// Whether this is the test's own process. If not, it runs the test in one, with `env`, no proxy
/// of the machine's, and a trust store for [`Authority::trusted`] to fill.
pub(crate) fn alone(test: &str, wrapper: &[&str], env: &[(&str, &str)]) -> bool {
    if role().is_some() {
        return true;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = rerun(test, folder.path().to_str().unwrap(), wrapper);
    for name in ["all_proxy", "http_proxy", "https_proxy", "no_proxy", "ssl_cert_dir"] {
        command.env_remove(name).env_remove(name.to_uppercase());
    }
    command.env("SSL_CERT_FILE", folder.path().join("roots.pem")).envs(env.iter().copied());
    assert_passes(command);
    false
}

/// Like [`alone`], on a network that has only loopback, where every port is free and lookups go to
/// [`name_server`].
pub(crate) fn alone_on_a_network(test: &str, env: &[(&str, &str)]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let mut words: Vec<_> =
        "bwrap --dev-bind / / --unshare-net".split(' ').map(String::from).collect();
    let files = [("resolv.conf", "nameserver 127.0.0.1\n"), ("nsswitch.conf", "hosts: dns\n")];
    for (name, text) in files {
        let own = folder.path().join(name);
        let real = Path::new("/etc").join(name);
        std::fs::write(&own, text).unwrap();
        let paths = [own, real.canonicalize().unwrap()].map(|path| path.display().to_string());
        words.extend(["--ro-bind".to_owned()].into_iter().chain(paths));
    }
    if Path::new("/run/nscd").exists() {
        words.extend(["--tmpfs", "/run/nscd"].map(String::from));
    }
    if !has(PrivilegedCaller) {
        words.extend(["--cap-add", "CAP_NET_BIND_SERVICE"].map(String::from));
    }
    alone(test, &words.iter().map(String::as_str).collect::<Vec<_>>(), env)
}

/// Names with `inner` in them are at 127.0.0.1, and no others exist.
pub(crate) fn name_server() -> Log {
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    let log = Log::default();
    let own_log = log.clone();
    let mut query = [0; 512];
    thread::spawn(move || {
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            let mut reply = query[..length].to_vec();
            let name = String::from_utf8_lossy(&query[12..length]);
            own_log.add(&name);
            (reply[2], reply[3]) = (0x81, if name.contains("inner") { 0x80 } else { 0x83 });
            if name.contains("inner") && reply.ends_with(&[0, 1, 0, 1]) {
                reply[7] = 1;
                reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1]);
            }
            socket.send_to(&reply, client).unwrap();
        }
    });
    log
}
