//! A host that runs out of descriptors is told so, whichever step meets the limit.

use std::fs::File;

use cagekit::{Builder, Error};
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::task::JoinSet;

use crate::support::*;

const LIMIT: u64 = 1024;

/// Runs the test again in a process of its own. Returns whether this is that process.
fn has_lowered_the_limit(test: &str) -> bool {
    if role().is_none() {
        assert_passes(rerun(&format!("descriptor_limits::{test}"), "limited", &[]));
        return false;
    }
    setrlimit(Resource::Nofile, Rlimit { current: Some(LIMIT), maximum: Some(LIMIT) }).unwrap();
    true
}

#[track_caller]
fn assert_names_the_limit(error: Error) {
    assert_error(error, "Exhausted", &format!("`ulimit -n`, which is {LIMIT}"));
}

fn take_all_but(spare: usize) -> Vec<File> {
    let mut taken: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    taken.truncate(taken.len() - spare);
    taken
}

async fn use_every_part(builder: &Builder) -> cagekit::Result<()> {
    let sandbox = builder.start().await?;
    let snapshot = sandbox.snapshot().await?;
    sandbox.restore(&snapshot).await?;
    sandbox.forward(8000).await?;
    sandbox.fork().await?;
    Ok(())
}

#[tokio::test]
async fn each_step_names_the_limit() {
    if !has_lowered_the_limit("each_step_names_the_limit") {
        return;
    }
    let project = Project::new();
    project.host("git init -q workspace; echo text > workspace/file");
    let with_grants = project.builder().network(["a.test"]).audit(project.path("log.jsonl"));
    for builder in [with_grants, builder().audit(project.path("log.db"))] {
        let builder = builder.snapshot_store(project.path("store"));
        for spare in 0.. {
            let _taken = take_all_but(spare);
            match use_every_part(&builder).await {
                Ok(()) => {
                    assert!(spare > 0);
                    break;
                }
                Err(error) => assert_names_the_limit(error),
            }
        }
    }
}

#[tokio::test]
async fn many_starts_at_once_work_or_name_the_limit() {
    if !has_lowered_the_limit("many_starts_at_once_work_or_name_the_limit") {
        return;
    }
    let (starts, spare) = if has(FastStart) { (100, 100) } else { (12, 20) };
    let taken = take_all_but(spare);
    let mut starting = JoinSet::new();
    for _ in 0..starts {
        starting.spawn(async { builder().start().await });
    }
    let mut started = Vec::new();
    for result in starting.join_all().await {
        match result {
            Ok(sandbox) => started.push(sandbox),
            Err(error) => assert_names_the_limit(error),
        }
    }
    assert!(started.len() < starts, "the limit was never met");
    drop(taken);
    for sandbox in started {
        assert_eq!(sh(&sandbox, "echo works").await, "works");
        sandbox.close().await.unwrap();
    }
}
