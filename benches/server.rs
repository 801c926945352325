//! `cagekit serve`, as a process of its own: a tool call over loopback, and many clients at once.

#![allow(missing_docs, clippy::unwrap_used)]

mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use cagekit::{Value, json};
use criterion::{Criterion, criterion_group, criterion_main};
use support::server::{Server, TOKEN};
use support::{compare, is_timed, record_amount, runtime};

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
        let route = &self.route;
        let body = body.to_string();
        let request = format!(
            "POST {route} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        self.connection.get_mut().write_all(request.as_bytes()).unwrap();

        let lines = (&mut self.connection).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut response = vec![0; length.unwrap().parse().unwrap()];
        self.connection.read_exact(&mut response).unwrap();
        let response = serde_json::from_slice(&response).unwrap();
        assert!(head[0].starts_with("HTTP/1.1 2"), "{response}");
        response
    }
}

fn arguments() -> Value {
    json!({ "command": "true" })
}

fn one_call(criterion: &mut Criterion) {
    let server = Server::start(&[]);
    let runtime = runtime();
    let mut client = Client::new(&server);
    let sandbox = runtime.block_on(cagekit::builder().start()).unwrap();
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

/// Runs many clients, each calling as fast as it is answered, and measures the server's memory. The
/// first half of the run fills the audit log that is kept in memory.
fn many_clients(_: &mut Criterion) {
    let (count, half_time) =
        if is_timed() { (200, Duration::from_secs(30)) } else { (20, Duration::from_millis(500)) };
    let server = Server::start(&[]);
    let clients: Vec<_> = (0..count).map(|_| Client::new(&server)).collect();
    let began = Instant::now();
    let idle = server.resident_mib();

    let (calls, midway, last) = scope(|threads| {
        let mut workers = Vec::new();
        for mut client in clients {
            workers.push(threads.spawn(move || {
                let mut calls = 0_usize;
                while began.elapsed() < 2 * half_time {
                    client.call();
                    calls += 1;
                }
                calls
            }));
        }
        let memory_at = |time: Duration| {
            sleep(time.saturating_sub(began.elapsed()));
            server.resident_mib()
        };
        let midway = memory_at(half_time);
        let last = memory_at(2 * half_time);
        let calls: usize = workers.into_iter().map(|worker| worker.join().unwrap()).sum();
        (calls, midway, last)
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
