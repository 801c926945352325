//! Kills the daemon with SIGKILL at random moments. `scripts/soak` runs more rounds of this.

use std::convert::Infallible;
use std::process::Command;
use std::time::Duration;

use cagekit::{Builder, Result, audit, json};

use crate::servers::PrivateDaemon;
use crate::support::*;

/// Starts, uses and closes sandboxes until a call fails.
async fn churn(builder: &Builder, job: &str) -> Result<Infallible> {
    loop {
        let sandbox = builder.start().await?;
        sandbox.run(job).await?;
        assert_eq!(sandbox.run("echo right").await?.stdout, b"right\n");
        sandbox.close().await?;
    }
}

#[tokio::test]
async fn a_killed_daemon_gives_errors_and_leaves_no_command_running() {
    let setting = |name| std::env::var(name).ok();
    let rounds = if setting("CAGEKIT_TEST_SOAK").as_deref() == Some("full") { 10 } else { 1 };
    let mut rng = fastrand::Rng::with_seed(
        setting("CAGEKIT_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()),
    );
    let daemon = PrivateDaemon::start(json!({}), "").await;
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log.db");
    let marker = unique_name();
    let builder = daemon.builder().audit(&log);
    let job = format!("sh -c 'sleep 2000; : {marker}' &");
    let is_running =
        || Command::new("pgrep").args(["-f", &marker]).output().unwrap().status.success();

    for _ in 0..rounds {
        let long_lived = start(builder.clone()).await;
        sh(&long_lived, &job).await;
        eventually("the job runs", is_running).await;
        let crashing = async {
            tokio::time::sleep(Duration::from_millis(rng.u64(..1500))).await;
            daemon.crash().await;
        };
        let working =
            async { tokio::join!(churn(&builder, &job), churn(&builder, &job), crashing) };
        let (Err(first), Err(second), ()) =
            tokio::time::timeout(HANG_TIMEOUT, working).await.unwrap();
        for error in [first, second] {
            assert!(matches!(error.code(), "SandboxLost" | "BackendUnavailable"), "{error:?}");
        }
        eventually("no job is left", || !is_running()).await;
        assert_error(long_lived.run("true").await, "SandboxLost", &[]);

        daemon.restart().await;
        let containers = || stdout_of(daemon.docker(&["ps", "--all", "--quiet"]).output().unwrap());
        eventually("no container is left", || containers().is_empty()).await;
    }
    println!("{rounds} daemons killed; {} records verify", audit::verify(&log).unwrap().records);
}
