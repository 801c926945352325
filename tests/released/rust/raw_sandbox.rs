//! A backend's sandbox used directly, below the policy, as a backend that wraps another does.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use cagekit::backend::{Command, Connection, Datagrams, Duplex, Listener, ReadOptions, RunRequest};
use cagekit::{Backend, Sandbox, WriteOptions};
use cagekit_landlock::Landlock;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{error_code, read_line};

pub(crate) async fn start_raw() -> Arc<dyn Sandbox> {
    Landlock::new().start(&cagekit::builder().check().unwrap()).await.unwrap()
}

#[tokio::test]
async fn a_request_describes_a_whole_run() {
    let sandbox = start_raw().await;
    let mut command = Command::new("cat; echo $WORD $PWD >&2");
    command.env.insert("WORD".to_owned(), "set".to_owned());
    command.cwd = Some("/tmp".to_owned());
    command.validate().unwrap();
    assert_eq!(error_code(Command::new("a\0b").validate()), "InvalidArgument");

    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let listener: Listener<'_> = Box::new(|piece| stdout.extend_from_slice(piece));
    let mut request = RunRequest::new(command);
    request.stdin = b"input".to_vec();
    request.timeout = Some(Duration::from_secs(120));
    request.max_output = Some(2);
    request.on_stdout = Some(listener);
    request.on_stderr = Some(Box::new(|piece| stderr.extend_from_slice(piece)));
    assert!(sandbox.run(request).await.unwrap().truncated);
    assert_eq!((stdout.as_slice(), stderr.as_slice()), (&b"input"[..], &b"set /tmp\n"[..]));

    assert!(!sandbox.has_ended());
    sandbox.close().await.unwrap();
    assert!(sandbox.has_ended());
}

#[tokio::test]
async fn a_command_asks_for_input_or_a_terminal() {
    let sandbox = start_raw().await;
    let mut piped = Command::new(["cat"]);
    piped.pipe_stdin = true;
    let mut process = sandbox.spawn(piped).await.unwrap();
    process.write("input\n").await.unwrap();
    assert_eq!(read_line(process.stdout.as_mut().unwrap()).await, "input");

    let mut on_terminal = Command::new("stty size");
    on_terminal.pipe_stdin = true;
    on_terminal.terminal = Some((80, 24));
    let mut process = sandbox.spawn(on_terminal).await.unwrap();
    assert_eq!(read_line(process.stdout.as_mut().unwrap()).await, "24 80");
}

#[tokio::test]
async fn a_read_takes_a_part_and_a_bound() {
    let sandbox = start_raw().await;
    sandbox.write_file("note", WriteOptions::default(), &mut &b"012345"[..]).await.unwrap();
    let mut options = ReadOptions::default();
    options.offset = 1;
    options.length = Some(3);
    let mut part = Vec::new();
    assert_eq!(sandbox.read_file("note", options, &mut part).await.unwrap(), 3);
    assert_eq!(part, b"123");
    options.refuse_over = Some(2);
    assert_eq!(error_code(sandbox.read_file("note", options, &mut part).await), "EFBIG");
}

#[tokio::test]
async fn the_host_holds_sockets_on_the_loopback() {
    let sandbox = start_raw().await;
    let loopback = sandbox.loopback().unwrap();
    assert!(loopback.is_private());
    let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8000);

    loopback.listen(address).await.unwrap();
    let mut client: Connection = loopback.connect(8000).await.unwrap();
    let (reached, mut server) = loopback.accept().await.unwrap();
    assert_eq!(reached, address);
    client.write_u8(42).await.unwrap();
    assert_eq!(server.read_u8().await.unwrap(), 42);

    let mut socket: Datagrams = loopback.datagrams(address).await.unwrap();
    socket.send(b"to itself", address).await.unwrap();
    assert_eq!(socket.receive().await.unwrap(), (b"to itself".to_vec(), address));
}

#[tokio::test]
async fn datagrams_travel_over_any_stream() {
    let (near, far) = tokio::io::duplex(64);
    let near: Box<dyn Duplex> = Box::new(near);
    let peer = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53);
    Datagrams::new(near).send(b"query", peer).await.unwrap();
    assert_eq!(Datagrams::new(Box::new(far)).receive().await.unwrap(), (b"query".to_vec(), peer));
}
