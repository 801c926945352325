//! `build_script` and its cache.

use cagekit::Phase;

use crate::support::*;

/// A build script that writes a different random value to `/mark` each time it runs.
fn marking_script() -> String {
    format!("# {}\ncat /proc/sys/kernel/random/uuid > /mark", unique_name())
}

#[tokio::test]
async fn a_script_runs_once_until_it_changes_or_is_rebuilt() {
    let script = marking_script();
    let mark = async |builder: cagekit::Builder| run_once(builder, "cat /mark").await;
    let built = builder().build_script(&script);
    let first = mark(built.clone()).await;
    assert_eq!(mark(built.clone()).await, first);
    assert_ne!(mark(builder().build_script(format!("{script}\n:"))).await, first);
    assert_ne!(mark(built.clone().image(OPINIONATED)).await, first);

    let rebuilt = mark(built.clone().rebuild(true)).await;
    assert_ne!(rebuilt, first);
    assert_eq!(mark(built).await, rebuilt);
}

#[tokio::test]
async fn a_script_runs_whole_as_root_and_is_not_kept() {
    let secret = unique_name();
    let script = format!(
        "# {secret} {}\ncat > /swallowed\nid -u > /who\ncat >> /who <<'END'\n  a \\ $b\nEND\n\
         echo one; printf 'two\\033[2J'",
        "x".repeat(200_000)
    );
    let (building, progress) = record_progress(builder().image(OPINIONATED).build_script(script));
    let sandbox = start(building).await;
    assert_eq!(sh(&sandbox, "cat /swallowed /who; echo $FROM_IMAGE").await, "0\n  a \\ $b\nyes");
    let steps = progress.lock().unwrap().clone();
    let steps: Vec<_> = steps.iter().map(|step| (step.phase, &*step.message)).collect();
    assert_eq!(steps, [(Phase::Build, "one"), (Phase::Build, "two\u{fffd}[2J")]);

    let image = docker(&["inspect", "--format", "{{.Image}}", &containers_of(sandbox.id())[0]]);
    let layers = docker(&["history", "--quiet", &image]);
    let layers = layers.lines().filter(|&layer| layer != "<missing>");
    let stored_text = layers.map(|layer| docker(&["inspect", layer])).collect::<String>()
        + &docker(&["history", "--no-trunc", &image]);
    assert!(
        stored_text.contains("build_script") && !stored_text.contains(&secret),
        "{stored_text}"
    );
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn a_failure_shows_the_end_of_the_output_and_is_not_cached() {
    let failing = builder().build_script("seq 20000 >&2; echo broken >&2; (exit 3); echo on");
    for _ in 0..2 {
        let error = failing.start().await.unwrap_err();
        assert!(error.to_string().len() < 10_000);
        let phrases = ["status 3", "20000", "broken", "correct the script"];
        assert_error(Err::<(), _>(error), "ConfigError", &phrases);
    }
}

#[tokio::test]
async fn two_processes_that_ask_at_once_both_succeed() {
    if let Some(script) = role() {
        return print_answer(run_once(builder().build_script(script), "cat /mark").await);
    }
    let script = marking_script() + "; sleep 1";
    let [first, second] = run_for_answers([&mut rerun(&script, &[]), &mut rerun(&script, &[])]);
    assert_eq!(first, second);

    // Processes with different cache folders, such as two users, share no lock. So each may run the
    // script.
    let script = marking_script() + "; sleep 1";
    let caches = tempfile::tempdir().unwrap();
    let [mut first, mut second] = [rerun(&script, &[]), rerun(&script, &[])];
    let marks = run_for_answers([first.env("XDG_CACHE_HOME", caches.path()), &mut second]);
    assert!(marks.contains(&run_once(builder().build_script(script), "cat /mark").await));
}
