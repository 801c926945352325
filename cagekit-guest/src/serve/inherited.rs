//! The descriptors that the guest starts with.

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use crate::marks::Marks;

/// What the guest is given by whoever built the boundary.
pub(crate) struct Inherited {
    pub(super) from_host: OwnedFd,
    pub(super) to_host: OwnedFd,
    /// Readable once the host process, or the broker, has died. A child of the host may keep the
    /// stream open.
    pub(super) host_process: Option<OwnedFd>,
    pub(super) cgroup: Cgroup,
    pub(crate) bare: Option<Bare>,
}

/// What stands in for namespaces.
pub(crate) struct Bare {
    pub(crate) marks: Marks,
    /// Takes the filter's listener.
    pub(crate) to_broker: OwnedFd,
    /// The Landlock ruleset that each command takes on.
    pub(crate) fence: OwnedFd,
}

/// Open files of the cgroup that limits commands.
#[derive(Default)]
pub(crate) struct Cgroup {
    /// A command writes `0` to each before it execs.
    pub(crate) joins: Vec<OwnedFd>,
    pub(crate) oom_kills: Option<OwnedFd>,
    pub(crate) refused_forks: Option<OwnedFd>,
}

impl Inherited {
    /// For a guest that a runtime started with the stream on standard input and output.
    pub(crate) fn from_stdio() -> io::Result<Self> {
        // A container sees its own group here, laid out as v2 or as v1.
        let open = |names: [&str; 2]| {
            let found =
                names.iter().find_map(|name| File::open(format!("/sys/fs/cgroup/{name}")).ok());
            found.map(OwnedFd::from)
        };
        let cgroup = Cgroup {
            joins: Vec::new(),
            oom_kills: open(["memory.events", "memory/memory.oom_control"]),
            refused_forks: open(["pids.events", "pids/pids.events"]),
        };
        Self::take(rustix::stdio::stdout(), cgroup, None)
    }

    /// For a guest whose stream is one socket on standard input.
    pub(crate) fn from_socket(cgroup: Cgroup, host_process: OwnedFd) -> io::Result<Self> {
        Self::take(rustix::stdio::stdin(), cgroup, Some(host_process))
    }

    fn take(
        output: BorrowedFd<'_>,
        cgroup: Cgroup,
        host_process: Option<OwnedFd>,
    ) -> io::Result<Self> {
        let from_host = rustix::stdio::stdin().try_clone_to_owned()?;
        let to_host = output.try_clone_to_owned()?;
        rustix::io::ioctl_fionbio(&from_host, true)?;
        rustix::io::ioctl_fionbio(&to_host, true)?;
        // The copies close on exec. The originals would not.
        let null = File::open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        Ok(Self { from_host, to_host, host_process, cgroup, bare: None })
    }
}
