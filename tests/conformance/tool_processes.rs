//! A model's commands and background processes: the order and promptness of their output, their
//! input, and their terminals.

use cagekit::{SandboxHandle, Value, json};

use crate::support::*;

/// Reads process 1 until its output has `expected`, and returns all of it.
async fn read_until(sandbox: &SandboxHandle, expected: &str) -> String {
    let mut text = String::new();
    eventually(expected, async || {
        text += &call_ok(sandbox, "process_read", json!({ "id": 1 })).await;
        assert!(text.contains(expected) || !text.contains("exited with"), "{text}");
        text.contains(expected)
    })
    .await;
    text
}

async fn started(arguments: Value) -> SandboxHandle {
    let sandbox = sandbox().await;
    call_ok(&sandbox, "process_start", arguments).await;
    sandbox
}

async fn write(sandbox: &SandboxHandle, text: &str) -> String {
    call_ok(sandbox, "process_write", json!({ "id": 1, "text": text })).await
}

#[tokio::test]
async fn both_streams_come_in_the_order_of_writing() {
    let script = r#"echo 1; echo 2 >&2; echo 3 >/dev/stdout; echo 4 >/dev/stderr
        python3 -c 'import sys; print(5); print(6, file=sys.stderr); print(7)'"#;
    let sandbox = started(json!({ "command": script })).await;
    let expected = "1\n2\n3\n4\n5\n6\n7\n";
    assert_eq!(call_ok(&sandbox, "shell_exec", json!({ "command": script })).await, expected);
    eventually("the exit", async || sandbox.processes().list().await.unwrap()[0].exit.is_some())
        .await;
    assert_eq!(sandbox.processes().read(1, "0s").await.unwrap().text, expected);
}

#[tokio::test]
async fn a_background_process_holds_no_output_back() {
    // On a pipe, each of these programs would keep its line until it exits.
    let script = r#"python3 -c 'import time; print("python"); time.sleep(2000)' &
        perl -e 'print "perl\n"; sleep 2000' &
        { echo grep; sleep 2000; } | grep grep"#;
    let sandbox = started(json!({ "command": script })).await;
    // Bare mode has only a pipe to give, so it can hurry only Python.
    let expected: &[&str] = if has(OwnRoot) { &["python", "perl", "grep"] } else { &["python"] };
    let mut lines = Vec::new();
    eventually("the lines", async || {
        let output = sandbox.processes().read(1, "1s").await.unwrap();
        lines.extend(output.text.lines().map(str::to_owned));
        expected.iter().all(|name| lines.iter().any(|line| line.contains(name)))
    })
    .await;
}

#[tokio::test]
async fn a_job_that_outlives_its_shell_goes_on() {
    let script = "{ while [ ! -e go ]; do sleep 0.05; done; echo late && touch alive; } &";
    let sandbox = started(json!({ "command": script })).await;
    read_until(&sandbox, "exited with 0").await;
    sandbox.files().write("go", "").await.unwrap();
    eventually("the job prints", async || sandbox.files().stat("alive").await.is_ok()).await;
}

#[tokio::test]
async fn a_question_can_be_answered() {
    let script =
        r#"python3 -c 'import sys; print("Hi", input("Name? ")); print(len(sys.stdin.read()))'"#;
    let sandbox = started(json!({ "command": script })).await;
    read_until(&sandbox, "Name? ").await;
    assert_has(&write(&sandbox, "Bo").await, &["Sent 2 bytes", "no line end"]);
    let answer = json!({ "id": 1, "text": "b\n", "wait": 100 });
    assert_has(&call_ok(&sandbox, "process_write", answer).await, &["Hi Bob\n", "is running"]);

    let last = json!({ "id": 1, "text": "x".repeat(100_000), "close": true });
    call_ok(&sandbox, "process_write", last).await;
    assert_has(&read_until(&sandbox, "exited with 0").await, &["100000\n"]);
    let late = call_error(&sandbox, "process_write", json!({ "id": 1, "text": "x" })).await;
    assert_has(&late, &["has exited with 0"]);
}

#[tokio::test]
async fn a_start_can_wait_for_a_text_and_ctrl_c_needs_no_terminal() {
    let sandbox = sandbox().await;
    let script = r"echo Starting; sleep 0.5; printf '\033[1mRe\033[0mady\n'; exec sleep 2000";
    let start = json!({ "command": script, "until": "Ready", "wait": 100 });
    assert_has(&call_ok(&sandbox, "process_start", start).await, &["Starting\nReady\n"]);
    let never = json!({ "id": 1, "until": "Never", "wait": 0.1 });
    assert_has(&call_ok(&sandbox, "process_read", never).await, &["has not appeared"]);
    write(&sandbox, "\u{3}").await;
    read_until(&sandbox, "exited with 130").await;
}

#[tokio::test]
async fn a_terminal_takes_a_password_and_ctrl_c() {
    let script = r#"read -s -p 'Password: ' word; echo; echo "got ${#word}"; exec sleep 2000"#;
    let sandbox = started(json!({ "command": script, "terminal": true })).await;
    read_until(&sandbox, "Password: ").await;
    let long_line = json!({ "id": 1, "text": "x".repeat(5000) });
    assert_has(&call_error(&sandbox, "process_write", long_line).await, &["shorter lines"]);
    write(&sandbox, "hunter2\n").await;
    assert!(!read_until(&sandbox, "got 7").await.contains("hunter2"));

    // The oldest gVisor has no signal keys.
    if has(HostKernel) {
        await_processes(&sandbox, "sleep 2000", 1).await;
        write(&sandbox, "\u{3}").await;
        read_until(&sandbox, "exited with 130").await;
    }
}

const MENU: &str = "
import curses
def main(screen):
    for choice in ['first', 'second']:
        screen.erase()
        screen.addstr(0, 0, 'Menu')
        screen.addstr(2, 10, choice)
        screen.getkey()
curses.wrapper(main)
print('bye')";

#[tokio::test]
async fn a_full_screen_program_shows_its_screen() {
    let sandbox = start(builder().file("menu.py", MENU)).await;
    call_ok(&sandbox, "process_start", json!({ "command": "python3 menu.py", "terminal": true }))
        .await;
    assert_has(&read_until(&sandbox, "first").await, &["Menu\n\n          first\n"]);
    write(&sandbox, "j").await;
    let redrawn = read_until(&sandbox, "second").await;
    assert!(
        redrawn.contains("Menu\n\n          second\n") && !redrawn.contains("first"),
        "{redrawn}"
    );
    write(&sandbox, "q").await;
    assert_has(&read_until(&sandbox, "exited with 0").await, &["bye\n"]);
}

#[tokio::test]
async fn a_write_to_a_process_that_never_reads_ends() {
    let sandbox = started(json!({ "command": "sleep 2000" })).await;
    let flood = json!({ "id": 1, "text": "x".repeat(1 << 20) });
    // The buffers on the way take the first megabyte or so.
    let mut answer = String::new();
    for _ in 0..4 {
        answer = sandbox.call_tool("process_write", flood.clone()).await.unwrap().text;
        if !answer.contains("Sent") {
            break;
        }
    }
    assert_has(&answer, &["is not reading"]);
    call_ok(&sandbox, "process_kill", json!({ "id": 1 })).await;
}
