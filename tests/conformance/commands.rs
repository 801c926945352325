//! Running commands with `run` and `spawn`: results, input, output, timeouts and concurrency.

use std::time::Duration;

use cagekit::{Error, Program};
use tokio::io::AsyncReadExt;

use crate::support::*;

#[tokio::test]
async fn a_result_has_both_streams_and_the_exit_code() {
    let sandbox = sandbox().await;
    let output = sandbox.run("echo out; echo err >&2; exit 3").await.unwrap();
    assert_eq!(output.stdout_text(), "out\n");
    assert_eq!(output.stderr_text(), "err\n");
    assert_eq!((output.exit_code, output.signal, output.limit), (3, None, None));
    assert!(!output.timed_out && !output.truncated && output.duration > Duration::ZERO);

    let killed = sandbox.run("kill -TERM $$").await.unwrap();
    assert_eq!((killed.exit_code, killed.signal), (143, Some(15)));
}

#[tokio::test]
async fn no_shell_sees_an_argument_list() {
    let sandbox = sandbox().await;
    let output = sandbox.run(["printf", "%s|", "$HOME; `id`", "", "a b\n*"]).await.unwrap();
    assert_eq!(output.stdout_text(), "$HOME; `id`||a b\n*|");
    assert_eq!(sandbox.run("-x 2>/dev/null; echo ran").await.unwrap().stdout_text(), "ran\n");
}

#[tokio::test]
async fn a_program_that_cannot_run_answers_as_a_shell_would() {
    let sandbox = sandbox().await;
    let missing = sandbox.run(["no-such-program"]).await.unwrap();
    assert_eq!(missing.exit_code, 127);
    assert_eq!(missing.stderr_text(), "no-such-program: command not found\n");
    assert_eq!(
        sandbox.spawn(["no-such-program"]).await.unwrap().wait().await.unwrap().exit_code,
        127
    );

    sandbox.files().write("script", "echo no shebang $1").await.unwrap();
    assert_eq!(sandbox.run(["./script"]).await.unwrap().exit_code, 126);
    sh(&sandbox, "chmod +x script").await;
    assert_eq!(sandbox.run(["./script", "here"]).await.unwrap().stdout_text(), "no shebang here\n");

    let found = sandbox.run(["script"]).env("PATH", "/nowhere:/workspace").await.unwrap();
    assert_eq!(found.stdout_text(), "no shebang\n");
}

#[tokio::test]
async fn env_and_cwd_apply_to_one_call() {
    let sandbox = start(builder().env("BOTH", "policy").env("KEPT", "yes")).await;
    sh(&sandbox, "mkdir sub").await;
    let script = "echo $BOTH $KEPT; pwd";
    let overridden = sandbox.run(script).env("BOTH", "call").cwd("sub").await.unwrap();
    assert_eq!(overridden.stdout_text(), format!("call yes\n{}/sub\n", sandbox.workdir()));
    assert_eq!(sh(&sandbox, script).await, format!("policy yes\n{}", sandbox.workdir()));

    assert_eq!(sandbox.run("true").cwd("missing").await.unwrap_err().code(), "ENOENT");
    assert_eq!(sandbox.spawn("true").cwd("missing").await.unwrap_err().code(), "ENOENT");
}

#[tokio::test]
async fn check_turns_a_failure_into_an_error_that_keeps_the_output() {
    let sandbox = sandbox().await;
    let error = sandbox.run("echo partial; echo why >&2; exit 2").check(true).await.unwrap_err();
    assert_eq!(error.code(), "CommandFailed");
    assert_eq!(error.to_string(), "the command exited with 2: \"why\"");
    let Error::CommandFailed(output) = error else { panic!() };
    assert_eq!(output.stdout, b"partial\n");
}

#[tokio::test]
async fn stdin_is_empty_unless_it_is_given() {
    let sandbox = sandbox().await;
    assert_eq!(sh(&sandbox, "cat").await, "");
    assert_eq!(sandbox.run("cat").stdin([0, 255, 10]).await.unwrap().stdout, [0, 255, 10]);
    let ignored = sandbox.run("echo done").stdin(vec![b'x'; 8 << 20]).await.unwrap();
    assert_eq!(ignored.stdout_text(), "done\n");
}

