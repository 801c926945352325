//! Counts all that a sandbox could leave behind.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::plan::amount;
use crate::support::*;

#[derive(Debug, PartialEq)]
pub(crate) struct Census {
    descriptors: usize,
    threads: usize,
    /// Zombies too.
    processes: usize,
    mounts: usize,
    cgroups: Vec<PathBuf>,
    containers: Vec<String>,
    temporary_files: Vec<PathBuf>,
}

fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn cgroups_below(folder: &Path) -> Vec<PathBuf> {
    let folders = entries(folder).into_iter().filter(|path| path.is_dir() && !path.is_symlink());
    let is_ours = |path: &Path| path.file_name().unwrap().to_string_lossy().starts_with("cagekit-");
    folders
        .flat_map(|path| if is_ours(&path) { vec![path] } else { cgroups_below(&path) })
        .collect()
}

impl Census {
    fn now() -> Self {
        let listing = ["ps", "--all", "--quiet", "--filter", "label=cagekit.name"];
        let containers = if has(Container) { docker(&listing) } else { String::new() };
        Self {
            descriptors: entries("/proc/self/fd").len(),
            threads: entries("/proc/self/task").len(),
            processes: descendants(std::process::id()).len(),
            mounts: read("/proc/self/mountinfo").lines().count(),
            cgroups: cgroups_below("/sys/fs/cgroup".as_ref()),
            containers: containers.lines().map(str::to_owned).collect(),
            temporary_files: entries(std::env::temp_dir()),
        }
    }

    /// One sandbox comes first, to make what a process keeps for good and sweep what others left.
    pub(crate) async fn begin() -> Self {
        sandbox().await.close().await.unwrap();
        loop {
            let first = Self::now();
            tokio::time::sleep(Duration::from_millis(400)).await;
            if first == Self::now() {
                return first;
            }
        }
    }

    pub(crate) async fn assert_it_returns(&self) {
        let began = Instant::now();
        while !Self::now().is_within(self) {
            assert!(
                began.elapsed() < LONG / amount([6, 1], [2, 1]) as u32,
                "from {self:?}\nto {:?}",
                Self::now()
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn is_within(&self, before: &Self) -> bool {
        let counts = |it: &Self| [it.descriptors, it.threads, it.processes, it.mounts];
        counts(self).into_iter().zip(counts(before)).all(|(now, then)| now <= then)
            && self.cgroups.iter().all(|it| before.cgroups.contains(it))
            && self.containers.iter().all(|it| before.containers.contains(it))
            && self.temporary_files.iter().all(|it| before.temporary_files.contains(it))
    }
}

/// The bytes that this process has allocated and not freed, in KiB. Resident size would also count
/// what the allocator keeps for later.
#[allow(unsafe_code)]
pub(crate) fn heap_kib() -> usize {
    // SAFETY: the call takes no arguments, and locks each arena that it reads.
    let heap = unsafe { libc::mallinfo2() };
    (heap.uordblks + heap.hblkhd) / 1024
}
