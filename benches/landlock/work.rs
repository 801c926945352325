//! Real work in a host folder, compared with the same work outside a sandbox.

use std::process::Command;

use criterion::Criterion;

use crate::support::{self, compare, is_timed, spawn};

/// A script that packs a C project: 20 source files that include the C library's headers, and 400
/// headers of its own.
const SOURCE_TREE: &str = r#"mkdir -p tree/include
for n in $(seq 400); do echo "int f$n(int);" > tree/include/$n.h; done
for n in $(seq 20); do
    printf '#include <stdio.h>\n#include <stdlib.h>\n#include "include/%s.h"\n' $n > tree/$n.c
    echo "int f$n(int x) { while (x--) printf(\"%d\", rand()); return x; }" >> tree/$n.c
done
echo 'int main() {}' > tree/main.c
tar czf tree.tgz tree"#;

/// A script that builds the project. `TMPDIR` puts the compiler's temporary files on the same disk
/// for both sides.
const BUILD: &str =
    "rm -rf tree; tar xzf tree.tgz && cd tree && export TMPDIR=$PWD && cc -O2 -c *.c && cc *.o";

/// A script that creates a git repository with 100 files in each of `folders` folders. It sleeps
/// before `git add`, because git keeps re-reading a file that is no older than the index.
pub(crate) fn repository_script(folders: u32) -> String {
    format!(
        "git init -q && for d in $(seq {folders}); do mkdir $d && (cd $d && seq 100 | split -l 1); done
         sleep 1; git add . && git -c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -qm a"
    )
}

/// Runs `prepare` once on each side, and then times `script`. Each side has its own folder, because
/// the two see different owners on the files.
fn work(criterion: &mut Criterion, name: &str, mode: &str, (prepare, script): (&str, &str)) {
    let runtime = support::runtime();
    let ours = tempfile::tempdir().unwrap();
    let theirs = tempfile::tempdir().unwrap();
    let builder = cagekit::builder().landlock_mode(mode).workspace(ours.path());
    let sandbox = runtime.block_on(builder.start()).unwrap();
    let confined =
        |script| runtime.block_on(sandbox.run(script).check(true).into_future()).unwrap();
    let unconfined =
        |script| spawn(Command::new("/bin/sh").args(["-c", script]).current_dir(&theirs));
    confined(prepare);
    unconfined(prepare);
    compare(criterion, name, || drop(confined(script)), ("unconfined", || unconfined(script)));
}

pub(crate) fn all(criterion: &mut Criterion) {
    work(criterion, "A C build", "namespaced", (SOURCE_TREE, BUILD));
    work(criterion, "Bare mode: a C build", "bare", (SOURCE_TREE, BUILD));
    let repository = repository_script(if is_timed() { 300 } else { 1 });
    work(criterion, "`git status` on 30,000 files", "namespaced", (&repository, "git status"));
    work(
        criterion,
        "Importing numpy",
        "namespaced",
        ("true", "/usr/bin/python3 -c 'import numpy'"),
    );
}
