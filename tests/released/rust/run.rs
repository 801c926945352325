//! Commands that run to their end.

use std::time::Duration;

use cagekit::{Cut, Error, MAX_COMMAND_BYTES, Output, Program, Run};

use crate::support::{error_code, eventually, shell, start};

#[tokio::test]
async fn a_result_has_the_status_and_both_streams() {
    let sandbox = start().await;
    let run: Run<'_> = sandbox.run("echo out; echo err >&2; exit 3");
    let output: Output = run.await.unwrap();
    assert_eq!((output.exit_code, output.signal), (3, None));
    assert_eq!(output.stdout, b"out\n");
    assert_eq!(output.stderr, b"err\n");
    assert_eq!(output.stdout_text(), "out\n");
    assert_eq!(output.stderr_text(), "err\n");
    assert_eq!((output.stdout_cut, output.stderr_cut, output.limit), (None, None, None));
    assert!(!output.success() && !output.truncated && !output.timed_out);
    assert!(output.denials.is_empty());
    assert!(output.duration > Duration::ZERO);
    assert_eq!(output.summary()["exit_code"], 3);

    let killed = sandbox.run("kill -TERM $$").await.unwrap();
    assert_eq!((killed.exit_code, killed.signal), (143, Some(15)));
    assert!(sandbox.run("true").await.unwrap().success());
}

#[tokio::test]
async fn a_string_is_a_script_and_a_list_is_an_argument_vector() {
    let sandbox = start().await;
    let script = String::from("echo $((6 * 7))");
    let scripts = [
        Program::from(script.as_str()),
        Program::from(&script),
        Program::from(script.clone()),
        Program::Shell(script.clone()),
        Program::bash("[[ -n $BASH ]] && echo 42"),
        Program::Bash("[[ -n $BASH ]] && echo 42".to_owned()),
    ];
    for program in scripts {
        assert_eq!(sandbox.run(program).await.unwrap().stdout, b"42\n");
    }

    let words = ["echo", "$HOME"];
    let vectors = [
        Program::from(words),
        Program::from(words.as_slice()),
        Program::from(words.to_vec()),
        Program::from(words.map(String::from)),
        Program::Argv(words.map(String::from).to_vec()),
    ];
    for program in vectors {
        assert!(program.to_string().contains("echo"));
        assert_eq!(sandbox.run(program).await.unwrap().stdout, b"$HOME\n");
    }
}

#[tokio::test]
async fn a_command_takes_input_variables_and_a_folder() {
    let sandbox = start().await;
    assert_eq!(sandbox.workdir(), "/workspace");
    shell(&sandbox, "mkdir inner").await;
    let run = sandbox.run("cat; echo $WORD; pwd").stdin("in\n").env("WORD", "set").cwd("inner");
    assert_eq!(run.await.unwrap().stdout_text(), "in\nset\n/workspace/inner\n");
    assert_eq!(sandbox.run("cat").stdin(vec![0, 255]).await.unwrap().stdout, [0, 255]);
    assert_eq!(shell(&sandbox, "cat; echo \"[$WORD]\"").await, "[]\n");
}

#[tokio::test]
async fn check_makes_a_failure_an_error() {
    let sandbox = start().await;
    assert_eq!(sandbox.run("exit 4").check(false).await.unwrap().exit_code, 4);
    let error = sandbox.run("exit 4").check(true).await.unwrap_err();
    assert_eq!(error.code(), "CommandFailed");
    let Error::CommandFailed(output) = error else { panic!("{error:?}") };
    let output: Box<Output> = output;
    assert_eq!(output.exit_code, 4);
}

#[tokio::test]
async fn a_timeout_is_a_result() {
    let sandbox = start().await;
    let output = sandbox.run("sleep 1000").timeout("50ms").await.unwrap();
    assert!(output.timed_out && !output.success());
    assert!(sandbox.run("true").timeout(Duration::from_secs(120)).await.unwrap().success());
}

#[tokio::test]
async fn long_output_is_cut_in_the_middle() {
    let sandbox = start().await;
    let whole = sandbox.run("seq 5000").await.unwrap().stdout;
    let output = sandbox.run("seq 5000; seq 5000 >&2").max_output("1KiB").await.unwrap();
    assert!(output.truncated);
    for (kept, cut) in [(output.stdout, output.stdout_cut), (output.stderr, output.stderr_cut)] {
        let cut: Cut = cut.unwrap();
        assert!(kept.len() <= 1024);
        assert!(whole.starts_with(&kept[..cut.at]) && whole.ends_with(&kept[cut.at..]));
        assert_eq!(kept.len() as u64 + cut.bytes, whole.len() as u64);
    }
}

#[tokio::test]
async fn listeners_see_all_of_the_output() {
    let sandbox = start().await;
    let (mut stdout, mut stderr) = (String::new(), String::new());
    let run = sandbox.run("echo héllo; echo wörld >&2").max_output(2);
    let run = run.on_stdout(|text| stdout.push_str(text)).on_stderr(|text| stderr.push_str(text));
    run.await.unwrap();
    assert_eq!((stdout.as_str(), stderr.as_str()), ("héllo\n", "wörld\n"));

    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    sandbox
        .run(r"printf '\377'; printf '\376' >&2")
        .on_stdout_bytes(|bytes| stdout.extend_from_slice(bytes))
        .on_stderr_bytes(|bytes| stderr.extend_from_slice(bytes))
        .await
        .unwrap();
    assert_eq!((stdout, stderr), (vec![255], vec![254]));
}

#[tokio::test]
async fn dropping_a_call_kills_its_command() {
    let sandbox = start().await;
    let call =
        tokio::spawn(sandbox.run("echo $$ > new; mv new pid; exec sleep 1000").into_future());
    eventually(async || sandbox.files().stat("pid").await.is_ok()).await;
    let is_alive = async || sandbox.run("test -e /proc/$(cat pid)").await.unwrap().success();
    assert!(is_alive().await);
    call.abort();
    eventually(async || !is_alive().await).await;
}

#[tokio::test]
async fn a_wrong_argument_is_refused() {
    let sandbox = start().await;
    let wrong_calls = [
        sandbox.run("true").timeout("soon"),
        sandbox.run("true").max_output("much"),
        sandbox.run("true").env("A=B", "value"),
        sandbox.run(Vec::<String>::new()),
        sandbox.run("#".repeat(MAX_COMMAND_BYTES + 1)),
    ];
    for call in wrong_calls {
        assert_eq!(error_code(call.await), "InvalidArgument");
    }
    assert!(sandbox.run("true").await.unwrap().success());
}
