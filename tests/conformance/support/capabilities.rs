//! The table of what each kind of sandbox can do.
//!
//! A test never asks which backend, mode or user it runs with. It asks for a capability with
//! [`has`], and checks the refusal where the capability is missing. `docs/backends.md` describes
//! the same differences to users.

use std::process::Command;

/// A way in which the kinds of sandbox, or the places where they are tested, differ.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Capability {
    /// The host's kernel answers the sandbox's system calls.
    HostKernel,
    /// A Landlock ruleset confines file access, alone or in addition to the mounts.
    LandlockRules,
    /// Landlock itself refuses a signal to a host process. Otherwise the broker does.
    LandlockSignalScope,

    /// The sandbox has its own root folder and account, so the host's paths do not exist in it.
    OwnRoot,
    /// The sandbox runs the programs that `scripts/test` installs on the host, not an image's.
    HostPrograms,
    /// The sandbox can be shown a host folder. Without this, `upload` and `download` move files.
    HostFolders,
    /// A mount can have any target, and can be read-only inside a writable folder.
    NestedMounts,
    /// A symlink in a writable host folder can be protected from being replaced or removed.
    PinnedLinks,
    /// Git writes a private copy of a host repository's config.
    PrivateGitConfig,
    /// `/dev/shm` and System V IPC work, and are private.
    SharedMemory,
    /// Private files are stored in memory, and a write that would exceed `disk` fails.
    MemoryBackedDisk,
    /// With `storage = "disk"`, a write that would exceed `disk` fails.
    HardDiskCap,
    /// An empty file counts against `disk`. gVisor keeps its overlay's entries in memory instead.
    EmptyFilesOnDisk,
    /// The number of private files in memory has a limit of its own, besides `memory`.
    FileCountLimit,
    /// The watch on private files can stop the sandbox's processes, and see the files that they hold.
    WatchSeesProcesses,
    /// The backend takes `copy_on_write`.
    SharedSnapshots,
    /// A fork of such a sandbox shares the snapshot's files too.
    SharedForks,

    /// `/proc` lists only the sandbox's processes.
    OwnProcessList,
    /// One command can limit and schedule another command's process.
    ControlOfOtherCommands,
    /// The kernel keeps a command from inspecting the guest, as it does between any two users.
    UninspectableGuest,
    /// The bounding set of Linux capabilities is empty, as well as the other sets.
    EmptyBoundingSet,
    /// The sandbox's user on the host is not the caller.
    SeparateHostUser,
    /// The sandbox has a user namespace in which no other user exists.
    OwnUserNamespace,

    /// The sandbox has its own network interfaces and host name.
    OwnNetwork,
    /// Loopback is the only interface that commands can list, and they can use UDP and IPv6 on it.
    OnlyLoopback,
    /// Names resolve, and clients that ignore the proxy variables still reach the gateway.
    TransparentRoute,
    /// `getaddrinfo` finds IPv4 addresses when it is given `AI_ADDRCONFIG`.
    AddressConfig,

    /// Where there is a cgroup, it enforces `processes`.
    ProcessLimitByCgroup,
    /// Where there is no cgroup, a fork past `processes` still fails.
    ProcessLimitByRlimit,
    /// A command can see that `cpus` has pinned it to some cores.
    VisibleCpuPinning,
    /// With `cpus`, commands count only that many cores.
    OwnCores,

    /// The sandbox runs on the caller's machine. So a test can find its processes, and can start it
    /// with no network. `tests/kubernetes` shows how a pod ends.
    OnThisMachine,
    /// The test's own process starts the sandbox, and holds its policy, its gateway and its stores.
    /// Otherwise a server does, and the test is its client.
    InThisProcess,
    /// The sandbox is a Docker container, so its processes are not the caller's descendants.
    Container,
    /// A sandbox starts in milliseconds.
    FastStart,
    /// A process starts in about a millisecond.
    FastProcesses,

    /// Commands run as root, on a writable system.
    RootInside,
    /// Root's sandbox has real users besides root, at least while it has no writable host folder.
    RangeOfIds,

    /// The test process has all of root's privileges.
    PrivilegedCaller,
    /// The test process has no system call filter, so every control can succeed on the host.
    UnfilteredCaller,
}

