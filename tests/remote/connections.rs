//! Connections that drop, and connections with TLS.

use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn a_dropped_connection_is_a_typed_error_and_the_call_is_not_sent_again() {
    const SCRIPT: &str = "echo ran >> runs; sleep 1000";
    let server = Server::start(&[]);
    let relay = Relay::to(&server).await;
    let sandbox = relay.connect().await.unwrap();
    let observer = server.connect().id(sandbox.id()).await.unwrap();
    let runs = async || sh(&observer, "touch runs; wc -l < runs").await;
    let cut_at_run = async |count: &str| {
        eventually("the call is running", async || runs().await == count).await;
        relay.cut();
    };

    let (command, ()) = tokio::join!(sandbox.run(SCRIPT), cut_at_run("1"));
    assert_eq!(command.unwrap_err().code(), "ConnectionLost");
    // A call may still meet the old connection. Then the handle makes a new one.
    eventually("a new connection", async || sandbox.run("true").await.is_ok()).await;

    let tool = sandbox.call_tool("shell_exec", cagekit::json!({ "command": SCRIPT }));
    let (tool, ()) = tokio::join!(tool, cut_at_run("2"));
    assert_eq!(tool.unwrap_err().code(), "ConnectionLost");
    eventually("a new connection", async || sandbox.run("true").await.is_ok()).await;

    let cell = sandbox.run_code(format!("import os; os.system('{SCRIPT}')"));
    let (cell, ()) = tokio::join!(cell, cut_at_run("3"));
    assert_eq!(cell.unwrap_err().code(), "ConnectionLost");
    eventually("a new connection", async || sandbox.run("true").await.is_ok()).await;

    assert_eq!(runs().await, "3");
    let sleepers = "grep -lx sleep /proc/[0-9]*/comm | wc -l";
    eventually("the calls have ended", async || sh(&observer, sleepers).await == "0").await;
}

#[tokio::test]
async fn a_write_that_is_cut_short_leaves_the_old_file() {
    use tokio::io::AsyncWriteExt;

    let server = Server::start(&[]);
    let relay = Relay::to(&server).await;
    let sandbox = relay.connect().await.unwrap();
    let observer = server.connect().id(sandbox.id()).await.unwrap();
    observer.files().write("file", "old").await.unwrap();

    let (mut feed, source) = tokio::io::duplex(1024);
    let (written, ()) = tokio::join!(sandbox.files().write_from("file", source), async {
        // This is more than every buffer on the way holds, so the server has begun to write.
        feed.write_all(&vec![b'x'; 16 << 20]).await.unwrap();
        relay.cut();
    });
    assert_eq!(written.unwrap_err().code(), "ConnectionLost");
    assert_eq!(observer.files().read_text("file").await.unwrap(), "old");
}

#[tokio::test]
async fn a_download_that_is_cut_short_leaves_the_old_file() {
    let server = Server::start(&[]);
    let relay = Relay::to(&server).await;
    let sandbox = relay.connect().await.unwrap();
    sh(&sandbox, "truncate -s 900M file").await;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("file"), "old").unwrap();
    let sizes = || -> Vec<u64> {
        let entries = folder.path().read_dir().unwrap().flatten();
        entries.filter_map(|entry| Some(entry.metadata().ok()?.len())).collect()
    };

    let (downloaded, ()) = tokio::join!(sandbox.files().download(".", folder.path()), async {
        eventually("data arrives", async || sizes().iter().any(|&size| size > 3)).await;
        relay.cut();
    });
    assert_eq!(downloaded.unwrap_err().code(), "ConnectionLost");
    eventually("only the old file is left", async || sizes() == [3]).await;
}

#[tokio::test]
async fn a_server_that_dies_fails_its_calls_and_its_processes() {
    let server = Server::start(&[]);
    let sandbox = server.connect().await.unwrap();
    let process = sandbox.spawn("sleep 1000").await.unwrap();
    server.signal(Signal::KILL);
    assert_eq!(process.wait().await.unwrap_err().code(), "ConnectionLost");
    assert_eq!(sandbox.run("true").await.unwrap_err().code(), "ConnectionLost");
    assert_eq!(sandbox.close().await.unwrap_err().code(), "ConnectionLost");
}

#[tokio::test]
async fn the_client_verifies_the_servers_certificate_and_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let save = |name: &str, pem: String| {
        let path = folder.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let certify = || rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (own, other) = (certify(), certify());
    let certificate = save("certificate", pem("CERTIFICATE", own.cert.der()));
    let key = save("key", pem("PRIVATE KEY", &own.signing_key.serialize_der()));
    let other = save("other", pem("CERTIFICATE", other.cert.der()));
    let server = Server::start(&["--tls-cert", &certificate, "--tls-key", &key]);
    let by_name = server.url.replace("127.0.0.1", "localhost");
    let connect = |url: &str| cagekit::connect(url).token(TOKEN);

    let sandbox = connect(&by_name).ca_file(&certificate).await.unwrap();
    assert_eq!(sh(&sandbox, "echo private").await, "private");

    let untrusted = [
        connect(&by_name),
        connect(&by_name).ca_file(&other),
        connect(&server.url).ca_file(&certificate),
    ];
    for attempt in untrusted {
        let error = attempt.await.unwrap_err();
        assert_eq!(error.code(), "BackendUnavailable", "{error}");
        assert!(error.to_string().contains("certificate"), "{error}");
    }
    let error = connect(&by_name).ca_file(&key).await.unwrap_err();
    assert!(error.to_string().contains("has no certificate"), "{error}");
    let error = connect(&by_name.replace("https", "http")).await.unwrap_err();
    assert!(error.to_string().contains("https"), "{error}");
}

fn pem(label: &str, der: &[u8]) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}
