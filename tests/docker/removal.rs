//! A daemon that fails to remove a container. A real one does so when the container exits just
//! before it is killed, which a test cannot time, so a proxy gives that answer in its place.

use std::io;
use std::sync::Arc;

use cagekit::SandboxHandle;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

use crate::support::*;

const COMPLAINT: &str = "the container is not running";

/// Passes one connection on to the daemon, but fails a removal for each permit in `failures`.
async fn relay(mut client: UnixStream, failures: Arc<Semaphore>) -> io::Result<()> {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        request.push(char::from(client.read_u8().await?));
    }
    if request.starts_with("DELETE ") && failures.forget_permits(1) == 1 {
        let head = "HTTP/1.1 500 Internal Server Error\r\nConnection: close";
        let answer = format!("{head}\r\n\r\n{{\"message\": \"{COMPLAINT}\"}}");
        return client.write_all(answer.as_bytes()).await;
    }
    let mut daemon = UnixStream::connect(host().strip_prefix("unix://").unwrap()).await?;
    daemon.write_all(request.as_bytes()).await?;
    tokio::io::copy_bidirectional(&mut client, &mut daemon).await.map(drop)
}

/// Starts a sandbox through the proxy, which has no failures to give yet.
async fn start_behind_proxy() -> (SandboxHandle, Arc<Semaphore>, TempDir) {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let socket = folder.path().join("proxy.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    let failures = Arc::new(Semaphore::new(0));
    let proxys_failures = Arc::clone(&failures);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, Arc::clone(&proxys_failures)));
        }
    });
    let sandbox = start(builder().docker_host(format!("unix://{}", socket.display()))).await;
    (sandbox, failures, folder)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_close_succeeds_if_the_daemon_fails_one_removal() {
    let (sandbox, failures, _folder) = start_behind_proxy().await;
    failures.add_permits(1);
    sandbox.close().await.unwrap();
    assert_eq!(failures.available_permits(), 0);
    assert_eq!(containers_of(sandbox.id()), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_close_reports_a_daemon_that_fails_every_removal() {
    let (sandbox, failures, _folder) = start_behind_proxy().await;
    failures.add_permits(1000);
    assert_error(sandbox.close().await, "SandboxLost", &["may be left on the daemon", COMPLAINT]);
    failures.forget_permits(1000);
    eventually("the container is removed", || containers_of(sandbox.id()).is_empty()).await;
}