/// The columns of the table.
#[derive(Clone, Copy)]
enum SandboxKind {
    Landlock,
    Bare,
    /// Bare mode that cagekit chose, because the tests run in a container with Docker's defaults.
    Fallback,
    Docker,
    Gvisor,
    Pod,
}

/// A cell of the table.
#[derive(Clone, Copy)]
enum Availability {
    Yes,
    No,
    /// The capability is there only when the tests run as root.
    Root,
    /// The capability is there only with Landlock ABI 6 or later.
    Abi6,
    /// The capability is there only if `CAGEKIT_TEST_USER` is `root`.
    Asked,
    /// The capability is there only if `CAGEKIT_TEST_IDS` is `range`.
    Range,
}

/// Returns a capability's row of the table. A new kind of sandbox adds a column, and the compiler
/// then asks for its cell in every row.
#[rustfmt::skip]
fn row(capability: Capability) -> [Availability; 6] {
    use Capability::*;
    use Availability::{Abi6, Asked, No, Range, Root, Yes};
    match capability {
        //                         Landlock  Bare  Fallback  Docker  gVisor  Pod
        HostKernel             => [Yes,      Yes,  Yes,      Yes,    No,     Yes ],
        LandlockRules          => [Yes,      Yes,  Yes,      No,     No,     Yes ],
        LandlockSignalScope    => [Abi6,     Abi6, Abi6,     No,     No,     No  ],

        OwnRoot                => [Yes,      No,   No,       Yes,    Yes,    Yes ],
        HostPrograms           => [Yes,      Yes,  No,       No,     Yes,    No  ],
        HostFolders            => [Yes,      Yes,  Yes,      Yes,    Yes,    No  ],
        NestedMounts           => [Yes,      No,   No,       Yes,    Yes,    No  ],
        PinnedLinks            => [Yes,      No,   No,       No,     Yes,    No  ],
        PrivateGitConfig       => [Yes,      No,   No,       No,     Yes,    No  ],
        SharedMemory           => [Yes,      No,   No,       Yes,    Yes,    Yes ],
        MemoryBackedDisk       => [Yes,      No,   No,       Yes,    Yes,    Yes ],
        HardDiskCap            => [Root,     No,   No,       No,     Root,   No  ],
        EmptyFilesOnDisk       => [Yes,      Yes,  Yes,      Yes,    Yes,    Yes ],
        FileCountLimit         => [Yes,      Yes,  Yes,      Yes,    Yes,    No  ],
        WatchSeesProcesses     => [Yes,      Yes,  Yes,      Yes,    Yes,    No  ],
        SharedSnapshots        => [Yes,      No,   No,       No,     Yes,    No  ],
        SharedForks            => [Yes,      No,   No,       No,     No,     No  ],

        OwnProcessList         => [Yes,      No,   No,       Yes,    Yes,    Yes ],
        ControlOfOtherCommands => [Yes,      No,   No,       Yes,    Yes,    Yes ],
        UninspectableGuest     => [Yes,      Yes,  Yes,      Yes,    No,     Yes ],
        EmptyBoundingSet       => [Yes,      Root, Root,     Yes,    Yes,    Yes ],
        SeparateHostUser       => [Root,     Root, Root,     Yes,    Root,   Yes ],
        OwnUserNamespace       => [Yes,      No,   No,       No,     Yes,    No  ],

        OwnNetwork             => [Yes,      No,   No,       Yes,    Yes,    Yes ],
        OnlyLoopback           => [Yes,      No,   No,       Yes,    Yes,    No  ],
        TransparentRoute       => [Yes,      No,   No,       Yes,    Yes,    Yes ],
        AddressConfig          => [Yes,      Yes,  No,       No,     Yes,    Yes ],

        ProcessLimitByCgroup   => [Yes,      Yes,  Yes,      Yes,    No,     No  ],
        ProcessLimitByRlimit   => [Yes,      No,   No,       No,     Yes,    Yes ],
        VisibleCpuPinning      => [Yes,      Yes,  Yes,      Yes,    No,     No  ],
        OwnCores               => [Yes,      Yes,  Yes,      Yes,    Yes,    No  ],

        OnThisMachine          => [Yes,      Yes,  Yes,      Yes,    Yes,    No  ],
        InThisProcess          => [Yes,      Yes,  Yes,      Yes,    Yes,    Yes ],
        Container              => [No,       No,   No,       Yes,    No,     No  ],
        FastStart              => [Yes,      Yes,  Yes,      No,     No,     No  ],
        FastProcesses          => [Yes,      Yes,  Yes,      Yes,    No,     Yes ],

        RootInside             => [Asked,    No,   No,       Asked,  Asked,  No  ],
        RangeOfIds             => [Range,    No,   No,       Yes,    Yes,    No  ],

        PrivilegedCaller       => [Root,     Root, No,       Root,   Root,   Root],
        UnfilteredCaller       => [Yes,      Yes,  No,       Yes,    Yes,    Yes ],
    }
}

