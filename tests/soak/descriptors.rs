//! A process with no free descriptor, then with one, two and so on until everything works.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cagekit::{Enforcement, Level, Protection, Result, Snapshot, SnapshotStore, audit};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::census::Census;
use crate::plan::*;
use crate::support::*;

const LIMIT: u64 = 256;

fn take_all_but(spare: usize) -> Vec<File> {
    let mut taken = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
    taken.truncate(taken.len() - spare);
    taken
}

fn levels(enforcement: &Enforcement) -> Vec<(Protection, Level)> {
    enforcement.iter().map(|(protection, status)| (protection, status.level)).collect()
}

async fn use_one(
    folder: &Path,
    usual: &[(Protection, Level)],
    kept: &mut Vec<Snapshot>,
) -> Result<()> {
    let builder = builder().audit(folder.join("log.db")).snapshot_store(folder.join("store"));
    let sandbox = builder.start().await?;
    assert_eq!(levels(sandbox.enforcement()), usual, "the shortage cost a protection");
    assert_eq!(sandbox.run("echo $$ > file; echo ran").await?.stdout, b"ran\n");
    kept.push(sandbox.snapshot().await?);
    assert_eq!(SnapshotStore::new(folder.join("store")).list().await?.len(), kept.len());
    sandbox.forward(8000).await?;
    sandbox.close().await
}

/// With each number of descriptors, a policy resolves to all of its mounts or to an error.
fn assert_a_shortage_changes_no_mount(folder: &Path) {
    for name in ["python/bin/python3", "python/lib/python3.9/os.py", "work/a/.envrc", "work/.env"] {
        std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.join(name), "").unwrap();
        std::fs::set_permissions(folder.join(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let builder = builder().profile("coding-agent").workspace(folder.join("work"));
    let builder = builder.toolchains([folder.join("python/bin/python3")]);
    let whole = builder.check().unwrap().mounts;
    for spare in 0.. {
        let _taken = take_all_but(spare);
        match builder.check() {
            Ok(policy) => return assert!(spare > 0 && policy.mounts == whole),
            Err(error) => assert_eq!(error.code(), "Exhausted", "{error}"),
        }
    }
}

#[test]
fn exhausted() {
    block_on(async {
        let (census, folder) = (Census::begin().await, own_folder());
        let (usual, limit) = (levels(sandbox().await.enforcement()), getrlimit(Resource::Nofile));
        let (mut kept, mut refusals) = (Vec::new(), 0);
        setrlimit(Resource::Nofile, Rlimit { current: Some(LIMIT), ..limit }).unwrap();
        for spare in 0.. {
            census.assert_it_returns().await;
            let _taken = take_all_but(spare);
            match without_a_hang(use_one(folder.path(), &usual, &mut kept)).await {
                Ok(()) => break,
                Err(error) => {
                    // Closing ends the sandbox even if the daemon cannot be reached to remove it.
                    let is_left = has(Container) && error.to_string().contains("may be left");
                    assert!(is_left || error.code() == "Exhausted", "{error:?}");
                    refusals += 1;
                }
            }
        }

        // A config that could not be read may name hooks, which would be left writable.
        let repository = folder.path().join("repository");
        std::fs::create_dir_all(repository.join(".git")).unwrap();
        std::fs::write(repository.join(".git/config"), "[core]\nhooksPath = hooks").unwrap();
        let taken = take_all_but(0);
        assert_eq!(builder().workspace(repository).check().unwrap_err().code(), "Exhausted");
        drop(taken);

        assert_a_shortage_changes_no_mount(folder.path());

        // A sandbox that is open needs none to go on, nor to end.
        let sandbox = sandbox().await;
        let taken = take_all_but(0);
        assert_eq!(without_a_hang(sh(&sandbox, "sleep 2000 & echo ran")).await, "ran");
        let closed = without_a_hang(sandbox.close()).await;
        if let Err(error) = closed {
            // Removing a container may take a new connection to the daemon.
            assert!(has(Container) && error.code() == "SandboxLost", "{error:?}");
            let message = error.to_string();
            assert!(message.contains("may be left on the daemon"), "{message}");
            assert!(message.contains("open files"), "{message}");
        }
        drop((taken, sandbox));
        setrlimit(Resource::Nofile, limit).unwrap();

        census.assert_it_returns().await;
        audit::verify(folder.path().join("log.db")).unwrap();
        for snapshot in &kept {
            snapshot.verify().await.unwrap();
        }
        assert!(refusals > 0);
        println!("refusals until there were enough: {refusals}");
    });
}
