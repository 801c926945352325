//! Which handle ends a sandbox, and which leaves it running.

use crate::support::*;

#[tokio::test]
async fn a_detached_sandbox_keeps_its_files_its_interpreter_and_its_processes() {
    let server = Server::start(&[]);
    let first = server.connect().await.unwrap();
    let id = first.id().to_owned();
    first.files().write("note", "kept").await.unwrap();
    first.run_code("x = 6").await.unwrap();
    let job = first.processes().start("sleep 1000").await.unwrap();
    first.detach().unwrap();
    assert_eq!(first.run("true").await.unwrap_err().code(), "SandboxClosed");
    drop(first);

    let again = server.connect().id(&id).await.unwrap();
    assert_eq!(again.files().read_text("note").await.unwrap(), "kept");
    assert_eq!(again.run_code("x * 7").await.unwrap().value.as_deref(), Some("42"));
    let jobs = again.processes().list().await.unwrap();
    assert_eq!((jobs[0].id, jobs[0].exit.is_none()), (job.id, true));

    again.close().await.unwrap();
    assert!(server.ids().await.is_empty());
    let error = server.connect().id(&id).await.unwrap_err();
    assert!(error.to_string().contains(&id), "{error}");
}

#[tokio::test]
async fn dropping_a_handle_closes_only_a_sandbox_that_it_started() {
    let server = Server::start(&[]);
    let kept = server.connect().await.unwrap();
    drop(server.connect().id(kept.id()).await.unwrap());
    drop(server.connect().await.unwrap());
    eventually("one sandbox is left", async || server.ids().await == [kept.id()]).await;
    assert_eq!(sh(&kept, "echo alive").await, "alive");
}

#[tokio::test]
async fn a_handle_learns_what_another_client_has_done() {
    let server = Server::start(&[]);
    let first = server.connect().await.unwrap();
    let second = server.connect().id(first.id()).await.unwrap();
    second.pause().await.unwrap();
    eventually("the pause is seen", async || first.is_paused()).await;
    second.close().await.unwrap();
    eventually("the end is seen", async || first.is_closed()).await;
    assert_eq!(first.run("true").await.unwrap_err().code(), "SandboxClosed");
    first.close().await.unwrap();
}

#[tokio::test]
async fn a_local_sandbox_cannot_be_detached() {
    let sandbox = cagekit::builder().start().await.unwrap();
    assert_eq!(sandbox.detach().unwrap_err().code(), "InvalidArgument");
    assert_eq!(sh(&sandbox, "echo alive").await, "alive");
}
