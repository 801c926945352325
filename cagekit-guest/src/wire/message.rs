//! The messages of the protocol. After set-up, the only free text that the guest sends in them is
//! file names.

#![allow(missing_docs, reason = "plain fields are named for what they hold")]

use std::net::SocketAddrV4;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{DecodeError, Lane};
use crate::machine::Machine;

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
    /// The host has stopped reading this lane, so the guest discards its data.
    Discard(Lane),
    /// Sends a signal to the command's process group.
    Signal(i32),
    /// Resizes the command's terminal to these columns and rows.
    Resize(u16, u16),
    /// Abandons a file or socket call, or kills a command and everything that it started.
    Cancel,
    /// Sends SIGINT to the command's process group once `after` has passed, unless the command has
    /// printed `cancel_marker` on standard error by then. Replaces any earlier alarm.
    Alarm { after: Duration, cancel_marker: Vec<u8> },
    /// Stops every process of a [job](Spawn::is_job). The guest answers [`ToHost::Suspended`], and
    /// kills the job if any of it runs before [`ToGuest::Resume`].
    Suspend,
    /// Continues a job, with or without the use of its terminal.
    Resume { in_foreground: bool },
}

/// A message from the guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToHost {
    /// The guest has confined itself and takes requests.
    Ready,
    /// The guest could not confine itself, for this reason, and exits.
    SetupFailed(String),
    /// The command is running. Sent only if [`Spawn::report_events`] is set.
    Started { pid: u32 },
    /// A socket call's lanes are open. The address is the one inside the sandbox that was connected
    /// to or bound.
    Connected(SocketAddrV4),
    /// The guest has consumed this many bytes of the input lane.
    Credit(u32),
    /// The command or socket has stopped reading the input lane.
    InputClosed,
    /// No more bytes follow on this lane. A command sends it only if [`Spawn::report_events`] is
    /// set.
    LaneEnd(Lane),
    /// The call's result, sent once. A command's output may still follow it.
    Outcome(Result<Outcome, Failure>),
    /// The stream's last frame.
    End,
    /// The guest has interrupted the command, as [`ToGuest::Alarm`] asked.
    AlarmFired,
    /// This signal has stopped a job's first process. Sent at most once after the start, and once
    /// after each [`ToGuest::Resume`].
    Stopped(u8),
    /// Answers [`ToGuest::Suspend`], after what the job has written to its terminal.
    Suspended { is_complete: bool },
}

/// The settings that the guest applies to itself and to every command.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    pub workdir: String,
    pub env: Vec<(String, String)>,
    /// The seccomp filter for the guest and for every process that it starts.
    pub filter: SeccompProgram,
    /// A second seccomp filter, for commands only, on top of `filter`.
    pub command_filter: Option<SeccompProgram>,
    /// The key that lets the guest set a command's mark. `filter` allows `prlimit64` to change
    /// `RLIMIT_RSS` only if the call's otherwise unused fifth argument has this value. The key also
    /// opens the few other calls that only the guest of a root sandbox may make.
    pub mark_key: u64,
    /// The size that commands are told. It names cores only if the guest must move to them itself.
    pub machine: Machine,
    /// A seccomp filter that passes some calls of commands to the guest.
    pub forwarding_filter: Option<SeccompProgram>,
    /// A seccomp filter that must be installed if `forwarding_filter` cannot be.
    pub filter_without_listener: Option<SeccompProgram>,
    /// Present if the guest must pin every socket to loopback. It cannot then do without
    /// `forwarding_filter`, which lets only the guest's own calls through, by this key.
    pub socket_key: Option<u64>,
    pub limits: Limits,
    /// Present if commands run as root.
    pub root: Option<RootSetup>,
}

/// The settings of a sandbox whose user is root.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RootSetup {
    pub ids: RootIds,
    /// The folders to create if the image lacks them, with their modes.
    pub folders: Vec<(String, u32)>,
    /// The entries of the system that are to change their owner.
    pub owners: Vec<FileOwner>,
}

/// How many user ids a sandbox whose user is root has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RootIds {
    /// The sandbox's users are real, and the kernel keeps them apart.
    Range,
    /// Root is the only user. A call that changes an owner or a user does nothing, and succeeds.
    One,
}

