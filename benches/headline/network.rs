//! The gateway on Landlock, compared with a direct loopback connection. Both use the same Python
//! client.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use criterion::Criterion;
use tokio::io::AsyncReadExt;

use crate::support::{self, compare, spawn};

const BULK_BYTES: u64 = 64 << 20;

/// A client that reads a number from each line of its input, connects, asks the server for that
/// many bytes, and reads them.
const CLIENT: &str = "
import socket, sys
address = (socket.gethostbyname(sys.argv[1]), int(sys.argv[2]))
buffer = bytearray(1 << 18)
for line in sys.stdin.buffer:
    with socket.socket() as server:
        server.connect(address)
        server.sendall(line)
        assert sum(iter(lambda: server.recv_into(buffer), 0)) == int(line)
    print(flush=True)
";

/// Starts a server that sends each client as many bytes as it asks for. Returns its port.
fn start_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let block = vec![0; 1 << 18];
        for mut client in listener.incoming().flatten() {
            let line = BufReader::new(&client).lines().next().unwrap().unwrap();
            let size: usize = line.parse().unwrap();
            for sent in (0..size).step_by(block.len()) {
                client.write_all(&block[..block.len().min(size - sent)]).unwrap();
            }
        }
    });
    port.to_string()
}

pub(crate) fn all(criterion: &mut Criterion) {
    let runtime = support::runtime();
    let port = start_server();
    let builder = cagekit::builder().backend("landlock").pinned_host("bench.test", "127.0.0.1");
    let sandbox =
        runtime.block_on(builder.network([format!("bench.test:{port}")]).start()).unwrap();
    let inside = sandbox.spawn(["python3", "-c", CLIENT, "bench.test", &port]);
    let mut inside = runtime.block_on(inside.into_future()).unwrap();
    let mut tunnelled = |size: u64| {
        runtime.block_on(async {
            inside.write(format!("{size}\n")).await.unwrap();
            inside.stdout.as_mut().unwrap().read_u8().await.unwrap();
        });
    };

    let mut python = Command::new("/usr/bin/python3");
    python.args(["-c", CLIENT, "127.0.0.1", &port]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut outside = python.spawn().unwrap();
    let mut direct = |size: u64| {
        outside.stdin.as_mut().unwrap().write_all(format!("{size}\n").as_bytes()).unwrap();
        outside.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    };

    // A ratio below 1 means that the tunnel adds less time than one process spawn takes.
    let mut shell = support::plain_spawn();
    let direct_and_spawn = || {
        direct(1);
        spawn(&mut shell);
    };
    compare(
        criterion,
        "A tunnelled connection",
        || tunnelled(1),
        ("direct and a plain spawn", direct_and_spawn),
    );
    compare(
        criterion,
        "64 MiB through a tunnel",
        || tunnelled(BULK_BYTES),
        ("direct", || direct(BULK_BYTES)),
    );
    outside.wait().unwrap();
}
