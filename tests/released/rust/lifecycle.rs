//! Starting, pooling and closing sandboxes.

use std::time::{Duration, SystemTime};

use cagekit::audit::Event;
use cagekit::{Builder, Busy, Error, Pool, SandboxHandle};

use crate::support::{error_code, eventually, shell, start};

/// Waits for the sandbox to close, and returns the reason in its log.
async fn closing_reason(sandbox: &SandboxHandle) -> String {
    let mut found = None;
    eventually(async || {
        for record in sandbox.audit_log().await.unwrap() {
            if let Event::Closed { reason, .. } = record.event() {
                found = Some(reason.clone());
            }
        }
        found.is_some()
    })
    .await;
    assert!(sandbox.is_closed());
    found.unwrap()
}

#[tokio::test]
async fn one_builder_starts_separate_sandboxes() {
    let builder: Builder = Builder::default().file("seed", "text").env("WORD", "set");
    let first = builder.start().await.unwrap();
    let second = builder.start().await.unwrap();
    assert_ne!(first.id(), second.id());
    assert_eq!(first.backend(), "landlock");
    assert_eq!(shell(&first, "cat seed; echo $WORD; touch new").await, "textset\n");
    assert_eq!(shell(&second, "ls").await, "seed\n");
}

#[tokio::test]
async fn clones_share_a_sandbox_until_it_is_closed() {
    let sandbox = cagekit::builder().id("named").label("team", "red").start().await.unwrap();
    assert_eq!(sandbox.id(), "named");
    assert_eq!(sandbox.policy().labels["team"], "red");
    let clone = sandbox.clone();
    tokio::spawn(async move { clone.files().write("file", "text").await }).await.unwrap().unwrap();
    assert_eq!(shell(&sandbox, "cat file").await, "text");
    assert!(!sandbox.is_closed());

    sandbox.close().await.unwrap();
    sandbox.close().await.unwrap();
    assert!(matches!(sandbox.run("true").await, Err(Error::SandboxClosed)));
    assert_eq!(closing_reason(&sandbox).await, "requested");
}

#[tokio::test]
async fn a_sandbox_closes_after_its_lifetime() {
    let sandbox = cagekit::builder().lifetime("50ms").start().await.unwrap();
    assert_eq!(closing_reason(&sandbox).await, "lifetime");
}

#[tokio::test]
async fn a_busy_sandbox_is_not_idle() {
    let builder = cagekit::builder().idle_timeout(Duration::from_secs(1));
    let kept = builder.start().await.unwrap();
    let busy: Busy = kept.keep_busy();
    let idle = builder.start().await.unwrap();
    eventually(async || idle.is_closed()).await;
    assert!(!kept.is_closed());
    drop(busy);
    eventually(async || kept.is_closed()).await;
    assert_eq!(closing_reason(&kept).await, "idle_timeout");
}

#[tokio::test]
async fn a_deadline_can_be_set_and_moved() {
    let sandbox = start().await;
    assert_eq!(sandbox.closes_at(), None);
    sandbox.close_after("2h").await.unwrap();
    assert!(sandbox.closes_at().unwrap() > SystemTime::now() + Duration::from_secs(3600));
    assert_eq!(error_code(sandbox.close_after("soon").await), "InvalidArgument");
    sandbox.close_after(Duration::from_millis(10)).await.unwrap();
    assert_eq!(closing_reason(&sandbox).await, "deadline");
}

#[tokio::test]
async fn a_pool_hands_out_fresh_sandboxes_up_to_its_cap() {
    let builder = cagekit::builder().file("seed", "");
    assert_eq!(error_code(builder.pool(0).await), "ConfigError");
    let pool: Pool = builder.pool(2).await.unwrap().max_concurrent(1);
    let first = pool.acquire().await.unwrap();
    shell(&first, "touch used").await;

    let mut waiting = Box::pin(pool.acquire());
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut waiting).await.is_err());
    first.close().await.unwrap();
    let second = waiting.await.unwrap();

    pool.close().await.unwrap();
    assert_eq!(error_code(pool.acquire().await), "SandboxClosed");
    assert_eq!(shell(&second, "ls").await, "seed\n");
}
