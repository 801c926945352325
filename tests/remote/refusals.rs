//! What the client or the server refuses, and the error that the caller gets.

use cagekit::Narrowing;

use crate::support::*;

#[tokio::test]
async fn a_faulty_address_or_option_is_refused_without_showing_the_token() {
    let server = Server::start(&[]);
    let with_login = server.url.replace("://", &format!("://user:{TOKEN}@"));
    let attempts = [
        cagekit::connect("localhost:8700").token(TOKEN),
        cagekit::connect(format!("{}/api/v1", server.url)).token(TOKEN),
        cagekit::connect(with_login).token(TOKEN),
        cagekit::connect(&server.url),
        server.connect().token(format!("{TOKEN}\nx")),
        server.connect().ca_file("/etc/hosts"),
        server.connect().id("some-id").profile("default"),
    ];
    for attempt in attempts {
        let error = attempt.await.unwrap_err();
        assert_eq!(error.code(), "ConfigError", "{error}");
        assert!(!error.to_string().contains(TOKEN), "{error}");
    }
    assert!(server.ids().await.is_empty());
}

#[tokio::test]
async fn the_servers_refusals_keep_their_codes() {
    let server = Server::start(&["--memory", "1GiB", "--max-sandboxes", "1"]);
    let with_memory = |size: &str| {
        let mut narrowing = Narrowing::default();
        narrowing.memory = Some(size.parse().unwrap());
        server.connect().narrow(narrowing)
    };
    let code = async |attempt: cagekit::Connect| attempt.await.unwrap_err().code().to_owned();

    assert_eq!(code(server.connect().token("wrong")).await, "Unauthorized");
    assert_eq!(code(server.connect().profile("missing")).await, "InvalidArgument");
    assert_eq!(code(with_memory("2GiB")).await, "PolicyDenied");
    let sandbox = with_memory("512MiB").await.unwrap();
    assert_eq!(sandbox.policy().memory.bytes(), 512 << 20);
    assert_eq!(code(server.connect()).await, "Exhausted");
}

#[tokio::test]
async fn a_call_past_the_rate_waits_for_its_turn_and_runs_once() {
    let server = Server::start(&["--max-rate", "20"]);
    let sandbox = server.connect().await.unwrap();
    for _ in 0..50 {
        sh(&sandbox, "echo ran >> runs").await;
    }
    assert_eq!(sh(&sandbox, "wc -l < runs").await, "50");
}
