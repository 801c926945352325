//! The allowlist. A call that is not named here fails with `EPERM`.
//!
//! Left out on purpose: mounts, namespaces and `chroot`; `bpf`, `perf_event_open`, `userfaultfd`,
//! keyrings and `fanotify`; modules, `kexec`, reboot, swap, the clock and the kernel's log; file
//! handles; `pidfd_getfd`; port I/O and `modify_ldt`.
//!
//! The comments here speak of namespaces. `bare` has what changes without them.
//!
//! A name that an architecture lacks means nothing there. The numbers below are Linux's, and the
//! same on x86_64 and aarch64.

use super::Variant;
use super::bpf::Action::{Allow, Errno};
use super::bpf::Test::{HasAny, Is, IsNot, Whole};
use super::bpf::Verdict;

pub(super) const EPERM: u16 = 1;
pub(super) const ENOSYS: u16 = 38;
pub(super) const EINVAL: u16 = 22;
pub(super) const ENOPROTOOPT: u16 = 92;
const EPROTONOSUPPORT: u16 = 93;
pub(super) const EOPNOTSUPP: u16 = 95;
const EAFNOSUPPORT: u16 = 97;

/// The guest's process id.
const GUEST: u32 = 1;

const FILES: &str = "
    access chdir chown close close_range copy_file_range dup dup2 dup3 faccessat faccessat2
    fadvise64 fallocate fchdir fchown fchownat fdatasync flock fstat fstatat fstatfs fsync
    ftruncate futimesat getcwd getdents getdents64 lchown link linkat lseek lstat mkdir mkdirat
    newfstatat pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink
    readlinkat readv rename renameat renameat2 rmdir stat statfs statx symlink
    symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime utimensat utimes
    vmsplice write writev";

pub(super) const ATTRIBUTES: &str = "
    fgetxattr flistxattr fremovexattr fsetxattr getxattr getxattrat lgetxattr listxattr listxattrat
    llistxattr lremovexattr lsetxattr removexattr removexattrat setxattr setxattrat";

const MEMORY: &str = "
    brk get_mempolicy madvise map_shadow_stack mbind membarrier memfd_create mincore mlock mlock2
    mlockall mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free
    pkey_mprotect set_mempolicy";

/// The PID namespace keeps signals and debuggers to the sandbox's own processes.
const PROCESSES: &str = "
    arch_prctl execve execveat exit exit_group fork get_robust_list getcpu getpgid getpgrp getpid
    getppid getpriority getrlimit getrusage getsid gettid ioprio_get pidfd_open prctl
    process_vm_readv process_vm_writev ptrace rseq sched_get_priority_max sched_get_priority_min
    sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval
    sched_yield set_robust_list set_tid_address setpgid setsid vfork wait4 waitid";

const SIGNALS: &str = "
    pause pidfd_send_signal restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn
    rt_sigsuspend rt_sigtimedwait sigaltstack signalfd signalfd4";

/// With no capabilities and one mapped id, the setters can change nothing.
const IDENTITY: &str = "
    capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid
    setgid setgroups setregid setresgid setresuid setreuid setuid";

const WAITING: &str = "
    alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl
    epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex futex_requeue futex_wait futex_waitv
    futex_wake getitimer gettimeofday inotify_add_watch inotify_init inotify_init1 inotify_rm_watch
    nanosleep poll ppoll pselect6 select setitimer time timer_create timer_delete timer_getoverrun
    timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times";

/// The network namespace has only loopback.
const SOCKETS: &str = "
    accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg
    sendmmsg sendmsg sendto shutdown";

/// The IPC namespace is the sandbox's own.
pub(super) const IPC: &str = "
    mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv
    msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget";

/// A program may confine itself further, and ask what it runs on.
const OTHER: &str = "
    getrandom landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp sysinfo uname";

/// A filter cannot see the arguments of these, which lie in memory. Libraries that are told that
/// the kernel lacks them use an older call, which it can check.
const UNIMPLEMENTED: &str = "
    clone3 openat2 io_uring_enter io_uring_register io_uring_setup
    io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit";

pub(super) fn is_unimplemented(name: &str) -> bool {
    UNIMPLEMENTED.split_whitespace().any(|listed| listed == name)
}

