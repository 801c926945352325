//! A guest that breaks the protocol gets an error that says how, and loses its sandbox.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod fake_guest;

use std::fmt::Debug;
use std::time::Duration;

use cagekit_core::{
    Command, MAX_LISTING, Output, ReadOptions, Result, RunRequest, Sandbox, WriteOptions,
};
use cagekit_guest::wire::{
    Entry, Exit, Failure, FileKind, GREETING, Lane, MAX_CHUNK, Metadata, Outcome, ToGuest, ToHost,
    VERSION, WINDOW, encode,
};
use fake_guest::{FIRST, Guest, data, finishes, greeting_and, messages, raw_frame};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const ENDED: [&str; 2] = ["kill", "remove"];
const FILE: Metadata = Metadata { kind: FileKind::File, size: 2, mode: 0o644, modified: (0, 0) };
const EXITED: Outcome =
    Outcome::Exited(Exit { code: 3, signalled: false, timed_out: false, limit: None });

fn ending(answer: Result<Outcome, Failure>) -> Vec<u8> {
    messages(FIRST, &[ToHost::Outcome(answer), ToHost::End])
}

fn output_then(outcome: Outcome, content: &[u8]) -> Vec<u8> {
    [data(Lane::Output, content), ending(Ok(outcome))].concat()
}

fn entry(path: &str) -> Vec<u8> {
    encode(&Entry { path: path.into(), metadata: FILE })
}

async fn run(sandbox: &dyn Sandbox) -> Result<Output> {
    sandbox.run(RunRequest::new(Command::new("true"))).await
}

async fn read(sandbox: &dyn Sandbox, length: Option<u64>) -> Result<Vec<u8>> {
    let (mut options, mut content) = (ReadOptions::default(), Vec::new());
    options.length = length;
    sandbox.read_file("a", options, &mut content).await.map(|_| content)
}

async fn write(sandbox: &dyn Sandbox, mut content: &[u8]) -> Result<u64> {
    sandbox.write_file("a", WriteOptions::default(), &mut content).await
}

#[track_caller]
fn assert_error<T: Debug>(result: Result<T>, code: &str, cause: &str) -> String {
    let error = result.expect_err(cause);
    let message = error.to_string();
    assert!(error.code() == code && message.contains(cause), "not {code}, {cause:?}: {error:?}");
    message
}

async fn assert_no_start(first_words: &[u8], hangs_up: bool, cause: &str) -> String {
    let (mut guest, connecting) = Guest::new();
    guest.send(first_words).await;
    if hangs_up {
        guest.hang_up().await;
    }
    let message = assert_error(connecting.await.map(drop), "BackendUnavailable", cause);
    assert_eq!(guest.fate_so_far(), ENDED, "{cause}");
    message
}

/// The boundary must go without a `close`, and later calls must learn why.
async fn assert_lost(guest: &Guest, sandbox: &dyn Sandbox, cause: &str) {
    assert_eq!(guest.fate().await, ENDED, "{cause}");
    assert_error(finishes(sandbox.stat("a", true)).await, "SandboxLost", cause);
}

async fn assert_refused<T: Debug>(
    call: impl AsyncFn(&dyn Sandbox) -> Result<T>,
    answer: &[u8],
    cause: &str,
) {
    let (mut guest, sandbox) = Guest::ready().await;
    assert_error(guest.answer(call(&*sandbox), answer).await, "SandboxLost", cause);
    assert_lost(&guest, &*sandbox, cause).await;
}

