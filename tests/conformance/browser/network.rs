//! The browser's traffic passes the allowlist, gets its secrets and reaches the audit log.

use cagekit::{Secret, json};

use super::Site;
use crate::mock_servers::*;
use crate::support::*;

#[tokio::test]
async fn only_allowed_hosts_are_reached_and_a_refusal_shows() {
    let allowed = MockServer::http();
    let forbidden = MockServer::http();
    let good = allowed.address("api.test");
    let bad = forbidden.address("other.test");
    let site =
        Site::start_with(builder_allowing(&[&good]).pinned_host("other.test", "127.0.0.1")).await;

    assert_has(&site.ok("navigate", json!({ "url": format!("http://{good}/") })).await, &["hello"]);
    for scheme in ["http", "https"] {
        let refusal = site.error("navigate", json!({ "url": format!("{scheme}://{bad}/") })).await;
        assert_has(&refusal, &["[Network: other.test", "to `network`", "do not retry"]);
    }
    let page = site.open(&format!("<p>Local<img src=http://{bad}/a.png>")).await;
    assert_has(&page, &["Local", "[Network: other.test"]);

    let socket = |address: &str| {
        format!(
            "new Promise(done => new WebSocket('ws://{address}/socket').onerror = () => done('failed'))"
        )
    };
    assert_has(&site.evaluate(&socket(&bad)).await, &["failed", "[Network: other.test"]);
    let worker = format!(
        "new Promise(done => new Worker(URL.createObjectURL(new Blob([
            `fetch('http://{good}/worker', {{ mode: 'no-cors' }}).then(() => postMessage(1))`
        ]))).onmessage = () => done('fetched'))"
    );
    assert_eq!(site.evaluate(&worker).await, "fetched");
    assert!(allowed.log.contains("GET /worker"));

    // The host's own loopback is not the sandbox's.
    site.error("navigate", json!({ "url": format!("http://127.0.0.1:{}/", forbidden.port) })).await;
    assert_eq!(forbidden.log.take(), "");
    let log = json!(site.sandbox.audit_log().await.unwrap()).to_string();
    assert_has(&log, &["browser_navigate", r#""host":"api.test""#, r#""host":"other.test""#]);
    assert!(!log.contains("google"), "{log}");
}

#[tokio::test]
async fn with_no_network_a_refusal_says_so() {
    let site = Site::start().await;
    let refusal = site.error("navigate", json!({ "url": "http://other.test/" })).await;
    assert_has(&refusal, &["did not load", "`network`"]);
}

#[tokio::test]
async fn a_secret_reaches_its_host_and_never_the_page() {
    if !in_own_process("browser::network::a_secret_reaches_its_host_and_never_the_page", &[], &[]) {
        return;
    }
    const SECRET: &str = "sk-Real-0123456789";
    let mock = MockServer::https(&CertificateAuthority::trusted());
    let impostor = MockServer::https(&CertificateAuthority::new());
    let api = mock.address("api.test");
    let other = impostor.address("other.test");
    let builder =
        builder_allowing(&[&api, &other]).secret("TOKEN", Secret::value(SECRET), ["api.test"]);
    let site = Site::start_with(builder).await;
    let placeholder = sh(&site.sandbox, "echo $TOKEN").await;

    assert_has(&site.ok("navigate", json!({ "url": format!("https://{api}/") })).await, &["hello"]);
    let script = format!(
        "(await fetch('/echo', {{ headers: {{ authorization: 'Bearer {placeholder}' }} }})).text()"
    );
    let echo = site.evaluate(&script).await;
    assert!(echo.contains(&"*".repeat(SECRET.len())) && !echo.contains(SECRET), "{echo}");
    assert!(mock.log.contains(&format!("Bearer {SECRET}")));

    // The browser accepts the gateway's key, and still refuses any other that it cannot verify.
    let refusal = site.error("navigate", json!({ "url": format!("https://{other}/") })).await;
    assert_has(&refusal, &["ERR_CERT"]);
    assert!(!impostor.log.contains("GET"));
}
