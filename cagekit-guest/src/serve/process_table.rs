//! Reads the process table.

use std::fs::File;
use std::io::{self, Read};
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
    pub(super) parent: Option<Pid>,
    /// The folder in `/proc` of a thread that is alive.
    pub(super) folder: PathBuf,
    pub(super) threads: u64,
    /// Its pages in memory, without those of files on disk where the kernel tells them apart.
    pub(super) resident_bytes: u64,
    pub(super) page_table_bytes: u64,
}

impl Usage {
    pub(super) fn bytes(&self) -> u64 {
        self.resident_bytes + self.page_table_bytes
    }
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
    // Room for the whole file spares the calls that would find its size.
    let mut status = Vec::with_capacity(4096);
    File::open(folder.join("status")).ok()?.take(u64::MAX).read_to_end(&mut status).ok()?;
    let status = String::from_utf8_lossy(&status);
    // The process chooses its name, which comes first and on gVisor may look like further lines.
    let (_, status) = status.rsplit_once("\nState:")?;
    let bytes = |key| field(status, key).map(|kibibytes| kibibytes.saturating_mul(1024));
    let resident_bytes = match bytes("RssAnon:") {
        Some(anonymous) => anonymous + bytes("RssShmem:").unwrap_or(0),
        None => bytes("VmRSS:").unwrap_or(0),
    };
    Some(Usage {
        pid,
        parent: field(status, "PPid:").and_then(|parent| Pid::from_raw(parent.try_into().ok()?)),
        folder: folder.to_owned(),
        threads: field(status, "Threads:")?.max(1),
        resident_bytes,
        page_table_bytes: bytes("VmPTE:").unwrap_or(0),
    })
}

/// The number after `key` at the start of a line.
pub(super) fn field(text: &str, key: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
    rest.split_ascii_whitespace().next()?.parse().ok()
}
