//! File calls. They run inside the boundary as the sandbox's user, so no path or link can lead
//! them anywhere that a command could not go.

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

pub(super) use root::remember_workspace_mode;

use super::errno;
use super::event_loop::{Turn, finish};
use super::stream::{Outbox, Port};
use crate::wire::archive::{MAX_RECORD, Record};
use crate::wire::{self, Failure, FileKind, Lane, Metadata, Outcome, Request};

/// How many folder entries a call handles in one turn.
const ENTRIES_PER_TURN: usize = 256;

pub(super) enum FileCall {
    Read(read::Read),
    Write(write::Write),
    List(list::List),
    Remove(remove::Remove),
    Pack(Box<pack::Pack>),
    Unpack(Box<unpack::Unpack>),
}

impl FileCall {
    /// Begins the call, or gives the outcome of one that needs no turn.
    pub(super) fn open(request: Request) -> Result<Self, Result<Outcome, Failure>> {
        let opened = match request {
            Request::Read { path, offset, length, refuse_over } => {
                read::Read::open(as_path(&path), offset, length, refuse_over).map(Self::Read)
            }
            Request::Write { path, append, mode } => {
                write::Write::open(as_path(&path), append, mode).map(Self::Write)
            }
            Request::List { path, recursive, limit } => {
                list::List::open(path, recursive, limit).map(Self::List)
            }
            Request::Remove { path, recursive } => {
                remove::Remove::open(&path, recursive).map(Self::Remove)
            }
            Request::Pack(request) => {
                pack::Pack::open(request).map(|pack| Self::Pack(Box::new(pack))).map_err(Into::into)
            }
            Request::Unpack { path } => {
                unpack::Unpack::open(&path).map(|unpack| Self::Unpack(Box::new(unpack)))
            }
            Request::Stat { path, follow_links } => return Err(stat(as_path(&path), follow_links)),
            Request::Spawn(_) | Request::Socket(_) => Err(Errno::INVAL.into()),
        };
        opened.map_err(Err)
    }

    pub(super) fn take_turn(&mut self, port: &mut Port, out: &mut Outbox) -> Turn {
        let turn = match self {
            Self::Read(read) => read.take_turn(port, out),
            Self::Write(write) => write.take_turn(port, out),
            Self::List(list) => Ok(list.take_turn(port, out)),
            Self::Remove(remove) => remove.take_turn(port, out),
            Self::Pack(pack) => pack.take_turn(port, out),
            Self::Unpack(unpack) => unpack.take_turn(port, out),
        };
        match turn {
            Ok(Turn::Finished) => finish(out, port.stream, Ok(Outcome::Done)),
            Ok(unfinished) => return unfinished,
            Err(failure) => finish(out, port.stream, Err(failure)),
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

/// Joins a relative path, which is empty at the top, and a name.
fn below(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, b"/", name].concat() }
}

/// A relative path's folder, which is empty at the top, and its name.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (&[], path),
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Takes an archive's next record from the input lane, if all of it has come.
fn next_record(port: &mut Port, out: &mut Outbox) -> Result<Option<Record>, Errno> {
    let incomplete = if port.has_input_ended() { Err(Errno::IO) } else { Ok(None) };
    let Some(&[a, b, c, d]) = port.first_input(4) else { return incomplete };
    let length = u32::from_le_bytes([a, b, c, d]) as usize;
    if length > MAX_RECORD {
        return Err(Errno::INVAL);
    }
    let Some(bytes) = port.first_input(4 + length) else { return incomplete };
    let record = wire::decode(&bytes[4..]).map_err(|_| Errno::INVAL)?;
    port.consume_input(out, 4 + length);
    Ok(Some(record))
}

/// Tells the host that a call with nothing else to send has done a whole turn's work.
fn report_progress(port: &mut Port, out: &mut Outbox) {
    if port.credit(Lane::Output) > 0 {
        port.send(out, Lane::Output, &[0]);
    }
}

fn stat(path: &Path, follow_links: bool) -> Result<Outcome, Failure> {
    let found =
        if follow_links { std::fs::metadata(path) } else { std::fs::symlink_metadata(path) };
    Ok(Outcome::Metadata(describe(&found?)))
}

fn describe(found: &std::fs::Metadata) -> Metadata {
    let kind = match found.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Folder,
        kind if kind.is_symlink() => FileKind::Link,
        _ => FileKind::Other,
    };
    let modified = (found.mtime(), found.mtime_nsec() as u32);
    Metadata { kind, size: found.len(), mode: found.mode() & 0o7777, modified }
}

/// Opens a regular file, and nothing else: a FIFO would block, a device may never end, and a link
/// to `/proc/self/fd` would lead into the guest's own stream.
fn open_regular(path: &Path, flags: OFlags) -> Result<(File, std::fs::Metadata), Failure> {
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = match rustix::fs::open(path, flags, Mode::from_raw_mode(0o666)) {
        Err(Errno::NXIO) => return Err(Failure::NotRegular),
        opened => File::from(opened?),
    };
    match file.metadata()? {
        found if found.is_file() => Ok((file, found)),
        found if found.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(Failure::NotRegular),
    }
}
