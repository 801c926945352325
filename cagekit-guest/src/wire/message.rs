//! The messages. After set-up the guest sends no free text but file names.

#![allow(missing_docs, reason = "plain fields are named for what they hold")]

use std::net::SocketAddrV4;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Lane, Malformed};

/// A message from the host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToGuest {
    /// The first message. The guest answers [`ToHost::Ready`] or [`ToHost::SetupFailed`].
    Setup(Setup),
    /// Opens a stream.
    Open(Request),
    /// No more bytes follow on the input lane.
    InputEnd,
    /// The host has consumed this many bytes of a lane.
    Credit(Lane, u32),
    /// Nobody reads this lane any more: drop what it would carry.
    Discard(Lane),
    /// Sends a signal to the command's process group.
    Signal(i32),
    /// Gives the command's terminal these columns and rows.
    Resize(u16, u16),
    /// Abandons a file or socket call, or kills a command and everything that it started.
    Cancel,
    /// Sends SIGINT to the command's process group after this long, unless the command has printed
    /// `unless_printed` on standard error by then. It replaces an earlier alarm.
    Alarm { after: Duration, unless_printed: Vec<u8> },
}

/// A message from the guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToHost {
    /// The guest has confined itself and takes requests.
    Ready,
    SetupFailed(String),
    /// The command is running. Sent only if [`Spawn::announce`] is set.
    Started {
        pid: u32,
    },
    /// A socket call's lanes are open. The address is the one that the socket was reached at.
    Connected(SocketAddrV4),
    /// The guest has consumed this many bytes of the input lane.
    Credit(u32),
    /// Nobody reads the input lane any more.
    InputClosed,
    /// No more bytes follow on this lane. A command sends it only if [`Spawn::announce`] is set.
    LaneEnd(Lane),
    /// The call's result, sent once. A command's output may still follow it.
    Outcome(Result<Outcome, Failure>),
    /// The stream's last frame.
    End,
    /// The guest has interrupted the command, as [`ToGuest::Alarm`] asked.
    AlarmRang,
}

/// What the guest applies to itself and to every command.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    pub workdir: String,
    pub env: Vec<(String, String)>,
    /// Applies to the guest and to all that it starts.
    pub filter: Filter,
    /// Applies to commands alone, on top of `filter`.
    pub command_filter: Option<Filter>,
    /// The fifth argument with which `filter` lets `prlimit64` change `RLIMIT_RSS`.
    pub mark_key: u64,
    pub limits: Limits,
}

/// A seccomp program. Each instruction is `(code, jump if true, jump if false, operand)`.
pub type Filter = Vec<(u16, u8, u8, u32)>;

/// The limits that the guest applies or reports on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The sandbox's limit on processes and threads.
    pub processes: u32,
    /// Whether to apply `processes` with `RLIMIT_NPROC`, for want of a cgroup.
    pub limit_processes: bool,
    /// The memory in bytes past which to kill the largest process, for want of a cgroup.
    pub watch_memory: Option<u64>,
    /// Whether the kernel is the sandbox's own, so that `/proc/meminfo` counts nothing else.
    pub own_kernel: bool,
    /// Whether the IPC and network namespaces are the sandbox's own, so that all in them counts.
    pub own_namespaces: bool,
    /// One folder on each private file system.
    pub private_folders: Vec<String>,
    /// A folder, and the size in bytes past which to kill what runs, for want of a tmpfs.
    pub watch_disk: Option<(String, u64)>,
}

/// A call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Spawn(Spawn),
    Socket(Socket),
    /// Sends up to `length` bytes from `offset`. Fails at once if that is more than `refuse_over`.
    Read {
        path: Vec<u8>,
        offset: u64,
        length: u64,
        refuse_over: u64,
    },
    /// Writes the input lane to a file, making its parent folders.
    Write {
        path: Vec<u8>,
        append: bool,
        mode: Option<u32>,
    },
    /// Sends up to `limit` entries, shallowest first, for [`decode_entries`]. The error lane has
    /// the first folders of which some entries are missing, each ended by NUL.
    List {
        path: Vec<u8>,
        recursive: bool,
        limit: u64,
    },
    Stat {
        path: Vec<u8>,
        follow_links: bool,
    },
    /// Sends a folder as an [archive](super::archive). After a failure, the error lane has the path.
    Pack(super::archive::Pack),
    /// Applies the archive on the input lane to a folder, and likewise. While it works it sends a
    /// byte on the output lane now and then.
    Unpack {
        path: Vec<u8>,
    },
    /// Removes a path. Its lanes are those of `Unpack`.
    Remove {
        path: Vec<u8>,
        recursive: bool,
    },
}

/// A call on the sandbox's loopback.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Socket {
    /// Adds a listener, which lasts as long as the guest.
    Listen(SocketAddrV4),
    /// Becomes the next connection to any listener.
    Accept,
    /// Becomes a connection to this port.
    Connect(u16),
    /// Becomes a UDP socket. Its lanes carry a peer's address, its port, a length and the bytes.
    Datagrams(SocketAddrV4),
}

/// A command to start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spawn {
    pub program: Program,
    /// Added to the sandbox's environment.
    pub env: Vec<(String, String)>,
    pub cwd: Option<Vec<u8>>,
    /// Whether standard input is the input lane, and not empty.
    pub stdin: bool,
    /// The columns and rows of a terminal to use for all three streams, instead of pipes.
    pub terminal: Option<(u16, u16)>,
    /// Whether the host wants to hear of the start and of each lane's end. Each costs a wake-up.
    pub announce: bool,
    /// How long after its start the guest kills it, and all that it started.
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Program {
    Shell(String),
    Bash(String),
    Argv(Vec<String>),
}

/// The result of a call that worked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Exited(Exit),
    Metadata(Metadata),
    Done,
}

/// Why a call did not work. The numbers are Linux's `errno` values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// A file operation failed.
    File(i32),
    /// The path is a FIFO, a socket, a device or a kernel control file.
    NotRegular,
    /// An archive has been applied, but something that had to go could not be removed.
    LeftBehind(i32),
    /// The command's working directory cannot be entered.
    Cwd(i32),
    /// No process could be made or confined.
    Start(i32),
    Cancelled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// The exit status, or the signal's number if `signalled`.
    pub code: u8,
    pub signalled: bool,
    /// Whether it was the guest's kill at [`Spawn::timeout`] that ended it.
    pub timed_out: bool,
    pub limit: Option<Limit>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Memory,
    Processes,
    Disk,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    pub kind: FileKind,
    pub size: u64,
    pub mode: u32,
    /// Seconds and nanoseconds since 1970.
    pub modified: (i64, u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    File,
    Folder,
    Link,
    Other,
}

/// One entry of a listing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the folder that was listed.
    pub path: Vec<u8>,
    pub metadata: Metadata,
}

/// Decodes the bytes of a listing, which must hold at most `limit` entries.
pub fn decode_entries(mut bytes: &[u8], limit: usize) -> Result<Vec<Entry>, Malformed> {
    let mut entries = Vec::new();
    while !bytes.is_empty() && entries.len() < limit {
        let (entry, rest) = postcard::take_from_bytes(bytes).map_err(|_| Malformed::Message)?;
        entries.push(entry);
        bytes = rest;
    }
    if bytes.is_empty() { Ok(entries) } else { Err(Malformed::Message) }
}
