//! Reads the process table.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, RawDir, SeekFrom};
use rustix::process::Pid;

use crate::marks::Marks;

/// `/proc`, kept open so that a kill needs no free descriptor.
pub(super) struct Table {
    folder: OwnedFd,
    /// Where it shows the host's processes too.
    pub(super) marks: Option<Marks>,
}

/// What one process takes.
pub(super) struct Usage {
    pub(super) pid: Pid,
    /// The folder in `/proc` of a thread that is alive.
    pub(super) folder: PathBuf,
    pub(super) threads: u64,
    pub(super) resident_bytes: u64,
}

impl Table {
    pub(super) fn open(marks: Option<Marks>) -> io::Result<Self> {
        let folder = rustix::fs::open("/proc", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { folder, marks })
    }

    /// Every process of the sandbox but the guest.
    pub(super) fn pids(&self) -> Vec<Pid> {
        // A guest that cannot see can neither kill nor count. Its exit ends the sandbox.
        self.read().unwrap_or_else(|_| std::process::exit(1))
    }

    fn read(&self) -> io::Result<Vec<Pid>> {
        rustix::fs::seek(&self.folder, SeekFrom::Start(0))?;
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut entries = RawDir::new(&self.folder, &mut buffer);
        let is_inside = |&pid: &Pid| self.marks.map_or(pid != Pid::INIT, |marks| marks.are_on(pid));
        let mut pids = Vec::new();
        while let Some(entry) = entries.next() {
            let number = entry?.file_name().to_str().ok().and_then(|name| name.parse().ok());
            pids.extend(number.and_then(Pid::from_raw).filter(is_inside));
        }
        Ok(pids)
    }

    /// What each process takes.
    pub(super) fn census(&self) -> Vec<Usage> {
        let of_process = |pid| {
            let first = usage(pid, Path::new(&format!("/proc/{pid}")))?;
            if first.resident_bytes > 0 || first.threads == 1 {
                return Some(first);
            }
            // Once its first thread has exited, a process's memory shows only under the others.
            let threads =
                std::fs::read_dir(first.folder.join("task")).into_iter().flatten().flatten();
            let mut others = threads.filter_map(|thread| usage(pid, &thread.path()));
            others.find(|other| other.resident_bytes > 0).or(Some(first))
        };
        self.pids().into_iter().filter_map(of_process).collect()
    }
}

fn usage(pid: Pid, folder: &Path) -> Option<Usage> {
    let stat = std::fs::read(folder.join("stat")).ok()?;
    // The process chooses its name, which may hold anything, and ends at the last bracket.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let mut fields = after_name.split_ascii_whitespace();
    let threads: u64 = fields.nth(17)?.parse().ok()?;
    let pages: u64 = fields.nth(3)?.parse().ok()?;
    let resident_bytes = pages.saturating_mul(rustix::param::page_size() as u64);
    Some(Usage { pid, folder: folder.to_owned(), threads: threads.max(1), resident_bytes })
}