/// Each rule is some names and their verdict. A later one wins.
pub(super) fn rules(mark_key: u64, variant: Variant) -> Vec<(&'static str, Verdict)> {
    let plain =
        [FILES, ATTRIBUTES, MEMORY, PROCESSES, SIGNALS, IDENTITY, WAITING, SOCKETS, IPC, OTHER];
    let mut rules = Vec::from(plain.map(|names| (names, allowed())));
    rules.push((UNIMPLEMENTED, Verdict::always(Errno(ENOSYS))));
    rules.extend(no_set_id_files());
    rules.extend(no_new_attack_surface());
    rules.extend(socket_families());
    rules.extend(hands_off_the_guest(variant == Variant::PinnedCores));
    rules.extend(no_stalling_the_guest());
    rules.extend(unchangeable_limits(mark_key));
    if variant == Variant::Gvisor {
        // Its gofer answers for a symbolic link with an error that `ls -l` complains of.
        rules.push(("lgetxattr llistxattr", Verdict::always(Errno(EOPNOTSUPP))));
        rules.extend(no_signals_through_descriptors());
    }
    rules
}

fn allowed() -> Verdict {
    Verdict::always(Allow)
}

fn refused() -> Verdict {
    Verdict::always(Errno(EPERM))
}

/// A set-uid or set-gid bit means nothing inside, but in a host folder it would outlive the sandbox.
fn no_set_id_files() -> [(&'static str, Verdict); 4] {
    const SET_ID: u32 = 0o6000;
    const O_CREAT_OR_TMPFILE: u32 = 0o100 | 0o2000_0000;
    let with_mode = |mode| allowed().but(Errno(EPERM), [HasAny(mode, SET_ID)]);
    // Without those flags the mode is ignored, and is often garbage.
    let opening = |flags| {
        allowed().but(Errno(EPERM), [HasAny(flags, O_CREAT_OR_TMPFILE), HasAny(flags + 1, SET_ID)])
    };
    [
        ("chmod creat fchmod mknod", with_mode(1)),
        ("fchmodat fchmodat2 mknodat", with_mode(2)),
        ("open", opening(1)),
        ("openat", opening(2)),
    ]
}

fn no_new_attack_surface() -> [(&'static str, Verdict); 4] {
    const NAMESPACES: u32 = 0x7e02_0000;
    const CLONE_NEWTIME: u32 = 0x80;
    const TIOCSTI: u32 = 0x5412;
    const TIOCLINUX: u32 = 0x541c;
    const TIOCSETD: u32 = 0x5423;
    const QUERY: u32 = u32::MAX;
    const ADDR_NO_RANDOMIZE: u32 = 0x4_0000;
    [
        // A user namespace would give capabilities, and with them much more of the kernel.
        ("clone", allowed().but(Errno(EPERM), [HasAny(0, NAMESPACES)])),
        ("unshare", allowed().but(Errno(EPERM), [HasAny(0, NAMESPACES | CLONE_NEWTIME)])),
        // The first two type into a terminal. The third loads obscure line disciplines.
        (
            "ioctl",
            [TIOCSTI, TIOCLINUX, TIOCSETD]
                .into_iter()
                .fold(allowed(), |verdict, request| verdict.but(Errno(EPERM), [Is(1, request)])),
        ),
        // Debuggers and sanitizers turn address randomisation off.
        (
            "personality",
            refused()
                .but(Allow, [Is(0, 0)])
                .but(Allow, [Is(0, QUERY)])
                .but(Allow, [Is(0, ADDR_NO_RANDOMIZE)]),
        ),
    ]
}

/// A network namespace does not hold every family: `AF_VSOCK` reaches the hypervisor from an empty
/// one. Rare families and protocols are also where the kernel's bugs are.
fn socket_families() -> [(&'static str, Verdict); 3] {
    const UNIX: u32 = 1;
    const INET: u32 = 2;
    const INET6: u32 = 10;
    const NETLINK: u32 = 16;
    const ROUTE: u32 = 0;
    const BEYOND_STREAM_DGRAM_AND_RAW: u32 = 0xc;
    const TCP: u32 = 6;
    const UDP: u32 = 17;
    const TCP_ULP: u32 = 31;
    let socket = Verdict::always(Errno(EPROTONOSUPPORT))
        .but(Allow, [Is(0, UNIX)])
        // glibc and Node list the interfaces this way.
        .but(Allow, [Is(0, NETLINK), Is(2, ROUTE)])
        .but(Errno(EAFNOSUPPORT), [IsNot(0, INET), IsNot(0, INET6)])
        .but(Errno(EPROTONOSUPPORT), [HasAny(1, BEYOND_STREAM_DGRAM_AND_RAW)])
        .but(Allow, [Is(2, 0)])
        .but(Allow, [Is(2, TCP)])
        .but(Allow, [Is(2, UDP)]);
    [
        ("socket", socket),
        ("socketpair", Verdict::always(Errno(EAFNOSUPPORT)).but(Allow, [Is(0, UNIX)])),
        // It attaches further protocols, such as kernel TLS, to a TCP socket.
        ("setsockopt", allowed().but(Errno(ENOPROTOOPT), [Is(1, TCP), Is(2, TCP_ULP)])),
    ]
}

/// Commands run as the guest's user. They must not slow down what kills them and watches them.
fn hands_off_the_guest(pin_cores: bool) -> [(&'static str, Verdict); 5] {
    const PRIO_PROCESS: u32 = 0;
    const IOPRIO_WHO_PROCESS: u32 = 1;
    let not_the_guest = allowed().but(Errno(EPERM), [Is(0, GUEST)]);
    // Their other forms address a whole group or user.
    let one_process = |kind| refused().but(Allow, [Is(0, kind), IsNot(1, GUEST)]);
    [
        ("sched_setaffinity", if pin_cores { refused() } else { not_the_guest.clone() }),
        // Linux spares a namespace's first process these signals. gVisor does not.
        ("kill rt_sigqueueinfo rt_tgsigqueueinfo tgkill tkill", not_the_guest.clone()),
        ("sched_setattr sched_setparam sched_setscheduler", not_the_guest),
        ("setpriority", one_process(PRIO_PROCESS)),
        ("ioprio_set", one_process(IOPRIO_WHO_PROCESS)),
    ]
}

/// On gVisor these could stop or kill the guest, and a filter cannot see whom they address. The
/// guest blocks every signal but those two.
fn no_signals_through_descriptors() -> [(&'static str, Verdict); 2] {
    const F_SETSIG: u32 = 10;
    const SIGKILL: u32 = 9;
    const SIGSTOP: u32 = 19;
    let fcntl = no_leases()
        .but(Errno(EINVAL), [Is(1, F_SETSIG), Is(2, SIGKILL)])
        .but(Errno(EINVAL), [Is(1, F_SETSIG), Is(2, SIGSTOP)]);
    [("pidfd_send_signal", Verdict::always(Errno(ENOSYS))), ("fcntl", fcntl)]
}

/// The guest has one thread, and these could make it wait in the kernel. Callers take `EINVAL` to
/// mean that a file does not support the call, and do without.
fn no_stalling_the_guest() -> [(&'static str, Verdict); 3] {
    [
        // These hold a pipe's lock while they wait on a socket. An offset shows that it is a file.
        ("sendfile", allowed().but(Errno(EINVAL), [Whole(2, 0)])),
        ("splice", allowed().but(Errno(EINVAL), [Whole(1, 0), Whole(3, 0)])),
        ("fcntl", no_leases()),
    ]
}

/// A lease holds up whoever opens the file, on the host too.
fn no_leases() -> Verdict {
    const F_SETLEASE: u32 = 1024;
    allowed().but(Errno(EINVAL), [Is(1, F_SETLEASE)])
}

/// `RLIMIT_RSS` marks a command's processes, so that a kill finds them all. `RLIMIT_CORE` keeps a
/// crash from the host's crash handler. An honest attempt to set either is told that it worked.
fn unchangeable_limits(key: u64) -> [(&'static str, Verdict); 2] {
    const CORE: u32 = 4;
    const RSS: u32 = 5;
    let (sets_nothing, reads_nothing) = (Whole(2, 0), Whole(3, 0));
    let mut prlimit = allowed()
        .but(Allow, [sets_nothing])
        .but(Errno(EPERM), [Is(0, GUEST)])
        .but(Allow, [Whole(4, key)]);
    let mut setrlimit = allowed();
    for limit in [CORE, RSS] {
        prlimit = prlimit
            .but(Errno(0), [Is(0, 0), Is(1, limit), reads_nothing])
            .but(Errno(EPERM), [Is(1, limit)]);
        setrlimit = setrlimit.but(Errno(0), [Is(0, limit)]);
    }
    [("prlimit64", prlimit), ("setrlimit", setrlimit)]
}
