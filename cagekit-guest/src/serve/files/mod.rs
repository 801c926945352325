//! File calls. They run inside the boundary as the sandbox's user, so no path or symlink can lead
//! them anywhere that a command could not go.
//!
//! Each call has a module: [`read`], [`write`](mod@write), [`list`], [`remove`], and [`pack`] and
//! [`unpack`] for archives. The calls that need no turn, such as `stat`, are answered here. The other
//! modules are helpers: [`root`] opens the folder that a listing or an archive starts at,
//! [`temp_file`] holds a write's content until it is complete, and [`cleanup`] deletes what an
//! unpacked archive has replaced.

mod cleanup;
mod list;
mod pack;
mod read;
mod remove;
mod root;
mod temp_file;
mod unpack;
mod write;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

pub(super) use root::{reenter_workspace, remember_workspace};

use super::call::{Opened, Turn, finish_call};
use super::errno;
use super::limits::WriteBudget;
use super::stream::{Outbox, Stream};
use crate::wire::archive::{MAX_RECORD_BYTES, Record};
use crate::wire::{self, Failure, FileKind, Lane, Metadata, Outcome, Request};

/// How many folder entries a call handles in one turn.
const ENTRIES_PER_TURN: usize = 256;

/// The size of the length that precedes each record of an archive.
const RECORD_LENGTH_BYTES: usize = 4;

pub(super) enum FileCall {
    Read(read::Read),
    Write(write::Write),
    List(list::List),
    Remove(remove::Remove),
    Pack(Box<pack::Pack>),
    Unpack(Box<unpack::Unpack>),
}

impl FileCall {
    pub(super) fn open(request: Request, budget: WriteBudget<'_>) -> Result<Opened<Self>, Failure> {
        reenter_workspace();
        let call = match request {
            Request::Read { path, offset, length, max_bytes } => {
                Self::Read(read::Read::open(as_path(&path), offset, length, max_bytes)?)
            }
            Request::Write { path, append, mode } => {
                Self::Write(write::Write::open(as_path(&path), append, mode, budget)?)
            }
            Request::List { path, recursive, limit } => {
                Self::List(list::List::open(path, recursive, limit)?)
            }
            Request::Remove { path, recursive } => {
                Self::Remove(remove::Remove::open(&path, recursive)?)
            }
            Request::Pack(request) => Self::Pack(Box::new(pack::Pack::open(request)?)),
            Request::Unpack { path } => {
                Self::Unpack(Box::new(unpack::Unpack::open(&path, &budget)?))
            }
            Request::Stat { path, follow_links } => {
                return Ok(Opened::Finished(stat(as_path(&path), follow_links)?));
            }
            Request::Rename { path, new_path } => {
                rename(as_path(&path), as_path(&new_path), budget)?;
                return Ok(Opened::Finished(Outcome::Done));
            }
            Request::MakeFolder { path } => {
                make_folders(as_path(&path), budget)?;
                return Ok(Opened::Finished(Outcome::Done));
            }
            Request::Spawn(_)
            | Request::Socket(_)
            | Request::Pause
            | Request::Resume
            | Request::Usage => return Err(Errno::INVAL.into()),
        };
        Ok(Opened::InProgress(call))
    }

    pub(super) fn take_turn(
        &mut self,
        stream: &mut Stream,
        outbox: &mut Outbox,
        budget: WriteBudget<'_>,
    ) -> Turn {
        let turn = match self {
            Self::Read(read) => read.take_turn(stream, outbox),
            Self::Write(write) => write.take_turn(stream, outbox, budget),
            Self::List(list) => Ok(list.take_turn(stream, outbox)),
            Self::Remove(remove) => remove.take_turn(stream, outbox),
            Self::Pack(pack) => pack.take_turn(stream, outbox),
            Self::Unpack(unpack) => unpack.take_turn(stream, outbox, budget),
        };
        match turn {
            Ok(Turn::Finished) => finish_call(outbox, stream.id, Ok(Outcome::Done)),
            Ok(unfinished) => return unfinished,
            Err(failure) => finish_call(outbox, stream.id, Err(failure)),
        }
        Turn::Finished
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::File(errno(&error))
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::File(errno.raw_os_error())
    }
}

