//! `cagekit serve`, as a process of its own: a tool call over loopback, and many clients at once.

#![allow(missing_docs, clippy::unwrap_used)]

mod support;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use cagekit::{Value, json};
use criterion::{Criterion, criterion_group, criterion_main};
use rustix::process::{Pid, Signal, kill_process};
use support::{compare, field, is_timed, record_amount, runtime};
use tempfile::TempDir;

const TOKEN: &str = "the-token-of-this-benchmark";

/// With every default, and its log going to a file.
struct Server {
    process: Child,
    address: String,
    _folder: TempDir,
}

impl Server {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("log");
        let process = Command::new(std::env::current_exe().unwrap().with_file_name("../cagekit"))
            .args(["serve", "--port", "0"])
            .env_clear()
            .envs([("CAGEKIT_TOKEN", TOKEN.as_ref()), ("HOME", folder.path())])
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let mut server = Self { process, address: String::new(), _folder: folder };
        while !server.address.ends_with('\n') {
            sleep(Duration::from_millis(10));
            server.address = std::fs::read_to_string(&log).unwrap();
        }
        server.address = server.address.trim().split_once("http://").unwrap().1.to_owned();
        server
    }

    fn mebibytes(&self) -> f64 {
        field(&format!("/proc/{}/status", self.process.id()), "VmRSS:") / 1024.0
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        assert!(self.process.wait().unwrap().success());
    }
}

/// One connection, with a sandbox of its own. Any error ends the benchmark.
struct Client {
    connection: BufReader<TcpStream>,
    route: String,
}

impl Client {
    fn new(server: &Server) -> Self {
        let connection = BufReader::new(TcpStream::connect(&server.address).unwrap());
        let mut client = Self { connection, route: "/api/v1/sandboxes".to_owned() };
        let sandbox = client.post(&json!({}));
        client.route += &format!("/{}/tools/execute", sandbox["id"].as_str().unwrap());
        client
    }

    fn call(&mut self) {
        let result = self.post(&json!({ "tool": "shell_exec", "arguments": arguments() }));
        assert_eq!(result["is_error"], false, "{result}");
    }

    fn post(&mut self, body: &Value) -> Value {
        let (route, body) = (&self.route, body.to_string());
        let request = format!(
            "POST {route} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        self.connection.get_mut().write_all(request.as_bytes()).unwrap();
        let lines = (&mut self.connection).lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut answer = vec![0; length.unwrap().parse().unwrap()];
        self.connection.read_exact(&mut answer).unwrap();
        let answer = serde_json::from_slice(&answer).unwrap();
        assert!(head[0].starts_with("HTTP/1.1 2"), "{answer}");
        answer
    }
}

fn arguments() -> Value {
    json!({ "command": "true" })
}

fn one_call(criterion: &mut Criterion) {
    let (server, runtime) = (Server::start(), runtime());
    let (mut client, sandbox) =
        (Client::new(&server), runtime.block_on(cagekit::builder().start()).unwrap());
    let in_process = || {
        assert!(!runtime.block_on(sandbox.call_tool("shell_exec", arguments())).unwrap().is_error)
    };
    compare(
        criterion,
        "A tool call over HTTP",
        || client.call(),
        ("the same in the process", in_process),
    );
    runtime.block_on(sandbox.close()).unwrap();
}

/// Each calls as fast as it is answered. The first half fills the log that is kept in memory.
fn many_clients(_: &mut Criterion) {
    let (count, half) = match is_timed() {
        true => (200, Duration::from_secs(30)),
        false => (20, Duration::from_millis(500)),
    };
    let server = Server::start();
    let clients = Vec::from_iter((0..count).map(|_| Client::new(&server)));
    let (began, idle) = (Instant::now(), server.mebibytes());
    let (calls, midway, last) = scope(|threads| {
        let calling = Vec::from_iter(clients.into_iter().map(|mut client| {
            threads.spawn(move || {
                std::iter::from_fn(|| (began.elapsed() < 2 * half).then(|| client.call())).count()
            })
        }));
        let [midway, last] = [half, 2 * half].map(|at| {
            sleep(at.saturating_sub(began.elapsed()));
            server.mebibytes()
        });
        (calling.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>(), midway, last)
    });
    let name = |what| format!("{count} HTTP clients on {count} sandboxes: {what}");
    record_amount(
        &name("calls a second, with no error"),
        calls as f64 / began.elapsed().as_secs_f64(),
    );
    record_amount(&name("the server's MiB before"), idle);
    record_amount(&name("its MiB after 30 s"), midway);
    record_amount(&name("its MiB after 60 s"), last);
}

criterion_group!(benches, one_call, many_clients);
criterion_main!(benches);
