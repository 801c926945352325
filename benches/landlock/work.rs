//! Real work in a host folder, beside the same unconfined.

use std::process::Command;

use criterion::Criterion;

use crate::support::{self, compare, is_timed, spawn};

/// 20 sources that include the C library's headers, among 400 headers of their own.
const SOURCE_TREE: &str = r#"mkdir -p tree/include
for n in $(seq 400); do echo "int f$n(int);" > tree/include/$n.h; done
for n in $(seq 20); do
    printf '#include <stdio.h>\n#include <stdlib.h>\n#include "include/%s.h"\n' $n > tree/$n.c
    echo "int f$n(int x) { while (x--) printf(\"%d\", rand()); return x; }" >> tree/$n.c
done
echo 'int main() {}' > tree/main.c
tar czf tree.tgz tree"#;

/// So that the compiler's temporary files are on the same disk for both sides.
const BUILD: &str =
    "rm -rf tree; tar xzf tree.tgz && cd tree && export TMPDIR=$PWD && cc -O2 -c *.c && cc *.o";

/// Git reads a file again for as long as it is no older than the index.
pub(crate) fn repository(folders: u32) -> String {
    format!(
        "git init -q && for d in $(seq {folders}); do mkdir $d && (cd $d && seq 100 | split -l 1); done
         sleep 1; git add . && git -c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -qm a"
    )
}

/// Each side has a folder of its own, since each sees another owner on the files.
fn work(criterion: &mut Criterion, name: &str, mode: &str, (prepare, script): (&str, &str)) {
    let (runtime, [ours, theirs]) =
        (support::runtime(), [(); 2].map(|()| tempfile::tempdir().unwrap()));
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
    let repository = repository(if is_timed() { 300 } else { 1 });
    work(criterion, "`git status` on 30,000 files", "namespaced", (&repository, "git status"));
    work(
        criterion,
        "Importing numpy",
        "namespaced",
        ("true", "/usr/bin/python3 -c 'import numpy'"),
    );
}
