//! Notices when a launcher would no longer give a sandbox what a spawned stage would get.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use cagekit_guest::wire::plan::{Node, NodeKind};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, getrlimit};

/// The starts of the lines in `status` that a child inherits.
const INHERITED_STATUS: [&str; 9] = [
    "Uid:",
    "Gid:",
    "Groups:",
    "Cap",
    "NoNewPrivs:",
    "Seccomp",
    "Spec",
    "Cpus_allowed:",
    "Mems_allowed:",
];

/// The other files of a thread whose content a child inherits. A kernel may lack any of them.
const INHERITED_FILES: [&str; 4] = ["cgroup", "oom_score_adj", "personality", "attr/current"];

/// The niceness, the real-time priority and the scheduling policy: the numbers of their fields in `stat`.
const SCHEDULING_FIELDS: [usize; 3] = [19, 40, 41];

/// The links to the namespaces that a sandbox's own depend on.
const NAMESPACES: [&str; 4] = ["ns/user", "ns/mnt", "ns/pid_for_children", "ns/time_for_children"];

const INHERITED_LIMITS: [Resource; 16] = [
    Resource::As,
    Resource::Core,
    Resource::Cpu,
    Resource::Data,
    Resource::Fsize,
    Resource::Locks,
    Resource::Memlock,
    Resource::Msgqueue,
    Resource::Nice,
    Resource::Nofile,
    Resource::Nproc,
    Resource::Rss,
    Resource::Rtprio,
    Resource::Rttime,
    Resource::Sigpending,
    Resource::Stack,
];

/// What a stage inherits from the thread that spawns it, and which files of the host it would mount.
#[derive(PartialEq)]
pub(super) struct Conditions {
    status: Vec<String>,
    files: [Option<String>; INHERITED_FILES.len()],
    namespaces: [Option<CString>; NAMESPACES.len()],
    limits: [Rlimit; INHERITED_LIMITS.len()],
    scheduling: [Option<String>; SCHEDULING_FIELDS.len()],
    /// The device and the inode of each file. A mount goes on showing a file that has been replaced, as
    /// `/etc/ld.so.cache` is by each installation of a library.
    mounted: Vec<(u64, u64)>,
}

impl Conditions {
    pub(super) fn now(nodes: &[Node]) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let thread = rustix::fs::open("/proc/thread-self", flags, Mode::empty())?;
        let is_inherited = |line: &&str| INHERITED_STATUS.iter().any(|key| line.starts_with(key));
        let status =
            read(&thread, "status")?.lines().filter(is_inherited).map(str::to_owned).collect();

        let stat = read(&thread, "stat")?;

        let mut mounted = Vec::new();
        for node in nodes {
            if let NodeKind::HostBind { source, .. } = &node.kind {
                let metadata = fs::metadata(source)?;
                mounted.push((metadata.dev(), metadata.ino()));
            }
        }
        Ok(Self {
            status,
            files: INHERITED_FILES.map(|name| read(&thread, name).ok()),
            namespaces: NAMESPACES.map(|name| rustix::fs::readlinkat(&thread, name, []).ok()),
            limits: INHERITED_LIMITS.map(getrlimit),
            scheduling: SCHEDULING_FIELDS.map(|number| stat_field(&stat, number)),
            mounted,
        })
    }
}

/// The second field is the thread's name, in brackets, and may have spaces and brackets of its own.
fn stat_field(stat: &str, number: usize) -> Option<String> {
    let (_, from_third) = stat.rsplit_once(") ")?;
    from_third.split(' ').nth(number - 3).map(str::to_owned)
}

fn read(thread: &OwnedFd, name: &str) -> io::Result<String> {
    // The kernel gives these files no size, so without a capacity they would be read in small pieces.
    let mut text = String::with_capacity(4096);
    let file = rustix::fs::openat(thread, name, OFlags::CLOEXEC, Mode::empty())?;
    File::from(file).read_to_string(&mut text)?;
    Ok(text)
}
