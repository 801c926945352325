//! Terminals, background processes and forwarded ports.

use cagekit::{Process, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

/// Whether Ctrl-C, Ctrl-D and Ctrl-Z work in a terminal. They do nothing in the `runsc` of 2022.
fn has_control_keys(sandbox: &cagekit::SandboxHandle) -> bool {
    !sandbox.enforcement().get(cagekit::Protection::ProcessIsolation).detail.contains("(ptrace)")
}

/// Types `typed`, and reads until the terminal has shown `expected`.
async fn type_until(shell: &mut Process, typed: &str, expected: &str) {
    shell.write(typed).await.unwrap();
    let mut shown = Vec::new();
    while !String::from_utf8_lossy(&shown).contains(expected) {
        let terminal = shell.stdout.as_mut().unwrap();
        let read = tokio::time::timeout(HANG_TIMEOUT / 4, terminal.read_buf(&mut shown)).await;
        assert!(
            matches!(read, Ok(Ok(1..))),
            "no {expected:?} in {:?}",
            String::from_utf8_lossy(&shown)
        );
    }
}

#[tokio::test]
async fn an_interactive_bash_has_a_size_signals_and_job_control() {
    let sandbox = sandbox().await;
    let mut shell =
        sandbox.spawn(["bash", "--norc", "-i"]).pty(100, 30).env("PS1", "ready> ").await.unwrap();
    type_until(&mut shell, "", "ready> ").await;
    type_until(&mut shell, "echo $(stty size) $TERM >&2\n", "30 100 xterm").await;

    // Before each prompt readline reads the size and writes it back, which could undo a resize.
    type_until(&mut shell, "PS1=\"$((6 * 7)) ready> \"\n", "42 ready> ").await;
    shell.resize(61, 17);
    type_until(&mut shell, "stty size\n", "17 61").await;

    // The job saves its process id, because in bare mode `/proc` lists the host's processes too.
    shell.write("sh -c 'echo $$ > job; exec sleep 2001'\n").await.unwrap();
    await_processes(&sandbox, "sleep 2001", 1).await;
    if !has_control_keys(&sandbox) {
        shell.kill();
        await_processes(&sandbox, "sleep 2001", 0).await;
        return;
    }

    // 0x1a is Ctrl-Z, and 0x03 below is Ctrl-C.
    type_until(&mut shell, "\x1a", "Stopped").await;
    type_until(&mut shell, "fg\n", "sleep 2001'\r\n").await;
    let state = async || sh(&sandbox, "cut -d' ' -f3 /proc/$(cat job)/stat").await;
    eventually("the job resumes", async || matches!(&*state().await, "S" | "R")).await;
    type_until(&mut shell, "\x03", "ready> ").await;
    type_until(&mut shell, "echo status=$?\n", "status=130").await;
    shell.write("exit 5\n").await.unwrap();
    assert_eq!(shell.wait().await.unwrap().exit_code, 5);
}

#[tokio::test]
async fn a_terminals_last_output_is_not_lost_and_its_input_can_end() {
    let sandbox = sandbox().await;
    let script = if has_control_keys(&sandbox) { "cat > /dev/null; seq 3000" } else { "seq 3000" };
    let mut process = sandbox.spawn(script).pty(80, 24).await.unwrap();
    process.close_stdin();
    let mut shown = String::new();
    let mut terminal = process.stdout.take().unwrap();
    tokio::time::timeout(HANG_TIMEOUT, terminal.read_to_string(&mut shown)).await.unwrap().unwrap();
    assert!(
        shown.ends_with("2999\r\n3000\r\n") && shown.lines().count() == 3000,
        "{}",
        shown.len()
    );
    assert_eq!(process.wait().await.unwrap().exit_code, 0);
}

#[tokio::test]
async fn a_model_and_the_program_share_background_processes() {
    let sandbox = sandbox().await;
    let tool = async |name, arguments| sandbox.call_tool(name, arguments).await.unwrap().text;
    let started =
        tool("process_start", json!({ "command": "echo up; setsid sleep 2002 & wait" })).await;
    assert!(started.contains("Process 1 is running"));
    assert!(
        tool("process_read", json!({ "id": 1, "wait": 100 })).await.starts_with("up\n[Process 1")
    );
    assert!(tool("process_read", json!({ "id": 1, "wait": 0 })).await.starts_with("[Process 1"));

    let processes = sandbox.processes();
    let flood = processes.start("head -c 3000000 /dev/zero; exit 4").await.unwrap();
    eventually("the process ends with its output unread", async || {
        processes.list().await.unwrap()[1].exit.is_some()
    })
    .await;
    let output = processes.read(flood.id, "0s").await.unwrap();
    assert!(
        output.truncated && output.text.len() < 300_000 && output.job.exit.unwrap().exit_code == 4
    );
    assert!(tool("process_list", json!({})).await.contains("Process 2 exited with 4"));

    await_processes(&sandbox, "sleep 2002", 1).await;
    assert!(tool("process_kill", json!({ "id": 1 })).await.contains("exited with 137"));
    await_processes(&sandbox, "sleep 2002", 0).await;
    assert!(tool("process_kill", json!({ "id": 9 })).await.contains("no background process 9"));
    assert!(tool("process_start", json!({ "command": "reboot" })).await.contains("refused"));
}

#[tokio::test]
async fn a_forwarded_port_reaches_a_server_inside_until_the_sandbox_closes() {
    let sandbox = sandbox().await;
    let address = sandbox.forward(8000).await.unwrap();
    assert!(address.ip().is_loopback() && sandbox.forward(8000).await.unwrap() == address);

    let mut early = TcpStream::connect(address).await.unwrap();
    assert!(!matches!(early.read(&mut [0]).await, Ok(1..)));

    let byte_counting_server = "import socket as s\nx = s.create_server(('127.0.0.1', 8000)); print('up', flush=True)\n\
                 while True:\n  with x.accept()[0] as c: c.send(b'%d' % len(c.makefile('rb').read()))";
    let server = sandbox.processes().start(["python3", "-c", byte_counting_server]).await.unwrap();
    sandbox.processes().read(server.id, HANG_TIMEOUT).await.unwrap();
    for size in [0, 3_000_000] {
        let mut client = TcpStream::connect(address).await.unwrap();
        let mut answer = String::new();
        client.write_all(&vec![0; size]).await.unwrap();
        client.shutdown().await.unwrap();
        client.read_to_string(&mut answer).await.unwrap();
        assert_eq!(answer, size.to_string());
    }

    sandbox.close().await.unwrap();
    // A child that another test is spawning has a copy of the listener until it execs.
    eventually("the port closes", async || TcpStream::connect(address).await.is_err()).await;
}