#[tokio::test]
async fn large_scripts_arguments_and_input_all_run() {
    let sandbox = sandbox().await;
    let script = format!("x='{}'\necho ${{#x}} $#", "a\"$\\".repeat(1 << 18));
    assert_eq!(sh(&sandbox, &script).await, "1048576 0");
    assert_eq!(sandbox.run(Program::bash(script)).await.unwrap().stdout_text(), "1048576 0\n");

    let mut argv = vec!["printf".to_owned(), "%s".to_owned()];
    argv.extend(vec!["x".repeat(64 << 10); 16]);
    assert_eq!(sandbox.run(argv).await.unwrap().stdout.len(), 1 << 20);

    let input: Vec<u8> = (0..50_u32 << 20).map(|index| (index % 251) as u8).collect();
    let echoed = sandbox.run("cat").stdin(input.clone()).max_output("64MiB").await.unwrap();
    assert!(echoed.stdout == input && !echoed.truncated);
}

#[tokio::test]
async fn a_bad_command_is_refused_with_its_cause() {
    let sandbox = sandbox().await;
    let cases = [
        (sandbox.run("echo a\0b"), "NUL"),
        (sandbox.run(Vec::<String>::new()), "empty"),
        (sandbox.run("true").env("A=B", "c"), "not a variable's name"),
        (sandbox.run("true").cwd("a\0"), "NUL"),
        (sandbox.run("true").timeout("soon"), "`timeout`"),
        (sandbox.run("true").max_output("-1"), "`max_output`"),
        (sandbox.run("#".repeat(5 << 20)), "write it to a file"),
        (sandbox.run(["echo", &"x".repeat(3 << 20)]), "too long"),
    ];
    for (run, expected) in cases {
        let error = run.await.unwrap_err();
        assert!(
            error.code() == "InvalidArgument" && error.to_string().contains(expected),
            "{error}"
        );
    }
    assert_eq!(sh(&sandbox, "echo fine").await, "fine");
}

#[tokio::test]
async fn output_is_exact_as_bytes_and_whole_as_text() {
    let sandbox = sandbox().await;
    let script = r"printf '\303'; sleep 0.2; printf '\251\377'";
    let mut streamed = String::new();
    let output = sandbox.run(script).on_stdout(|text| streamed += text).await.unwrap();
    assert_eq!(output.stdout, [0xc3, 0xa9, 0xff]);
    assert_eq!(output.stdout_text(), "é\u{fffd}");
    assert_eq!(streamed, "é\u{fffd}");

    let mut bytes = Vec::<u8>::new();
    sandbox
        .run(format!("exec >&2; {script}"))
        .on_stderr_bytes(|piece| bytes.extend(piece))
        .await
        .unwrap();
    assert_eq!(bytes, output.stdout);
}

#[tokio::test]
async fn output_streams_before_the_command_ends() {
    let sandbox = sandbox().await;
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel::<String>();
    let waiting = sandbox.run("echo first; until [ -e go ]; do sleep 0.01; done");
    let waiting = waiting.on_stdout(move |text| sender.send(text.into()).unwrap());
    let run = tokio::spawn(waiting.into_future());
    assert_eq!(receiver.recv().await.unwrap(), "first\n");
    sandbox.files().write("go", "").await.unwrap();
    assert!(run.await.unwrap().unwrap().success());
}

#[tokio::test]
async fn a_flood_keeps_its_head_and_tail_in_flat_memory() {
    if rerun_role().is_none() {
        assert_passes(rerun(
            "commands::a_flood_keeps_its_head_and_tail_in_flat_memory",
            "alone",
            &[],
        ));
        return;
    }

    let sandbox = start(builder().max_output("1MiB")).await;
    let before = peak_memory_mib();
    let output =
        sandbox.run("printf head; head -c 300000000 /dev/zero; printf tail").await.unwrap();
    assert!(
        output.truncated && output.stdout.starts_with(b"head") && output.stdout.ends_with(b"tail")
    );
    assert_eq!(output.stdout.len(), 1 << 20);
    assert_eq!(output.stdout_cut.unwrap().bytes, 300_000_008 - (1 << 20));
    assert!(peak_memory_mib() - before < 24);

    let at_limit = sandbox.run("printf 12345").max_output(5).await.unwrap();
    assert_eq!(at_limit.stdout_text(), "12345");
    assert!(!at_limit.truncated);

    let over_limit = sandbox.run("printf 1234567").max_output(5).await.unwrap();
    assert_eq!(over_limit.stdout_text(), "123\n[... 2 bytes cut ...]\n67");
}