async fn accepted<T>(call: impl AsyncFn(&dyn Sandbox) -> Result<T>, answer: &[u8]) -> T {
    let (mut guest, sandbox) = Guest::ready().await;
    let value = guest.answer(call(&*sandbox), answer).await.unwrap();
    assert!(guest.fate().await.is_empty());
    sandbox.close().await.unwrap();
    assert_eq!(guest.fate().await, ENDED);
    value
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_behaves_is_believed() {
    let output = accepted(async |s| run(s).await, &output_then(EXITED, b"hi")).await;
    assert_eq!((output.exit_code, &output.stdout[..]), (3, &b"hi"[..]));
    let content = output_then(Outcome::Done, b"hi");
    assert_eq!(accepted(async |s| read(s, Some(2)).await, &content).await, b"hi");
    let credit = [messages(FIRST, &[ToHost::Credit(2)]), ending(Ok(Outcome::Done))].concat();
    assert_eq!(accepted(async |s| write(s, b"hi").await, &credit).await, 2);
    let listing = output_then(Outcome::Done, &entry("a/b"));
    assert_eq!(accepted(async |s| s.list(".", true).await, &listing).await[0].path, "a/b");
}

#[tokio::test(start_paused = true)]
async fn a_wrong_greeting_or_version_fails_the_start() {
    assert_no_start(b"sh: not found\n", false, "something other than cagekit's greeting").await;
    let newer = [&GREETING[..7], &[VERSION + 1]].concat();
    let cause = format!("version {} instead of {VERSION}", VERSION + 1);
    assert_no_start(&newer, false, &cause).await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_set_up_is_reported_short_and_without_terminal_escapes() {
    let why = format!("no seccomp\x1b[2J\x1b]0;title\x07\u{9b}31m{}", "x".repeat(50_000));
    let words = greeting_and(ToHost::SetupFailed(why));
    let message = assert_no_start(&words, false, "failed: no seccomp").await;
    assert!(message.len() < 1000, "{} bytes", message.len());
    assert!(!message.contains(['\x1b', '\x07', '\u{9b}']), "{message:?}");
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_is_never_ready_fails_the_start() {
    let ready = greeting_and(ToHost::Ready);
    for words in [&[][..], &ready[..ready.len() - 1]] {
        assert_no_start(words, false, "was not ready in").await;
        assert_no_start(words, true, "ended before it was ready").await;
    }
    assert_no_start(&greeting_and(ToHost::End), false, "a message too early").await;
    let early = [&GREETING[..], &data(Lane::Output, b"x")].concat();
    assert_no_start(&early, false, "data too early").await;
}

#[tokio::test(start_paused = true)]
async fn a_frame_that_breaks_the_protocol_ends_the_sandbox() {
    let started = ToHost::Started { pid: 2 };
    let late = [messages(FIRST, &[ToHost::LaneEnd(Lane::Output)]), data(Lane::Output, b"x")];
    for (bytes, cause) in [
        (raw_frame(1, 0, &[0x7f]), "a malformed message"),
        (raw_frame(0, 9, &[]), "unknown tag 9"),
        (raw_frame(MAX_CHUNK + 1, Lane::Output as u8, &[]), "an oversized frame"),
        (messages(FIRST + 1, &[ToHost::InputClosed]), "a frame that nobody asked for"),
        (messages(FIRST, &[ToHost::End]), "without its outcome"),
        (messages(FIRST, &[ToHost::Credit(1)]), "credit for bytes that it was not sent"),
        (messages(FIRST, &[ToHost::Credit(0)]), "credit for bytes that it was not sent"),
        (messages(FIRST, &[ToHost::Ready]), "a second set-up"),
        (messages(FIRST, &[started.clone(), started]), "the same message twice"),
        (messages(FIRST, &vec![ToHost::Outcome(Ok(EXITED)); 2]), "the same message twice"),
        (data(Lane::Input, b"x"), "the host's own lane"),
        (raw_frame(0, Lane::Output as u8, &[]), "an empty or late frame"),
        (late.concat(), "an empty or late frame"),
    ] {
        assert_refused(async |s| run(s).await, &bytes, cause).await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_byte_past_the_window_ends_the_sandbox() {
    let (mut guest, sandbox) = Guest::ready().await;
    let started = messages(FIRST, &[ToHost::Started { pid: 2 }]);
    // Nobody reads this process's output, so the guest earns no credit.
    let process = guest.answer(sandbox.spawn(Command::new("yes")), &started).await.unwrap();
    guest.send(&data(Lane::Output, &vec![0; WINDOW])).await;
    assert!(guest.fate().await.is_empty());
    guest.send(&data(Lane::Output, &[0])).await;
    assert_error(finishes(process.wait()).await, "SandboxLost", "its window");
    assert_lost(&guest, &*sandbox, "its window").await;
}

#[tokio::test(start_paused = true)]
async fn the_wrong_kind_of_answer_ends_the_sandbox() {
    let (done, exited) = (ending(Ok(Outcome::Done)), ending(Ok(EXITED)));
    assert_refused(async |s| run(s).await, &done, "a file call's answer to a command").await;
    assert_refused(async |s| s.stat("a", true).await, &done, "the wrong answer to a stat").await;
    let unstarted = ending(Err(Failure::Start(11)));
    assert_refused(async |s| read(s, None).await, &unstarted, "a command's answer").await;
    let cause = "the wrong answer to a file call";
    assert_refused(async |s| read(s, None).await, &exited, cause).await;
    assert_refused(async |s| write(s, b"hi").await, &exited, cause).await;
    assert_refused(async |s| s.list(".", false).await, &exited, cause).await;
    assert_refused(async |s| s.remove("a", false).await, &exited, cause).await;
}

#[tokio::test(start_paused = true)]
async fn a_bad_listing_ends_the_sandbox() {
    let escapes = ["../a", "/etc", "a/../..", "a\0"].map(|name| (entry(name), "leaves its folder"));
    // The host asks for one entry more than it keeps.
    let too_many = entry("a").repeat(MAX_LISTING + 2);
    let malformed = [vec![0xff; 16], too_many].map(|bytes| (bytes, "a malformed message"));
    for (bytes, cause) in escapes.into_iter().chain(malformed) {
        let (mut guest, sandbox) = Guest::ready().await;
        let (listing, ()) = tokio::join!(finishes(sandbox.list(".", true)), async {
            guest.next().await;
            guest.send_within_window(&bytes).await;
            guest.send(&ending(Ok(Outcome::Done))).await;
        });
        assert_error(listing.map(drop), "SandboxLost", cause);
        assert_lost(&guest, &*sandbox, cause).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_endless_listing_is_cancelled() {
    let (mut guest, sandbox) = Guest::ready().await;
    let (listing, ()) = tokio::join!(finishes(sandbox.list(".", true)), async {
        guest.next().await;
        guest.send_within_window(&vec![0; 65 << 20]).await;
    });
    assert_error(listing.map(drop), "EINVAL", "more than 64 MiB");
    assert_lost(&guest, &*sandbox, "did not end a cancelled call").await;
}

#[tokio::test(start_paused = true)]
async fn more_of_a_file_than_was_asked_for_ends_the_sandbox() {
    let answer = output_then(Outcome::Done, b"abc");
    assert_refused(async |s| read(s, Some(2)).await, &answer, "more of a file than").await;
}

#[tokio::test(start_paused = true)]
async fn a_kill_that_is_never_confirmed_ends_the_sandbox() {
    let overrun = async |sandbox: &dyn Sandbox| {
        let mut request = RunRequest::new(Command::new("sleep 9"));
        request.timeout = Some(Duration::from_secs(1));
        sandbox.run(request).await
    };
    assert_refused(overrun, &[], "did not end a cancelled call").await;
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_file_call_times_out_and_must_then_be_ended() {
    for confirms in [true, false] {
        let (mut guest, sandbox) = Guest::ready().await;
        assert_error(
            guest.answer(sandbox.stat("a", true), &[]).await,
            "ETIMEDOUT",
            "stopped making progress",
        );
        assert_eq!(guest.next().await, Some(ToGuest::Cancel));
        if confirms {
            guest.send(&ending(Err(Failure::Cancelled))).await;
            assert!(guest.fate().await.is_empty());
        } else {
            assert_lost(&guest, &*sandbox, "did not end a cancelled call").await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_trickle_does_not_keep_a_file_call_alive() {
    let (mut guest, sandbox) = Guest::ready().await;
    let trickling = async {
        guest.next().await;
        loop {
            guest.send(&data(Lane::Output, b"x")).await;
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    };
    let result = tokio::select! {
        result = finishes(read(&*sandbox, None)) => result,
        never = trickling => never,
    };
    assert_error(result, "ETIMEDOUT", "stopped making progress");
    assert_lost(&guest, &*sandbox, "did not end a cancelled call").await;
}

/// Noise alone seldom gets past a header, so most of it is framed for the open call.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    let frame = (prop_oneof![Just(0), 0..4_u8], vec(0..9_u8, 1..4))
        .prop_map(|(tag, body)| raw_frame(body.len(), tag, &body));
    vec(prop_oneof![4 => frame, 1 => vec(any::<u8>(), 0..24)], 0..6).prop_map(|v| v.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    // No frame here is long enough for a stat's answer, so the call cannot succeed.
    #[test]
    fn noise_ends_in_an_error(bytes in noise()) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let (mut guest, sandbox) = Guest::ready().await;
            guest.answer(sandbox.stat("a", true), &bytes).await.unwrap_err();
            // Noise may also be a valid refusal, which leaves the sandbox alive until now.
            guest.hang_up().await;
            assert_lost(&guest, &*sandbox, "guest").await;
        });
    }
}