/// The owner of one entry of an image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileOwner {
    /// The path below the image's root, with no leading slash.
    pub path: Vec<u8>,
    pub uid: u32,
    pub gid: u32,
}

/// A seccomp program. Each instruction is `(code, jump if true, jump if false, operand)`.
pub type SeccompProgram = Vec<(u16, u8, u8, u32)>;

/// The limits that the guest applies or reports on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The sandbox's limit on processes and threads.
    pub max_processes: u32,
    /// Whether to enforce `max_processes` with `RLIMIT_NPROC`, because no cgroup does.
    pub use_rlimit_nproc: bool,
    /// Whether that limit also counts the keeper of the storage folder.
    pub rlimit_counts_keeper: bool,
    /// How many threads that limit counts in another container, which runs as the same user.
    pub threads_elsewhere: u32,
    /// The memory limit in bytes, if no cgroup enforces it. Above the limit, the guest kills the
    /// largest process.
    pub memory_limit: Option<u64>,
    /// Whether the sandbox has a kernel to itself (gVisor), so that `/proc/meminfo` counts nothing
    /// else.
    pub has_own_kernel: bool,
    /// Whether the sandbox has its own IPC and network namespaces, so that every System V object
    /// and socket in them counts towards its memory.
    pub has_own_namespaces: bool,
    /// One folder on each private file system.
    pub private_folders: Vec<String>,
    /// Present if the private files are on the host's disk. The guest must then have a socket to their
    /// watch, and kills every running command when that reports an overflow.
    pub disk_watch: Option<DiskWatch>,
}

/// What the guest needs to keep file calls within the limit that a watch reports.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskWatch {
    /// The writable host folders, which are outside the limit.
    pub host_folders: Vec<String>,
}

/// A call that the host asks the guest to make.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Spawn(Spawn),
    Socket(SocketRequest),
    /// Sends up to `length` bytes of a file, starting at `offset`. Fails at once if that would be
    /// more than `max_bytes` bytes.
    Read {
        path: Vec<u8>,
        offset: u64,
        length: u64,
        max_bytes: u64,
    },
    /// Writes the input lane to a file, making its parent folders.
    Write {
        path: Vec<u8>,
        append: bool,
        mode: Option<u32>,
    },
    /// Sends up to `limit` entries of a folder, shallowest first, for [`decode_entries`]. The
    /// stderr lane names the first folders that could not be listed completely, each followed by
    /// NUL.
    List {
        path: Vec<u8>,
        recursive: bool,
        limit: u64,
    },
    Stat {
        path: Vec<u8>,
        follow_links: bool,
    },
    /// Sends a folder as an [archive](super::archive). After a failure, the stderr lane has the
    /// path that failed.
    Pack(super::archive::PackRequest),
    /// Applies the archive on the input lane to a folder. After a failure, the stderr lane has the
    /// path that failed. The guest sends an occasional byte on the output lane to show progress.
    Unpack {
        path: Vec<u8>,
    },
    /// Removes a path. Reports progress and failure on the lanes as `Unpack` does.
    Remove {
        path: Vec<u8>,
        recursive: bool,
    },
    /// Stops every process, and answers once all have stopped. The host sends no `Pause` or `Resume`
    /// while it waits for the answer to one.
    Pause,
    /// Continues the processes that `Pause` has stopped.
    Resume,
    Usage,
    /// Renames a path, making the parent folders of the new one.
    Rename {
        path: Vec<u8>,
        new_path: Vec<u8>,
    },
    /// Makes a folder and its parents.
    MakeFolder {
        path: Vec<u8>,
    },
}

/// A call that uses the sandbox's loopback interface.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SocketRequest {
    /// Adds a listener, which lasts as long as the guest.
    Listen(SocketAddrV4),
    /// Waits for the next connection to any listener, and relays it over the call's lanes.
    Accept,
    /// Connects to this port, and relays the connection over the call's lanes.
    Connect(u16),
    /// Binds a UDP socket. On the lanes, each datagram is the peer's IPv4 address, its port, the
    /// payload's length and the payload.
    Datagrams(SocketAddrV4),
}

