//! The Docker backend, compared with `docker run` and an exec through the Engine API.
//!
//! `scripts/bench` provides DOCKER_HOST and CAGEKIT_TEST_IMAGE.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, missing_docs)]

mod support;

use std::collections::HashMap;
use std::process::Command;

use bollard::exec::{CreateExecOptions, StartExecResults};
use bollard::query_parameters::ListContainersOptionsBuilder;
use criterion::{Criterion, criterion_group, criterion_main};
use futures_util::StreamExt;
use support::{SCRIPT, compare, run, spawn};

fn env_var(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("set {name}, or run `scripts/bench`"))
}

fn builder() -> cagekit::Builder {
    let builder = cagekit::builder().backend("docker").docker_host(env_var("DOCKER_HOST"));
    builder.image(env_var("CAGEKIT_TEST_IMAGE"))
}

/// Times creating a container, running a command and removing the container.
fn create(criterion: &mut Criterion) {
    let runtime = support::runtime();
    let builder = builder();
    let mut peer = Command::new("docker");
    peer.args(["--host", &env_var("DOCKER_HOST"), "run", "--rm", "--network=none"]);
    peer.arg(env_var("CAGEKIT_TEST_IMAGE")).args(SCRIPT);
    let ours = || {
        runtime.block_on(async {
            let sandbox = builder.start().await.unwrap();
            run(&sandbox).await;
            sandbox.close().await.unwrap();
        });
    };
    compare(criterion, "Docker: create, run, close", ours, ("docker run", || spawn(&mut peer)));
}

async fn exec(api: &bollard::Docker, container: &str) {
    let options = CreateExecOptions {
        cmd: Some(SCRIPT.to_vec()),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        ..Default::default()
    };
    let id = api.create_exec(container, options).await.unwrap().id;
    if let StartExecResults::Attached { output, .. } = api.start_exec(&id, None).await.unwrap() {
        output.count().await;
    }
    assert_eq!(api.inspect_exec(&id).await.unwrap().exit_code, Some(0));
}

/// Times one command. Both sides run it in the same container.
fn call(criterion: &mut Criterion) {
    let runtime = support::runtime();
    let sandbox = runtime.block_on(builder().start()).unwrap();
    let api = bollard::Docker::connect_with_defaults().unwrap();
    let filters = HashMap::from([("label", vec![format!("cagekit.id={}", sandbox.id())])]);
    let options = ListContainersOptionsBuilder::new().filters(&filters).build();
    let container = runtime.block_on(api.list_containers(Some(options))).unwrap().remove(0).id;
    let container = container.unwrap();
    let ours = || runtime.block_on(run(&sandbox));
    let peer = || runtime.block_on(exec(&api, &container));
    compare(criterion, "Docker: a call", ours, ("Engine API exec", peer));
    runtime.block_on(sandbox.close()).unwrap();
}

criterion_group!(benches, create, call);
criterion_main!(benches);
