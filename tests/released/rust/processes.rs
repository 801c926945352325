//! Processes that run on their own.

use std::sync::Arc;
use std::time::Duration;

use cagekit::{Exit, InputStream, Job, JobOutput, Process, ProcessControl, Processes, Spawn, json};
use tokio::io::AsyncWriteExt;

use crate::support::{error_code, eventually, read_all, read_line, start};

#[tokio::test]
async fn a_process_has_three_streams() {
    let sandbox = start().await;
    let spawn: Spawn = sandbox.spawn("cat; echo $WORD $PWD >&2; exit 3");
    let mut process: Process = spawn.env("WORD", "set").cwd("/tmp").await.unwrap();
    assert!(process.pid > 0);
    let mut stdout = process.stdout.take().unwrap();
    process.write("first\n").await.unwrap();
    assert_eq!(read_line(&mut stdout).await, "first");
    let stdin: &mut InputStream = process.stdin.as_mut().unwrap();
    stdin.write_all(b"second\n").await.unwrap();
    assert!(!process.has_exited());

    process.close_stdin();
    let exit: Exit = process.wait().await.unwrap();
    assert_eq!((exit.exit_code, exit.signal, exit.limit), (3, None, None));
    assert_eq!(exit, Exit::with_code(3));
    assert!(process.has_exited());
    assert_eq!(read_all(stdout).await, "second\n");
    assert_eq!(read_all(process.stderr.take().unwrap()).await, "set /tmp\n");
    assert_eq!(error_code(process.write(b"late").await), "EPIPE");
}

#[tokio::test]
async fn a_process_can_be_signalled_and_killed() {
    let sandbox = start().await;
    let sleep = async || sandbox.spawn(["sleep", "1000"]).await.unwrap();

    let process = sleep().await;
    assert_eq!(error_code(process.signal(1000)), "InvalidArgument");
    process.signal(15).unwrap();
    assert_eq!(process.wait().await.unwrap(), Exit::by_signal(15));

    let process = sleep().await;
    process.kill();
    assert_eq!(process.wait().await.unwrap().signal, Some(9));

    let control: Arc<dyn ProcessControl> = sleep().await.control();
    assert!(!control.has_exited());
    control.signal(15);
    assert_eq!(control.wait().await.unwrap().exit_code, 143);

    let control = sleep().await.control();
    control.kill();
    assert_eq!(control.wait().await.unwrap().exit_code, 137);
}

#[tokio::test]
async fn a_terminal_has_a_size_that_can_change() {
    let sandbox = start().await;
    let script = r#"
        for _ in 1 2 3; do
            while [ "$(stty size)" = "$size" ]; do sleep 0.01; done
            size=$(stty size)
            echo "$size"
        done"#;
    let mut process = sandbox.spawn(script).pty(80, 24).await.unwrap();
    let mut screen = process.stdout.take().unwrap();
    assert_eq!(read_line(&mut screen).await, "24 80");
    process.resize(100, 30);
    assert_eq!(read_line(&mut screen).await, "30 100");
    process.control().resize(120, 40);
    assert_eq!(read_line(&mut screen).await, "40 120");
}

#[tokio::test]
async fn a_background_process_keeps_its_output() {
    let sandbox = start().await;
    let processes: Processes<'_> = sandbox.processes();
    let job: Job = processes.start("echo ready; sleep 1000").await.unwrap();
    assert_eq!((job.id, job.exit), (1, None));
    assert!(job.pid > 0 && job.command.contains("echo ready"));
    assert_eq!(json!(job)["id"], 1);
    assert_eq!(processes.list().await.unwrap(), std::slice::from_ref(&job));

    let output: JobOutput = processes.read(job.id, "120s").await.unwrap();
    assert_eq!((output.text.as_str(), output.truncated), ("ready\n", false));
    assert_eq!(output.job, job);
    assert_eq!(processes.read(job.id, Duration::ZERO).await.unwrap().text, "");

    assert_eq!(processes.kill(job.id).await.unwrap().exit.unwrap().signal, Some(9));
    assert_eq!(error_code(processes.kill(99).await), "InvalidArgument");

    let second = processes.start(["false"]).await.unwrap();
    let exit = async || processes.read(second.id, "1s").await.unwrap().job.exit;
    eventually(async || exit().await == Some(Exit::with_code(1))).await;
}