#[tokio::test]
async fn a_background_job_neither_holds_the_call_nor_dies_with_it() {
    let sandbox = sandbox().await;
    assert_eq!(sh(&sandbox, "sleep 2000 & echo done").await, "done");
    // This job prints far more than a pipe holds, after its call has ended.
    sh(&sandbox, "(until [ -e go ]; do sleep 0.01; done; seq 200000 && : > survived) &").await;
    sandbox.files().write("go", "").await.unwrap();
    eventually("the job ends", async || sandbox.files().stat("survived").await.is_ok()).await;
    assert_eq!(count_processes(&sandbox, "sleep 2000").await, 1);
    assert!(sandbox.run("yes & sleep 0.1").max_output(100).await.unwrap().success());
}

#[tokio::test]
async fn a_timeout_kills_the_whole_tree_and_spares_other_jobs() {
    let sandbox = sandbox().await;
    sh(&sandbox, "setsid sleep 2001 &").await;
    let script = "setsid sh -c 'sleep $DELAY; : > late' & (ulimit -m 100; setsid sleep 2002 &); echo so far; sleep 60";
    let (timeout, delay) = if has(FastProcesses) { ("1s", "3") } else { ("4s", "9") };
    let output = sandbox.run(script).env("DELAY", delay).timeout(timeout).await.unwrap();
    assert!(output.timed_out && !output.success());
    assert_eq!(output.exit_code, 137);
    assert_eq!(output.stdout_text(), "so far\n");
    assert_eq!(output.stderr_text(), "");

    // Control: the same job without a timeout. It starts later, so by the time it ends the first
    // job would have written its file.
    sh(&sandbox, &format!("setsid -w sh -c 'sleep {delay}; : > control'")).await;
    assert_eq!(sh(&sandbox, "ls").await, "control");
    assert_eq!(count_processes(&sandbox, "sleep 2002").await, 0);
    assert_eq!(count_processes(&sandbox, "sleep 2001").await, 1);
}

#[tokio::test]
async fn a_timeout_stops_a_flood_and_a_process_that_keeps_changing_its_pid() {
    let sandbox = start(builder().call_timeout("500ms").max_output("1KiB")).await;
    assert!(sandbox.run("yes").await.unwrap().timed_out);
    assert!(sandbox.run("exec >&- 2>&-; trap '' TERM; sleep 2000").await.unwrap().timed_out);

    let keep_forking = "import os, time\nif os.fork(): time.sleep(2000)\nfor _ in range(100000):\n  \
               os.setsid(); open('hops', 'a').write('.')\n  if os.fork(): os._exit(0)";
    for timeout in ["2s", "8s", "32s"] {
        assert!(
            sandbox.run(["python3", "-c", keep_forking]).timeout(timeout).await.unwrap().timed_out
        );
        if sandbox.files().stat("hops").await.is_ok_and(|hops| hops.size > 0) {
            break;
        }
    }

    let has_stopped_growing =
        "sleep 0.2; a=$(wc -c < hops); sleep 0.3; [ $a -gt 0 ] && [ $a = $(wc -c < hops) ]";
    assert!(sandbox.run(has_stopped_growing).timeout(HANG_TIMEOUT).await.unwrap().success());
}

