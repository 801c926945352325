//! The Landlock backend beside bubblewrap and a plain spawn.

#![allow(clippy::unwrap_used, missing_docs)]

mod support;

use std::process::Command;

use criterion::{Criterion, criterion_group, criterion_main};
use support::{SCRIPT, compare, run, spawn};

/// The same namespaces as a sandbox's, and a like file system.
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

fn create(criterion: &mut Criterion) {
    let (runtime, mut peer) = (support::runtime(), bubblewrap());
    let builder = cagekit::builder().backend("landlock");
    let ours = || {
        runtime.block_on(async {
            let sandbox = builder.start().await.unwrap();
            run(&sandbox).await;
            sandbox.close().await.unwrap();
        });
    };
    compare(criterion, "landlock create", ours, ("bubblewrap", || spawn(&mut peer)));
}

fn call(criterion: &mut Criterion) {
    let (runtime, mut peer) = (support::runtime(), support::plain_spawn());
    let sandbox = runtime.block_on(cagekit::builder().backend("landlock").start()).unwrap();
    let ours = || runtime.block_on(run(&sandbox));
    compare(criterion, "landlock call", ours, ("plain spawn", || spawn(&mut peer)));
}

criterion_group!(benches, create, call);
criterion_main!(benches);
