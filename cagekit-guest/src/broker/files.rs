//! Changes to a file's mode, owner, times and size, which Landlock lets through for any path.
//!
//! The path is resolved once, to a handle. The handle is checked, and the change is made through
//! it, so a link that is swapped meanwhile leads nowhere new. The filter has refused set-id bits.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid};
use rustix::io::{Errno, Result};

use super::caller::{Caller, path_to};
use crate::sys::broker::{Answer, Notice};

const FCHMODAT2: i64 = 452;

/// The folders and files that the sandbox may change.
pub(crate) struct Writable(pub(crate) Vec<OwnedFd>);

impl Writable {
    /// The kernel says where each handle is now. Landlock keeps the broker from other processes'
    /// `/proc/*/root`, so both paths are in this mount namespace, and it keeps the sandbox from
    /// moving or linking a file into a grant.
    pub(super) fn check(&self, file: &OwnedFd) -> Result<()> {
        let place = |file| -> Result<PathBuf> {
            Ok(OsString::from_vec(fs::readlink(path_to(file), Vec::new())?.into_bytes()).into())
        };
        let path = place(file)?;
        let is_inside = self.0.iter().any(|top| place(top).is_ok_and(|top| path.starts_with(top)));
        if is_inside { Ok(()) } else { Err(Errno::ACCESS) }
    }
}

enum Change {
    Mode(u64),
    Owner(u64, u64),
    /// The address of two times, or 0 for now.
    Times(u64),
    Size(u64),
}

pub(super) fn change(caller: &Caller, notice: &Notice, writable: &Writable) -> Result<Answer> {
    let (file, change) = decode(caller, notice)?;
    writable.check(&file)?;
    match change {
        Change::Mode(mode) => fs::chmod(path_to(&file), Mode::from_raw_mode(mode as u32 & 0o1777)),
        Change::Owner(user, group) => {
            let given = |id: u64| Some(id as u32).filter(|&id| id != u32::MAX);
            let (user, group) = (given(user).map(Uid::from_raw), given(group).map(Gid::from_raw));
            fs::chownat(&file, "", user, group, AtFlags::EMPTY_PATH)
        }
        Change::Times(at) => {
            fs::utimensat(CWD, path_to(&file), &times(caller, at)?, AtFlags::empty())
        }
        Change::Size(_) if !FileType::from_raw_mode(fs::fstat(&file)?.st_mode).is_file() => {
            Err(Errno::INVAL)
        }
        Change::Size(size) => {
            let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            fs::ftruncate(fs::open(path_to(&file), flags, Mode::empty())?, size)
        }
    }?;
    Ok(Answer::Done)
}

fn decode(caller: &Caller, notice: &Notice) -> Result<(OwnedFd, Change)> {
    const HERE: u64 = libc::AT_FDCWD as u64;
    let by_path = |start: u64, path: u64, flags: u64| {
        let (path, flags) = (caller.path(path)?, AtFlags::from_bits_retain(flags as u32));
        if !(AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW).contains(flags) {
            return Err(Errno::INVAL);
        }
        match path.is_empty() && flags.contains(AtFlags::EMPTY_PATH) {
            true => caller.descriptor(start as i32),
            false => caller.locate(start as i32, &path, !flags.contains(AtFlags::SYMLINK_NOFOLLOW)),
        }
    };
    let by_descriptor = |fd: u64| caller.descriptor((fd as i32).max(-1));
    let [a, b, c, d, e, _] = notice.arguments;
    Ok(match notice.number {
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (by_path(HERE, a, 0)?, Change::Mode(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (by_path(HERE, a, 0)?, Change::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => {
            (by_path(HERE, a, libc::AT_SYMLINK_NOFOLLOW as u64)?, Change::Owner(b, c))
        }
        libc::SYS_fchmod => (by_descriptor(a)?, Change::Mode(b)),
        libc::SYS_fchmodat => (by_path(a, b, 0)?, Change::Mode(c)),
        FCHMODAT2 => (by_path(a, b, d)?, Change::Mode(c)),
        libc::SYS_fchown => (by_descriptor(a)?, Change::Owner(b, c)),
        libc::SYS_fchownat => (by_path(a, b, e)?, Change::Owner(c, d)),
        libc::SYS_utimensat if b == 0 => (by_descriptor(a)?, Change::Times(c)),
        libc::SYS_utimensat => (by_path(a, b, d)?, Change::Times(c)),
        libc::SYS_truncate => (by_path(HERE, a, 0)?, Change::Size(b)),
        _ => return Err(Errno::NOSYS),
    })
}

fn times(caller: &Caller, address: u64) -> Result<Timestamps> {
    let mut numbers = [0, fs::UTIME_NOW, 0, fs::UTIME_NOW];
    if address != 0 {
        let bytes = caller.bytes(address, size_of_val(&numbers))?;
        let given = bytes.as_chunks().0.iter().map(|&number| i64::from_ne_bytes(number));
        numbers.iter_mut().zip(given).for_each(|(number, given)| *number = given);
    }
    let time = |at: usize| Timespec { tv_sec: numbers[at], tv_nsec: numbers[at + 1] };
    Ok(Timestamps { last_access: time(0), last_modification: time(2) })
}
