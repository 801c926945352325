//! Mock package indexes and registries on loopback, and tiny packages for them to serve.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use cagekit::json;

#[derive(Default)]
struct State {
    /// The reply for each path.
    replies: HashMap<String, Reply>,
    /// The `Authorization` header that every request must have, if any.
    required_authorization: Option<String>,
    requests: Vec<Request>,
}

#[derive(Clone)]
struct Reply {
    /// The status code and reason, followed by any header lines.
    status_and_headers: String,
    body: Vec<u8>,
}

impl Reply {
    fn empty(status_and_headers: &str) -> Self {
        Self { status_and_headers: status_and_headers.to_owned(), body: Vec::new() }
    }
}

/// A request that a server has received.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    method_and_path: String,
    pub(crate) authorization: Option<String>,
}

/// A plain HTTP server that lasts as long as the process.
pub(crate) struct PackageServer {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl PackageServer {
    pub(crate) fn start() -> Self {
        Self::start_on("127.0.0.1")
    }

    pub(crate) fn start_on(loopback_address: &str) -> Self {
        let listener = TcpListener::bind((loopback_address, 0)).unwrap();
        let server = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::clone(&server.state);
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                std::thread::spawn(move || while answer_request(&connection, &state).is_some() {});
            }
        });
        server
    }

    /// Makes the server answer 401 to any request without this `Authorization` header.
    pub(crate) fn requiring_authorization(self, authorization: &str) -> Self {
        self.state.lock().unwrap().required_authorization = Some(authorization.to_owned());
        self
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Makes the server answer requests for `path` with `body`.
    pub(crate) fn serve(&self, path: &str, content_type: &str, body: impl Into<Vec<u8>>) {
        let reply = Reply {
            status_and_headers: format!("200 OK\r\nContent-Type: {content_type}"),
            body: body.into(),
        };
        self.state.lock().unwrap().replies.insert(path.to_owned(), reply);
    }

    pub(crate) fn redirect(&self, path: &str, location: &str) {
        let reply = Reply::empty(&format!("302 Found\r\nLocation: {location}"));
        self.state.lock().unwrap().replies.insert(path.to_owned(), reply);
    }

    /// Returns every request so far.
    pub(crate) fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Lists a wheel below `/simple/`, and serves its file from `downloads`. The wheel has one
    /// module, whose `NAME` is the package's name.
    pub(crate) fn add_wheel(&self, name: &str, downloads: &Self) {
        let file = format!("{name}-1.0-py3-none-any.whl");
        downloads.serve(
            &format!("/files/{file}"),
            "application/zip",
            build_package(WHEEL_SCRIPT, name),
        );
        let link = format!("<a href=\"{}\">{file}</a>", downloads.url(&format!("/files/{file}")));
        self.serve(&format!("/simple/{name}/"), "text/html", link);
        self.serve("/simple/", "text/html", format!("<a href=\"{name}/\">{name}</a>"));
    }

    /// Lists an npm package that exports its own name, and serves its tarball from `downloads`.
    pub(crate) fn add_tarball(&self, name: &str, downloads: &Self) {
        let path = format!("/{name}/-/1.0.0.tgz");
        downloads.serve(&path, "application/gzip", build_package(TARBALL_SCRIPT, name));
        let dist = json!({ "tarball": downloads.url(&path) });
        let package = json!({
            "name": name,
            "dist-tags": { "latest": "1.0.0" },
            "versions": { "1.0.0": { "name": name, "version": "1.0.0", "dist": dist } },
        });
        self.serve(&format!("/{name}"), "application/json", package.to_string());
    }
}

/// Reads and answers one request. Returns `None` when the connection should be closed.
fn answer_request(mut connection: &TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(connection);
    // Hang up unless the data starts like an HTTP method. A TLS client would otherwise wait for
    // ever.
    if !reader.fill_buf().ok()?.first()?.is_ascii_uppercase() {
        return None;
    }

    let lines = reader.lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let (method_and_path, _) = head.first()?.rsplit_once(' ')?;
    let path = method_and_path.split_once(' ')?.1.replace("%2f", "/").replace("%2F", "/");
    let mut headers = head.iter().filter_map(|line| line.split_once(": "));
    let authorization = headers.find(|(name, _)| name.eq_ignore_ascii_case("authorization"));
    let authorization = authorization.map(|(_, value)| value.to_owned());

    let mut state = state.lock().unwrap();
    state.requests.push(Request {
        method_and_path: method_and_path.to_owned(),
        authorization: authorization.clone(),
    });
    let is_authorized =
        state.required_authorization.is_none() || state.required_authorization == authorization;
    let reply = if is_authorized {
        state.replies.get(&path).cloned().unwrap_or_else(|| Reply::empty("404 No"))
    } else {
        Reply::empty("401 No")
    };
    drop(state);

    let Reply { status_and_headers, body } = reply;
    let head = format!("HTTP/1.1 {status_and_headers}\r\nContent-Length: {}\r\n\r\n", body.len());
    connection.write_all(&[head.as_bytes(), &body].concat()).ok()
}

const WHEEL_SCRIPT: &str = r"
with zipfile.ZipFile(out, 'w') as wheel:
    info = f'{name}-1.0.dist-info'
    wheel.writestr(f'{name}.py', f'NAME = {name!r}')
    wheel.writestr(f'{info}/METADATA', f'Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n')
    wheel.writestr(f'{info}/WHEEL', 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n')
    wheel.writestr(f'{info}/RECORD', '')
";

const TARBALL_SCRIPT: &str = r"
files = {'package.json': json.dumps({'name': name, 'version': '1.0.0'}),
         'index.js': f'module.exports = {name!r}'}
with tarfile.open(fileobj=out, mode='w:gz') as tarball:
    for path, text in files.items():
        entry = tarfile.TarInfo(f'package/{path}')
        entry.size = len(text)
        tarball.addfile(entry, io.BytesIO(text.encode()))
";

/// Runs a Python script that writes the package `name` to `out`, and returns the package's bytes.
fn build_package(script: &str, name: &str) -> Vec<u8> {
    let code = format!(
        "import io, json, sys, tarfile, zipfile\nname, out = sys.argv[1], io.BytesIO()\n{script}\n\
         sys.stdout.buffer.write(out.getvalue())"
    );
    let output = Command::new("/usr/bin/python3").args(["-c", &code, name]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}
