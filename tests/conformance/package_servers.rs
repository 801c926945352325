//! Package indexes and registries on loopback, and tiny packages for them to serve.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use cagekit::json;

#[derive(Default)]
struct State {
    /// For each path, the status with any headers after it, and the body.
    replies: HashMap<String, (String, Vec<u8>)>,
    login: Option<String>,
    requests: Vec<(String, Option<String>)>,
}

/// A plain HTTP server that lasts as long as the process.
pub(crate) struct PackageServer {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl PackageServer {
    pub(crate) fn start() -> Self {
        Self::at("127.0.0.1")
    }

    pub(crate) fn at(loopback: &str) -> Self {
        let listener = TcpListener::bind((loopback, 0)).unwrap();
        let server = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::clone(&server.state);
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                std::thread::spawn(move || while answer(&connection, &state).is_some() {});
            }
        });
        server
    }

    /// Answers 401 to a request without this `Authorization`.
    pub(crate) fn demanding(self, authorization: &str) -> Self {
        self.state.lock().unwrap().login = Some(authorization.to_owned());
        self
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(crate) fn serve(&self, path: &str, kind: &str, body: impl Into<Vec<u8>>) {
        let reply = (format!("200 OK\r\nContent-Type: {kind}"), body.into());
        self.state.lock().unwrap().replies.insert(path.to_owned(), reply);
    }

    pub(crate) fn redirect(&self, path: &str, to: &str) {
        let reply = (format!("302 Found\r\nLocation: {to}"), Vec::new());
        self.state.lock().unwrap().replies.insert(path.to_owned(), reply);
    }

    /// The method and path of each request so far, with its `Authorization`.
    pub(crate) fn requests(&self) -> Vec<(String, Option<String>)> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Lists a wheel below `/simple/`, whose module has its own name in `NAME`.
    pub(crate) fn add_wheel(&self, name: &str, downloads: &Self) {
        let file = format!("{name}-1.0-py3-none-any.whl");
        downloads.serve(&format!("/files/{file}"), "application/zip", build(WHEEL, name));
        let link = format!("<a href=\"{}\">{file}</a>", downloads.url(&format!("/files/{file}")));
        self.serve(&format!("/simple/{name}/"), "text/html", link);
        self.serve("/simple/", "text/html", format!("<a href=\"{name}/\">{name}</a>"));
    }

    /// Lists an npm package that exports its own name.
    pub(crate) fn add_tarball(&self, name: &str, downloads: &Self) {
        let path = format!("/{name}/-/1.0.0.tgz");
        downloads.serve(&path, "application/gzip", build(TARBALL, name));
        let dist = json!({ "tarball": downloads.url(&path) });
        let package = json!({
            "name": name,
            "dist-tags": { "latest": "1.0.0" },
            "versions": { "1.0.0": { "name": name, "version": "1.0.0", "dist": dist } },
        });
        self.serve(&format!("/{name}"), "application/json", package.to_string());
    }
}

fn answer(mut connection: &TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(connection);
    // A TLS client would wait for ever.
    reader.fill_buf().ok()?.first().filter(|byte| byte.is_ascii_uppercase())?;
    let lines = reader.lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let (request, _) = head.first()?.rsplit_once(' ')?;
    let path = request.split_once(' ')?.1.replace("%2f", "/").replace("%2F", "/");
    let mut headers = head.iter().filter_map(|line| line.split_once(": "));
    let login = headers.find(|(name, _)| name.eq_ignore_ascii_case("authorization"));
    let login = login.map(|(_, value)| value.to_owned());

    let mut state = state.lock().unwrap();
    state.requests.push((request.to_owned(), login.clone()));
    let (status, body) = match state.replies.get(&path) {
        _ if state.login.is_some() && state.login != login => ("401 No".to_owned(), Vec::new()),
        Some(reply) => reply.clone(),
        None => ("404 No".to_owned(), Vec::new()),
    };
    drop(state);
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
    connection.write_all(&[head.as_bytes(), &body].concat()).ok()
}

const WHEEL: &str = r"
with zipfile.ZipFile(out, 'w') as wheel:
    info = f'{name}-1.0.dist-info'
    wheel.writestr(f'{name}.py', f'NAME = {name!r}')
    wheel.writestr(f'{info}/METADATA', f'Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n')
    wheel.writestr(f'{info}/WHEEL', 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n')
    wheel.writestr(f'{info}/RECORD', '')
";

const TARBALL: &str = r"
files = {'package.json': json.dumps({'name': name, 'version': '1.0.0'}),
         'index.js': f'module.exports = {name!r}'}
with tarfile.open(fileobj=out, mode='w:gz') as tarball:
    for path, text in files.items():
        entry = tarfile.TarInfo(f'package/{path}')
        entry.size = len(text)
        tarball.addfile(entry, io.BytesIO(text.encode()))
";

fn build(recipe: &str, name: &str) -> Vec<u8> {
    let code = format!(
        "import io, json, sys, tarfile, zipfile\nname, out = sys.argv[1], io.BytesIO()\n{recipe}\n\
         sys.stdout.buffer.write(out.getvalue())"
    );
    let output = Command::new("/usr/bin/python3").args(["-c", &code, name]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}