#[tokio::test]
async fn dropping_a_call_ends_its_processes_and_not_the_sandbox() {
    let sandbox = sandbox().await;
    let run = tokio::spawn(sandbox.run("setsid sleep 2003 & sleep 2003").into_future());
    await_processes(&sandbox, "sleep 2003", 2).await;
    run.abort();
    await_processes(&sandbox, "sleep 2003", 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn many_calls_run_at_once_and_each_gets_its_own_output() {
    let sandbox = sandbox().await;
    // No command can end until all have started.
    let wait_for_all = |n| format!(": > {n}; until [ -e go ]; do sleep 0.2; done; cat; echo {n}");
    let mut runs = Vec::new();
    for n in 0..48 {
        let run = sandbox.run(wait_for_all(n)).stdin(format!("{n}="));
        runs.push(tokio::spawn(run.into_future()));
    }

    eventually("all start", async || sandbox.files().list(".").await.unwrap().len() == 48).await;
    sandbox.files().write("go", "").await.unwrap();
    for (n, run) in runs.into_iter().enumerate() {
        assert_eq!(run.await.unwrap().unwrap().stdout_text(), format!("{n}={n}\n"));
    }

    let write_count = cagekit::backend::MAX_CALLS * 2;
    let mut writes = Vec::new();
    for n in 0..write_count {
        let sandbox = sandbox.clone();
        writes.push(tokio::spawn(
            async move { sandbox.files().write(&format!("many/{n}"), "x").await },
        ));
    }

    for write in writes {
        write.await.unwrap().unwrap();
    }
    assert_eq!(sandbox.files().list("many").await.unwrap().len(), write_count);
}

#[tokio::test]
async fn stalled_streams_hold_up_no_other_call() {
    let sandbox = sandbox().await;
    sh(&sandbox, "head -c 20000000 /dev/zero > big").await;
    let mut unread = sandbox.spawn("head -c 20000000 /dev/zero").await.unwrap();
    let mut never_reads = sandbox.spawn("sleep 2000").await.unwrap();
    let (stalled_writer, _never_read) = tokio::io::duplex(1);
    let (stalled_reader, _never_written) = tokio::io::duplex(1);
    tokio::select! {
        biased;
        _ = never_reads.write(vec![0; 20 << 20]) => panic!("nothing reads that"),
        _ = sandbox.files().read_to("big", stalled_writer) => panic!("nothing reads that"),
        _ = sandbox.files().write_from("slow", stalled_reader) => panic!("nothing writes that"),
        () = async {
            assert_eq!(sh(&sandbox, "sleep 0.2; echo through").await, "through");
            assert_eq!(sandbox.files().read("big").await.unwrap().len(), 20_000_000);
        } => {}
    }
    let copied = tokio::io::copy(&mut unread.stdout.take().unwrap(), &mut tokio::io::sink()).await;
    assert_eq!(copied.unwrap(), 20_000_000);
}

#[tokio::test]
async fn a_spawned_process_has_working_streams_and_no_timeout() {
    let sandbox = start(builder().call_timeout("100ms")).await;
    let script = "read name; sleep 0.3; echo hello $name $FROM; cat >&2; exit 4";
    let mut process = sandbox.spawn(script).env("FROM", "inside").await.unwrap();
    assert!(process.pid > 1);
    process.write("world\n").await.unwrap();
    let mut greeting = [0; 19];
    process.stdout.as_mut().unwrap().read_exact(&mut greeting).await.unwrap();
    assert_eq!(&greeting, b"hello world inside\n");

    process.write("rest").await.unwrap();
    process.close_stdin();
    assert_eq!(process.wait().await.unwrap().exit_code, 4);

    let mut stderr = String::new();
    process.stderr.take().unwrap().read_to_string(&mut stderr).await.unwrap();
    assert_eq!(stderr, "rest");
    assert_eq!(process.write("late").await.unwrap_err().code(), "EPIPE");
}

#[tokio::test]
async fn a_spawned_process_can_be_signalled_killed_or_left() {
    let sandbox = sandbox().await;
    let handles_sigterm =
        sandbox.spawn("trap 'exit 7' TERM; sleep 2004 & while :; do wait; done").await.unwrap();
    await_processes(&sandbox, "sleep 2004", 1).await;
    assert_eq!(handles_sigterm.signal(0).unwrap_err().code(), "InvalidArgument");
    handles_sigterm.signal(15).unwrap();
    assert_eq!(handles_sigterm.wait().await.unwrap().exit_code, 7);

    // The kill is confirmed even though nothing reads the process's output.
    let flooding = sandbox.spawn("setsid sleep 2005 & yes").await.unwrap();
    await_processes(&sandbox, "sleep 2005", 1).await;
    flooding.kill();
    assert_eq!(flooding.wait().await.unwrap().signal, Some(9));
    await_processes(&sandbox, "sleep 2005", 0).await;

    drop(sandbox.spawn("seq 500000 && : > finished").await.unwrap());
    eventually("the dropped process finishes", async || {
        sandbox.files().stat("finished").await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_slow_output_callback_does_not_delay_the_timeout() {
    let slow_callback = |_: &str| std::thread::sleep(std::time::Duration::from_millis(2));
    let sandbox = sandbox().await;
    let run = sandbox.run("yes").timeout("200ms").on_stdout(slow_callback);
    assert!(tokio::time::timeout(HANG_TIMEOUT, run).await.unwrap().unwrap().timed_out);
}
