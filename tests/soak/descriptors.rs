//! Runs with no free file descriptor, then with one, two and so on, until everything works.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cagekit::{Enforcement, Level, Protection, Result, Snapshot, SnapshotStore, audit};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::plan::*;
use crate::resources::ResourceCounts;
use crate::support::*;

const MAX_OPEN_FILES: u64 = 256;

/// Opens files until only `spare` file descriptors are free.
fn use_up_descriptors(spare: usize) -> Vec<File> {
    let mut taken: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    taken.truncate(taken.len() - spare);
    taken
}

fn levels(enforcement: &Enforcement) -> Vec<(Protection, Level)> {
    enforcement.iter().map(|(protection, status)| (protection, status.level)).collect()
}

async fn use_a_sandbox(
    folder: &Path,
    expected_levels: &[(Protection, Level)],
    snapshots: &mut Vec<Snapshot>,
) -> Result<()> {
    let builder = builder().audit(folder.join("log.db")).snapshot_store(folder.join("store"));
    let sandbox = builder.start().await?;
    assert_eq!(levels(sandbox.enforcement()), expected_levels, "the shortage cost a protection");
    assert_eq!(sandbox.run("echo $$ > file; echo ran").await?.stdout, b"ran\n");
    snapshots.push(sandbox.snapshot().await?);
    assert_eq!(SnapshotStore::new(folder.join("store")).list().await?.len(), snapshots.len());
    sandbox.forward(8000).await?;
    sandbox.close().await
}

/// However few descriptors are free, a policy must resolve to all of its mounts, or fail.
fn assert_a_shortage_changes_no_mount(folder: &Path) {
    for name in ["python/bin/python3", "python/lib/python3.9/os.py", "work/a/.envrc", "work/.env"] {
        std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.join(name), "").unwrap();
        std::fs::set_permissions(folder.join(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let builder = builder().profile("coding-agent").workspace(folder.join("work"));
    let builder = builder.toolchains([folder.join("python/bin/python3")]);
    let expected_mounts = builder.check().unwrap().mounts;
    for spare in 0.. {
        let _taken = use_up_descriptors(spare);
        match builder.check() {
            Ok(policy) => {
                assert!(spare > 0 && policy.mounts == expected_mounts);
                return;
            }
            Err(error) => assert_eq!(error.code(), "Exhausted", "{error}"),
        }
    }
}

#[test]
fn exhausted() {
    block_on(async {
        let baseline = ResourceCounts::baseline().await;
        let folder = untracked_folder();
        let expected_levels = levels(sandbox().await.enforcement());
        let limit = getrlimit(Resource::Nofile);
        let mut snapshots = Vec::new();
        let mut refusals = 0;
        setrlimit(Resource::Nofile, Rlimit { current: Some(MAX_OPEN_FILES), ..limit }).unwrap();
        for spare in 0.. {
            baseline.assert_nothing_leaked().await;
            let _taken = use_up_descriptors(spare);
            match with_hang_timeout(use_a_sandbox(folder.path(), &expected_levels, &mut snapshots))
                .await
            {
                Ok(()) => break,
                Err(error) => {
                    // Closing ends the sandbox even if the daemon cannot be reached to remove it.
                    let is_container_left =
                        has(Container) && error.to_string().contains("may be left");
                    assert!(is_container_left || error.code() == "Exhausted", "{error:?}");
                    refusals += 1;
                }
            }
        }

        // A git config that cannot be read must be an error: it may name a hooks folder, which
        // would be left writable.
        let repository = folder.path().join("repository");
        std::fs::create_dir_all(repository.join(".git")).unwrap();
        std::fs::write(repository.join(".git/config"), "[core]\nhooksPath = hooks").unwrap();
        let taken = use_up_descriptors(0);
        assert_eq!(builder().workspace(repository).check().unwrap_err().code(), "Exhausted");
        drop(taken);

        assert_a_shortage_changes_no_mount(folder.path());

        // A running sandbox needs no new descriptor to run a command, or to end.
        let sandbox = sandbox().await;
        let taken = use_up_descriptors(0);
        assert_eq!(with_hang_timeout(sh(&sandbox, "sleep 2000 & echo ran")).await, "ran");
        let closed = with_hang_timeout(sandbox.close()).await;
        if let Err(error) = closed {
            // Removing a container may take a new connection to the daemon.
            assert!(has(Container) && error.code() == "SandboxLost", "{error:?}");
            let message = error.to_string();
            assert!(message.contains("may be left on the daemon"), "{message}");
            assert!(message.contains("open files"), "{message}");
        }
        drop((taken, sandbox));
        setrlimit(Resource::Nofile, limit).unwrap();

        baseline.assert_nothing_leaked().await;
        audit::verify(folder.path().join("log.db")).unwrap();
        for snapshot in &snapshots {
            snapshot.verify().await.unwrap();
        }
        assert!(refusals > 0);
        println!("refusals until there were enough: {refusals}");
    });
}
