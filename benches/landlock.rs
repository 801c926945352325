//! The Landlock backend beside bubblewrap, a plain spawn and unconfined work.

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

fn bare_call(criterion: &mut Criterion) {
    let (runtime, mut peer) = (support::runtime(), support::plain_spawn());
    let sandbox = runtime.block_on(cagekit::builder().landlock_mode("bare").start()).unwrap();
    let ours = || runtime.block_on(run(&sandbox));
    compare(criterion, "bare call", ours, ("plain spawn", || spawn(&mut peer)));
}

/// 20 sources that include the C library's headers, among 400 headers of their own.
const SOURCE_TREE: &str = r#"mkdir -p tree/include
for n in $(seq 400); do echo "int f$n(int);" > tree/include/$n.h; done
for n in $(seq 20); do
    printf '#include <stdio.h>\n#include <stdlib.h>\n#include "include/%s.h"\n' $n > tree/$n.c
    echo "int f$n(int x) { while (x--) printf(\"%d\", rand()); return x; }" >> tree/$n.c
done
echo 'int main() {}' > tree/main.c
tar czf tree.tgz tree"#;

fn bare_build(criterion: &mut Criterion) {
    const BUILD: &str = "rm -rf tree; tar xzf tree.tgz && cd tree && cc -O2 -c *.c && cc *.o";
    let (runtime, folder) = (support::runtime(), tempfile::tempdir().unwrap());
    let builder = cagekit::builder().landlock_mode("bare").workspace(folder.path());
    let sandbox = runtime.block_on(builder.start()).unwrap();
    let run = |script| runtime.block_on(sandbox.run(script).check(true).into_future()).unwrap();
    run(SOURCE_TREE);
    let mut peer = Command::new("/bin/sh");
    peer.args(["-c", BUILD]).current_dir(&folder).env_clear();
    peer.envs([("PATH", "/usr/bin:/bin"), ("LANG", "C.UTF-8")]);
    compare(criterion, "bare build", || drop(run(BUILD)), ("unconfined", || spawn(&mut peer)));
}

criterion_group!(benches, create, call, bare_call, bare_build);
criterion_main!(benches);
