//! The gVisor backend, compared with `runsc exec`.

#![allow(clippy::unwrap_used, missing_docs)]

mod support;

use std::io::Read;
use std::process::{Child, Command, Stdio};

use criterion::{Criterion, criterion_group, criterion_main};
use support::{SCRIPT, compare, run, spawn};

/// A container with the host's system folders, as `runsc` alone would run it.
struct Container {
    bundle: tempfile::TempDir,
    runsc: Child,
}

fn runsc(bundle: &tempfile::TempDir) -> Command {
    let mut runsc = Command::new(std::env::var("CAGEKIT_TEST_RUNSC").unwrap_or("runsc".into()));
    runsc.args(["--rootless", "--network=none", "--ignore-cgroups", "--root"]).arg(bundle.path());
    runsc
}

impl Container {
    fn start() -> Self {
        let bundle = tempfile::tempdir().unwrap();
        std::fs::create_dir(bundle.path().join("root")).unwrap();
        std::fs::write(bundle.path().join("root/file"), [b'x'; 1024]).unwrap();
        let folders = ["/usr", "/bin", "/lib", "/lib64"].into_iter();
        let mounts = folders.filter(|path| std::fs::exists(path).unwrap()).map(|path| {
            cagekit::json!({ "type": "bind", "source": path, "destination": path, "options": ["ro"] })
        });

        let spec = cagekit::json!({
            "root": { "path": "root" },
            "mounts": mounts.collect::<Vec<_>>(),
            "process": { "args": ["/bin/sh", "-c", "echo; read _"], "cwd": "/" },
        });
        std::fs::write(bundle.path().join("config.json"), spec.to_string()).unwrap();

        let mut run = runsc(&bundle);
        run.args(["run", "peer"]).current_dir(&bundle).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut runsc = run.spawn().unwrap();
        // The shell prints a newline once the container is running.
        runsc.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Self { bundle, runsc }
    }

    fn exec(&self, argv: &[&str]) -> Command {
        let mut exec = runsc(&self.bundle);
        exec.args(["exec", "peer"]).args(argv);
        exec
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // `wait` closes the container's standard input, which ends the shell's `read` and so the
        // container.
        self.runsc.wait().unwrap();
    }
}

fn calls(criterion: &mut Criterion) {
    let runtime = support::runtime();
    let container = Container::start();
    let mut builder = cagekit::builder().backend("gvisor").file("file", vec![b'x'; 1024]);
    if let Ok(program) = std::env::var("CAGEKIT_TEST_RUNSC") {
        builder = builder.runsc(program);
    }
    let sandbox = runtime.block_on(builder.start()).unwrap();

    let ours = || runtime.block_on(run(&sandbox));
    let mut peer = container.exec(&SCRIPT);
    compare(criterion, "gVisor: a call", ours, ("runsc exec", || spawn(&mut peer)));

    let ours = || assert_eq!(runtime.block_on(sandbox.files().read("file")).unwrap().len(), 1024);
    let mut peer = container.exec(&["/bin/cat", "/file"]);
    compare(criterion, "gVisor: reading 1 KiB", ours, ("runsc exec cat", || spawn(&mut peer)));
}

criterion_group!(benches, calls);
criterion_main!(benches);
