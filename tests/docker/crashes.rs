//! SIGKILL of the daemon at random moments. `scripts/soak` runs more rounds of it.

use std::convert::Infallible;
use std::process::Command;
use std::time::Duration;

use cagekit::{Builder, Result, audit, json};

use crate::servers::PrivateDaemon;
use crate::support::*;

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
    let mut dice =
        fastrand::Rng::with_seed(setting("CAGEKIT_TEST_SEED").map_or(1, |it| it.parse().unwrap()));
    let (daemon, folder) =
        (PrivateDaemon::start(json!({}), "").await, tempfile::tempdir().unwrap());
    let (log, mark) = (folder.path().join("log.db"), unique());
    let builder = daemon.builder().audit(&log);
    let job = format!("sh -c 'sleep 2000; : {mark}' &");
    let is_running =
        || Command::new("pgrep").args(["-f", &mark]).output().unwrap().status.success();

    for _ in 0..rounds {
        let resident = start(builder.clone()).await;
        sh(&resident, &job).await;
        eventually("the job runs", is_running).await;
        let crashing = async {
            tokio::time::sleep(Duration::from_millis(dice.u64(..1500))).await;
            daemon.crash().await;
        };
        let working =
            async { tokio::join!(churn(&builder, &job), churn(&builder, &job), crashing) };
        let (Err(first), Err(second), ()) = tokio::time::timeout(LONG, working).await.unwrap();
        for error in [first, second] {
            assert!(matches!(error.code(), "SandboxLost" | "BackendUnavailable"), "{error:?}");
        }
        eventually("no job is left", || !is_running()).await;
        assert_error(resident.run("true").await, "SandboxLost", &[]);

        daemon.restart().await;
        let containers = || stdout_of(daemon.docker(&["ps", "--all", "--quiet"]).output().unwrap());
        eventually("no container is left", || containers().is_empty()).await;
    }
    println!("{rounds} daemons killed; {} records verify", audit::verify(&log).unwrap().records);
}