/// Ends a test that has no meaning without the capability. Another test checks its refusal.
macro_rules! needs {
    ($capability:ident) => {
        if !has($capability) {
            return;
        }
    };
}
pub(crate) use needs;

/// Whether this run of the suite has the capability.
pub(crate) fn has(capability: Capability) -> bool {
    let is_set = |name: &str, value: &str| std::env::var(name).is_ok_and(|actual| actual == value);
    let is_taken_away = match capability {
        Capability::HostPrograms => std::env::var_os("CAGEKIT_TEST_IMAGE").is_some(),
        Capability::InThisProcess => std::env::var_os("CAGEKIT_TEST_SERVER").is_some(),
        Capability::MemoryBackedDisk | Capability::EmptyBoundingSet => has(Capability::RootInside),
        Capability::HardDiskCap | Capability::EmptyFilesOnDisk | Capability::SharedSnapshots => {
            has(Capability::RootInside) && !has(Capability::HostKernel)
        }
        _ => false,
    };
    if is_taken_away {
        return false;
    }
    match row(capability)[sandbox_kind() as usize] {
        Availability::Yes => true,
        Availability::No => false,
        Availability::Root => rustix::process::geteuid().is_root(),
        Availability::Abi6 => landlock_abi() >= 6,
        Availability::Asked => is_set("CAGEKIT_TEST_USER", "root"),
        Availability::Range => is_set("CAGEKIT_TEST_IDS", "range"),
    }
}

/// The kernel's Landlock ABI, or the lower one to which this run is capped.
fn landlock_abi() -> u8 {
    // System call 444 is `landlock_create_ruleset`, and flag 1 asks for the ABI version.
    let code = "import ctypes; print(ctypes.CDLL(None).syscall(444, None, 0, 1))";
    let output = Command::new("/usr/bin/python3").args(["-c", code]).output().unwrap();
    let kernel_abi: u8 = String::from_utf8(output.stdout).unwrap().trim().parse().unwrap();
    match abi_cap() {
        Some(cap) => kernel_abi.min(cap),
        None => kernel_abi,
    }
}

/// The highest Landlock ABI that this run may use, if `CAGEKIT_TEST_ABI` sets one.
pub(super) fn abi_cap() -> Option<u8> {
    let cap = std::env::var("CAGEKIT_TEST_ABI").ok()?;
    Some(cap.parse().unwrap())
}

/// Reads the kind of sandbox from the suite's settings. If it came from the sandbox's own report, a
/// bug could switch off the very test that would find it.
fn sandbox_kind() -> SandboxKind {
    match (backend().as_str(), landlock_mode().as_str()) {
        ("landlock", "namespaced") => SandboxKind::Landlock,
        ("landlock", "bare") => SandboxKind::Bare,
        ("landlock", "auto") => SandboxKind::Fallback,
        ("docker", _) => SandboxKind::Docker,
        ("gvisor", _) => SandboxKind::Gvisor,
        ("kubernetes", _) => SandboxKind::Pod,
        unknown => panic!("the table of capabilities has no column for {unknown:?}"),
    }
}

/// The name of the backend under test.
pub(crate) fn backend() -> String {
    std::env::var("CAGEKIT_TEST_BACKEND").unwrap_or_else(|_| "landlock".to_owned())
}

pub(super) fn landlock_mode() -> String {
    std::env::var("CAGEKIT_TEST_LANDLOCK_MODE").unwrap_or_else(|_| "namespaced".to_owned())
}