/// Joins a relative path and a name. An empty `folder` is the root.
fn join_path(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, b"/", name].concat() }
}

/// Splits a relative path into its folder, which is empty for the root, and its last name.
fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (&[], path),
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Takes an archive's next record from the input lane. Returns `None` if it has not fully arrived
/// yet, and fails if the input has ended before it.
fn next_record(stream: &mut Stream, outbox: &mut Outbox) -> Result<Option<Record>, Errno> {
    let incomplete = if stream.has_input_ended() { Err(Errno::IO) } else { Ok(None) };

    let Some(&[a, b, c, d]) = stream.peek_input(RECORD_LENGTH_BYTES) else { return incomplete };
    let length = u32::from_le_bytes([a, b, c, d]) as usize;
    if length > MAX_RECORD_BYTES {
        return Err(Errno::INVAL);
    }

    let Some(bytes) = stream.peek_input(RECORD_LENGTH_BYTES + length) else { return incomplete };
    let record = wire::decode(&bytes[RECORD_LENGTH_BYTES..]).map_err(|_| Errno::INVAL)?;
    stream.consume_input(outbox, RECORD_LENGTH_BYTES + length);
    Ok(Some(record))
}

/// Sends one byte to show the host that a call with no other output has done a whole turn's work.
fn report_progress(stream: &mut Stream, outbox: &mut Outbox) {
    if stream.credit(Lane::Output) > 0 {
        stream.send(outbox, Lane::Output, &[0]);
    }
}

fn stat(path: &Path, follow_links: bool) -> Result<Outcome, Failure> {
    let metadata =
        if follow_links { std::fs::metadata(path) } else { std::fs::symlink_metadata(path) };
    Ok(Outcome::Metadata(to_wire_metadata(&metadata?)))
}

fn rename(path: &Path, new_path: &Path, budget: WriteBudget<'_>) -> Result<(), Failure> {
    // A missing source must not leave new folders behind.
    path.symlink_metadata()?;
    if let Some(parent) = new_path.parent().filter(|parent| !parent.exists()) {
        make_folders(parent, budget)?;
    }
    Ok(std::fs::rename(path, new_path)?)
}

fn make_folders(path: &Path, mut budget: WriteBudget<'_>) -> Result<(), Failure> {
    if budget.applies_to(path) {
        let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
        for _ in path.ancestors().take_while(is_missing) {
            budget.admit_entry(0)?;
        }
    }
    Ok(std::fs::create_dir_all(path)?)
}

fn to_wire_metadata(metadata: &std::fs::Metadata) -> Metadata {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Folder,
        kind if kind.is_symlink() => FileKind::Link,
        _ => FileKind::Other,
    };
    let modified = (metadata.mtime(), metadata.mtime_nsec() as u32);
    let owner = (metadata.uid(), metadata.gid());
    Metadata { kind, size: metadata.len(), mode: metadata.mode() & 0o7777, modified, owner }
}

/// Opens a regular file, and refuses anything else. A FIFO would block, a device may never end, and
/// a symlink to `/proc/self/fd` would lead to the guest's own stream.
fn open_regular(path: &Path, flags: OFlags) -> Result<(File, std::fs::Metadata), Failure> {
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = match rustix::fs::open(path, flags, Mode::from_raw_mode(0o666)) {
        // The kernel gives `ENXIO` for a socket, and for writing to a FIFO that has no reader.
        Err(Errno::NXIO) => return Err(Failure::NotRegularFile),
        opened => File::from(opened?),
    };

    let metadata = file.metadata()?;
    if metadata.is_file() && metadata.len() == 0 && shows_process_memory(&file) {
        Err(Failure::NotRegularFile)
    } else if metadata.is_file() {
        Ok((file, metadata))
    } else if metadata.is_dir() {
        Err(Errno::ISDIR.into())
    } else {
        Err(Failure::NotRegularFile)
    }
}

/// Whether the file is one of those in `/proc` that show a process's memory or registers. The guest
/// may be able to open its own, which hold the key to the seccomp filter.
fn shows_process_memory(file: &File) -> bool {
    let link = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    std::fs::read_link(link).is_ok_and(|path| {
        path.starts_with("/proc")
            && ["mem", "stack", "syscall"].iter().any(|name| path.ends_with(name))
    })
}
