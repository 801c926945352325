//! Times starting a sandbox, and single calls.

use std::process::Command;
use std::time::Duration;

use criterion::Criterion;

use crate::support::{self, SCRIPT, compare, compare_timed, run, spawn, time};

/// A bubblewrap command with the same namespaces as a sandbox, and a similar file system.
fn bubblewrap() -> Command {
    let mut bwrap = Command::new("/usr/bin/bwrap");
    bwrap.args(["--unshare-all", "--die-with-parent", "--new-session", "--clearenv"]);
    for (path, entry) in cagekit_link::system_view::entries().iter() {
        match entry {
            cagekit_link::system_view::Entry::Link(target) => bwrap.args(["--symlink", target]),
            _ => bwrap.args(["--ro-bind", path]),
        };
        bwrap.arg(path);
    }
    bwrap.args(["--proc", "/proc", "--dev", "/dev"]);
    for folder in ["/tmp", "/var/tmp", "/home/agent", "/workspace"] {
        bwrap.args(["--tmpfs", folder]);
    }
    bwrap.args(["--chdir", "/workspace"]).args(SCRIPT);
    bwrap
}

pub(crate) fn all(criterion: &mut Criterion) {
    let runtime = support::runtime();
    let builder = cagekit::builder().backend("landlock");
    let create = || {
        runtime.block_on(async {
            let sandbox = builder.start().await.unwrap();
            run(&sandbox).await;
            sandbox.close().await.unwrap();
        });
    };
    let mut bwrap = bubblewrap();
    compare(criterion, "Create, run, close", create, ("bubblewrap", || spawn(&mut bwrap)));

    let mut shell = support::plain_spawn();
    let sandbox = runtime.block_on(builder.clone().file("file", vec![b'x'; 1024]).start()).unwrap();
    let call = || runtime.block_on(run(&sandbox));
    compare(criterion, "A call", call, ("a plain spawn", || spawn(&mut shell)));
    let read = || assert_eq!(runtime.block_on(sandbox.files().read("file")).unwrap().len(), 1024);
    compare(criterion, "Reading 1 KiB", read, ("a plain spawn", || spawn(&mut shell)));

    let bare = runtime.block_on(builder.clone().landlock_mode("bare").start()).unwrap();
    let call = || runtime.block_on(run(&bare));
    compare(criterion, "Bare mode: a call", call, ("a plain spawn", || spawn(&mut shell)));

    // A pool helps only if it has time to refill, so both sides pause that long before each sample.
    let pause = || runtime.block_on(async { tokio::time::sleep(Duration::from_millis(15)).await });
    let pool = runtime.block_on(builder.pool(2)).unwrap();
    let pooled = || {
        pause();
        let (elapsed, sandbox) = time(|| {
            let sandbox = runtime.block_on(pool.acquire()).unwrap();
            runtime.block_on(run(&sandbox));
            sandbox
        });
        runtime.block_on(sandbox.close()).unwrap();
        elapsed
    };
    let plain = || {
        pause();
        time(|| spawn(&mut shell)).0
    };
    compare_timed(criterion, "First result from a pool", pooled, ("a plain spawn", plain));
    runtime.block_on(pool.close()).unwrap();
}
