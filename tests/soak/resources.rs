//! Counts every resource that a sandbox could leak.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::plan::count_for_run;
use crate::support::*;

#[derive(Debug, PartialEq)]
pub(crate) struct ResourceCounts {
    descriptors: usize,
    threads: usize,
    /// Descendant processes, including zombies.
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

impl ResourceCounts {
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

    /// Takes the counts to compare with later, once they are stable. One sandbox is started and
    /// closed first, which creates what a process keeps permanently, and cleans up what other
    /// processes left.
    pub(crate) async fn baseline() -> Self {
        sandbox().await.close().await.unwrap();
        loop {
            let first = Self::now();
            tokio::time::sleep(Duration::from_millis(400)).await;
            if first == Self::now() {
                return first;
            }
        }
    }

    /// Waits for the counts to return to this baseline, and fails if they do not.
    pub(crate) async fn assert_nothing_leaked(&self) {
        let began = Instant::now();
        while !Self::now().is_within(self) {
            assert!(
                began.elapsed() < HANG_TIMEOUT / count_for_run([6, 1], [2, 1]) as u32,
                "from {self:?}\nto {:?}",
                Self::now()
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Whether no count exceeds `before`, and no cgroup, container or temporary file is new.
    fn is_within(&self, before: &Self) -> bool {
        let counts =
            |sample: &Self| [sample.descriptors, sample.threads, sample.processes, sample.mounts];
        counts(self).into_iter().zip(counts(before)).all(|(now, earlier)| now <= earlier)
            && self.cgroups.iter().all(|cgroup| before.cgroups.contains(cgroup))
            && self.containers.iter().all(|id| before.containers.contains(id))
            && self.temporary_files.iter().all(|file| before.temporary_files.contains(file))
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