/// A command to start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spawn {
    pub program: Program,
    /// Variables to add to the sandbox's environment.
    pub env: Vec<(String, String)>,
    pub cwd: Option<Vec<u8>>,
    /// The user to run as, in a sandbox whose user is root: `USER` or `USER:GROUP`.
    pub user: Option<String>,
    /// Whether standard input is a pipe from the input lane, rather than `/dev/null`. Ignored if
    /// `terminal_size` is set: standard input is then the terminal, which always gets that lane.
    pub has_stdin: bool,
    /// Ignored if `terminal_size` is set.
    pub streams: Streams,
    /// The columns and rows of a terminal to use for all three streams, instead of pipes.
    pub terminal_size: Option<(u16, u16)>,
    /// The terminal's first settings, from [`encode_settings`](crate::job::encode_settings).
    pub terminal_settings: Option<Vec<u8>>,
    /// Whether the command is a job, which Ctrl-Z can stop. A sandbox has one job at a time.
    pub is_job: bool,
    /// Whether to send [`ToHost::Started`] and [`ToHost::LaneEnd`]. They are optional because each
    /// one wakes the host.
    pub report_events: bool,
    /// How long the command may run before the guest kills it and everything that it started.
    pub timeout: Option<Duration>,
}

/// Where a command's standard output and standard error go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Streams {
    Separate,
    /// One pipe for both, which is sent on the output lane.
    Merged,
    /// One terminal of these columns and rows for both. It is not the command's controlling
    /// terminal, nor its standard input.
    OutputTerminal((u16, u16)),
}

/// What a [`Spawn`] runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Program {
    /// A script for `/bin/sh`.
    Shell(String),
    /// A script for Bash, or for `/bin/sh` if the sandbox has no Bash.
    Bash(String),
    /// A program and its arguments. A name without a slash is looked up in `PATH`.
    Argv(Vec<String>),
}

/// The result of a call that worked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Exited(Exit),
    Metadata(Metadata),
    Done,
    Usage(Usage),
}

/// What the sandbox has used, and what it holds now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_microseconds: u64,
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    pub disk_bytes: u64,
    pub processes: u32,
}

/// Why a call did not work. The numbers are Linux's `errno` values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// A file operation failed.
    File(i32),
    /// The path is a FIFO, a socket, a device or a kernel control file.
    NotRegularFile,
    /// An archive was applied, but an entry that it replaces or removes could not be deleted.
    CleanupFailed(i32),
    /// The command's working directory cannot be entered.
    Cwd(i32),
    /// No process could be made or confined.
    Start(i32),
    Cancelled,
    /// No command starts while the sandbox is paused.
    Paused,
    /// A pause has been given up, because some process did not stop in time.
    DidNotStop,
    /// A sandbox with a [job](Spawn::is_job) is suspended through that job, and not paused.
    HasJob,
    /// The sandbox has resumed, but a command had been killed for running during the pause.
    RanWhilePaused,
    /// The sandbox has no such user or group as [`Spawn::user`] names.
    UnknownUser,
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// The exit status, or the signal's number if `signalled`.
    pub code: u8,
    pub signalled: bool,
    /// Whether the guest killed the command at [`Spawn::timeout`].
    pub timed_out: bool,
    /// The limit that the command is taken to have hit.
    pub limit: Option<Limit>,
}

/// A resource limit of the sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Memory,
    Processes,
    Disk,
}

/// The metadata of a file, folder or link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    pub kind: FileKind,
    pub size: u64,
    pub mode: u32,
    /// Seconds and nanoseconds since 1970.
    pub modified: (i64, u32),
    /// The ids of the user and the group.
    pub owner: (u32, u32),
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
    /// The path relative to the folder that was listed.
    pub path: Vec<u8>,
    pub metadata: Metadata,
}

/// Decodes the bytes of a listing, which must hold at most `limit` entries.
pub fn decode_entries(mut bytes: &[u8], limit: usize) -> Result<Vec<Entry>, DecodeError> {
    let mut entries = Vec::new();
    while !bytes.is_empty() && entries.len() < limit {
        let (entry, rest) = postcard::take_from_bytes(bytes).map_err(|_| DecodeError::Message)?;
        entries.push(entry);
        bytes = rest;
    }
    if bytes.is_empty() { Ok(entries) } else { Err(DecodeError::Message) }
}
