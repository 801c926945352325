//! Sandboxes that close themselves after a time, pools of sandboxes, and the approver's view of
//! every kind of call.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cagekit::{Approver, Call, Decision, Manager, SandboxHandle, async_trait};

use crate::support::*;

/// Waits until the audit log shows that the sandbox closed for `reason`, and asserts that calls
/// fail.
async fn assert_closes_for(sandbox: &SandboxHandle, reason: &str) {
    // Search the whole log, because the outcome of an interrupted call may be recorded after the
    // close.
    let is_close_record =
        |record: &cagekit::audit::Record| record.to_string().ends_with(&format!("closed {reason}"));
    let is_on_record = async || sandbox.audit_log().await.unwrap().iter().any(is_close_record);
    eventually(reason, is_on_record).await;
    assert_eq!(sandbox.run("true").await.unwrap_err().code(), "SandboxClosed");
}

#[tokio::test]
async fn a_lifetime_ends_even_a_busy_sandbox_and_an_idle_timeout_does_not() {
    let with_lifetime = start(builder().lifetime("1s")).await;
    assert_eq!(with_lifetime.run("sleep 2000").await.unwrap_err().code(), "SandboxClosed");
    assert_closes_for(&with_lifetime, "lifetime").await;

    let idle = start(builder().idle_timeout("1s")).await;
    assert_eq!(sh(&idle, "sleep 2.5; echo busy").await, "busy");
    let _background = idle.spawn("sleep 2000").await.unwrap();
    assert_closes_for(&idle, "idle_timeout").await;
}

#[tokio::test]
async fn a_deadline_can_be_moved_but_not_past_the_lifetime() {
    let with_deadline = start(builder().idle_timeout("1s")).await;
    let _busy = with_deadline.keep_busy();
    assert_eq!(with_deadline.closes_at(), None);
    with_deadline.close_after("100ms").await.unwrap();
    with_deadline.close_after("1h").await.unwrap();
    assert_eq!(with_deadline.close_after("366d").await.unwrap_err().code(), "InvalidArgument");

    let with_lifetime = start(builder().lifetime("2s")).await;
    with_lifetime.close_after("1h").await.unwrap();
    assert!(with_lifetime.closes_at().unwrap() < with_deadline.closes_at().unwrap());
    assert_closes_for(&with_lifetime, "lifetime").await;
    with_deadline.close_after("100ms").await.unwrap();
    assert_closes_for(&with_deadline, "deadline").await;
}

#[tokio::test]
async fn a_pool_hands_out_fresh_sandboxes_up_to_its_limit() {
    let pool = builder().idle_timeout(HANG_TIMEOUT).pool(2).await.unwrap().max_concurrent(2);
    let first = pool.acquire().await.unwrap();
    let second = pool.acquire().await.unwrap();
    sh(&first, "touch used ~/used").await;
    assert!(tokio::time::timeout(Duration::from_millis(300), pool.acquire()).await.is_err());
    first.close().await.unwrap();
    let third = pool.acquire().await.unwrap();
    assert_eq!(sh(&third, "ls -A . ~ | grep -c used || true").await, "0");
    drop(second);
    let fourth = pool.acquire().await.unwrap();

    pool.close().await.unwrap();
    assert_eq!(pool.acquire().await.unwrap_err().code(), "SandboxClosed");
    assert!(sh(&fourth, "echo alive").await == "alive" && fourth.id() != third.id());

    for (builder, size) in [(builder().id("one"), 1), (builder(), 0), (builder().memory(1), 1)] {
        assert_eq!(builder.pool(size).await.unwrap_err().code(), "ConfigError");
    }
}

/// Denies every call, and records each call's name.
#[derive(Clone, Default)]
struct DenyingApprover(Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Approver for DenyingApprover {
    async fn approve(
        &self,
        call: &Call,
    ) -> Result<Decision, Box<dyn std::error::Error + Send + Sync>> {
        self.0.lock().unwrap().push(call.tool.clone());
        Ok(Decision::Denied { reason: "not today".into() })
    }
}

#[tokio::test]
async fn the_approver_sees_every_kind_of_call() {
    let folder = tempfile::tempdir().unwrap();
    let approver = DenyingApprover::default();
    let snapshot = start(builder().snapshot_store(folder.path())).await.snapshot().await.unwrap();
    let sandbox = start(builder().approver(approver.clone())).await;
    let files = sandbox.files();
    let processes = sandbox.processes();
    let refusals = [
        ("run_code", sandbox.run_code("1").await.err()),
        ("install", sandbox.install(["x"], Manager::Pip).await.err()),
        ("forward", sandbox.forward(80).await.err()),
        ("snapshot", sandbox.snapshot().await.err()),
        ("restore", sandbox.restore(&snapshot).await.err()),
        ("diff", sandbox.diff(&snapshot).await.err()),
        ("fork", sandbox.fork().await.err()),
        ("files.edit", files.edit("a", "b", "c").await.err()),
        ("files.search", files.search("a").await.err()),
        ("files.upload", files.upload(&folder, "a").await.err()),
        ("files.download", files.download("a", &folder).await.err()),
        ("spawn", processes.start("true").await.err()),
        ("processes.list", processes.list().await.err()),
        ("processes.read", processes.read(1, "0s").await.err()),
        ("processes.kill", processes.kill(1).await.err()),
    ];
    assert_eq!(*approver.0.lock().unwrap(), refusals.each_ref().map(|(name, _)| *name));
    assert!(refusals.iter().all(|(_, error)| error.as_ref().unwrap().code() == "PolicyDenied"));

    let log = sandbox.audit_log().await.unwrap();
    assert_eq!(
        log.iter().filter(|record| record.to_string().contains("not today")).count(),
        refusals.len()
    );
}
