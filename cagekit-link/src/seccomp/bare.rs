//! How the allowlist differs in bare mode, where the host's files, processes and sockets are in
//! sight. What Landlock leaves open is refused here, or goes to the broker.

use super::bpf::Action::{Allow, Broker, Errno};
use super::bpf::Test::{HasAny, Is, IsNot, Masked, Whole};
use super::bpf::Verdict;
use super::table::{self, EINVAL, ENOPROTOOPT, ENOSYS, EOPNOTSUPP, EPERM};

const EACCES: u16 = 13;
const ENOTTY: u16 = 25;

const ABI_WITH_TRUNCATE: u8 = 3;
const ABI_WITH_SIGNALS: u8 = 6;

/// What the filter of a bare sandbox depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bare {
    /// The version up to which Landlock's rules hold.
    pub landlock_abi: u8,
    /// The guest's process id.
    pub guest: u32,
}

type Rules = Vec<(&'static str, Verdict)>;

/// They replace the usual rules of the same names.
pub(super) fn rules(bare: Bare, usual: &Rules, pin_cores: bool) -> Rules {
    let usual = |name: &str| {
        let has_it = |names: &str| names.split_whitespace().any(|listed| listed == name);
        let rule = usual.iter().rev().find(|(names, _)| has_it(names));
        rule.map_or_else(|| always(EPERM), |(_, verdict)| verdict.clone())
    };
    let mut rules = [files(bare, &usual), sockets(&usual), processes(&usual, pin_cores)].concat();
    rules.extend(signals(bare, &usual));
    // Once the broker is dead, a listener of the sandbox's own could let its calls through.
    const NEW_LISTENER: u32 = 8;
    rules.push(("seccomp", usual("seccomp").but(Errno(EINVAL), [HasAny(1, NEW_LISTENER)])));
    rules
}

fn always(errno: u16) -> Verdict {
    Verdict::always(Errno(errno))
}

fn files(bare: Bare, usual: &impl Fn(&str) -> Verdict) -> Rules {
    const ACCESS_MODE: u32 = 3;
    const O_TRUNC: u32 = 0o1000;
    // Landlock checks an open by its access mode. Mode 3 asks for nothing, and until ABI 3 so does
    // truncating with O_RDONLY.
    let opening = |name, flags| {
        usual(name)
            .but(Errno(EACCES), [Masked(flags, ACCESS_MODE, ACCESS_MODE)])
            .but(Errno(EACCES), [Masked(flags, ACCESS_MODE | O_TRUNC, O_TRUNC)])
    };
    let truncate = if bare.landlock_abi < ABI_WITH_TRUNCATE { Broker } else { Allow };
    vec![
        ("chmod fchmod", usual("fchmod").or_else(Broker)),
        ("fchmodat fchmodat2", usual("fchmodat").or_else(Broker)),
        ("chown fchown fchownat lchown utimensat", Verdict::always(Broker)),
        // No C library has used these since `utimensat`.
        ("futimesat utime utimes", always(ENOSYS)),
        ("truncate", Verdict::always(truncate)),
        ("open", opening("open", 1)),
        ("openat", opening("openat", 2)),
        (table::ATTRIBUTES, always(EOPNOTSUPP)),
        ("ioctl", ioctl(usual("ioctl"))),
    ]
}

/// File systems have many requests that change a file through a read-only descriptor, so only
/// known ones pass.
fn ioctl(usual: Verdict) -> Verdict {
    const TERMINAL: u32 = 0x5400;
    const TIOCGPTPEER: u32 = 0x5441;
    const SIOCATMARK: u32 = 0x8905;
    const FICLONE: u32 = 0x4004_9409;
    const FICLONERANGE: u32 = 0x4020_940d;
    const FS_IOC_FIEMAP: u32 = 0xc020_660b;
    let verdict = usual.but(Broker, [Is(1, TIOCGPTPEER)]).but(Allow, [Masked(1, 0xff00, TERMINAL)]);
    let harmless = [SIOCATMARK, FICLONE, FICLONERANGE, FS_IOC_FIEMAP].into_iter();
    harmless.fold(verdict, |it, request| it.but(Allow, [Is(1, request)])).or_else(Errno(ENOTTY))
}

fn sockets(usual: &impl Fn(&str) -> Verdict) -> Rules {
    const UNIX: u32 = 1;
    const TYPE: u32 = 0xf;
    const STREAM: u32 = 1;
    const SEQPACKET: u32 = 5;
    const MSG_FASTOPEN: u32 = 0x2000_0000;
    const IP_OPTIONS: (u32, u32) = (0, 4);
    const TCP_FASTOPEN_CONNECT: (u32, u32) = (6, 30);
    // A datagram socket can send to any path, even if it is one of a pair.
    let pair = always(EACCES)
        .but(Allow, [Is(0, UNIX), Masked(1, TYPE, STREAM)])
        .but(Allow, [Is(0, UNIX), Masked(1, TYPE, SEQPACKET)]);
    // With Fast Open, a send connects.
    let sending =
        |flags| Verdict::always(Allow).but(Errno(EOPNOTSUPP), [HasAny(flags, MSG_FASTOPEN)]);
    let refuse =
        |it: Verdict, (level, name)| it.but(Errno(ENOPROTOOPT), [Is(1, level), Is(2, name)]);
    vec![
        ("socket", usual("socket").allowing_through(Broker)),
        ("socketpair", pair),
        ("bind connect listen", Verdict::always(Broker)),
        ("sendmmsg sendto", sending(3)),
        ("sendmsg", sending(2)),
        (
            "setsockopt",
            [IP_OPTIONS, TCP_FASTOPEN_CONNECT].into_iter().fold(usual("setsockopt"), refuse),
        ),
        (table::IPC, always(ENOSYS)),
    ]
}

/// Process 0 is the caller.
fn processes(usual: &impl Fn(&str) -> Verdict, pin_cores: bool) -> Rules {
    const PRIO_PROCESS: u32 = 0;
    const IOPRIO_WHO_PROCESS: u32 = 1;
    let itself = Verdict::always(Broker).but(Allow, [Is(0, 0)]);
    let one_process =
        |kind| always(EPERM).but(Allow, [Is(0, kind), Is(1, 0)]).but(Broker, [Is(0, kind)]);
    let others = Verdict::always(Allow).but(Allow, [Whole(2, 0)]).but(Errno(EPERM), [IsNot(0, 0)]);
    vec![
        ("sched_setaffinity", if pin_cores { always(EPERM) } else { itself.clone() }),
        ("sched_setattr sched_setparam sched_setscheduler", itself),
        ("setpriority", one_process(PRIO_PROCESS)),
        ("ioprio_set", one_process(IOPRIO_WHO_PROCESS)),
        ("prlimit64", others.then(usual("prlimit64"))),
    ]
}

fn signals(bare: Bare, usual: &impl Fn(&str) -> Verdict) -> Rules {
    const OTHERS: &str = "rt_sigqueueinfo rt_tgsigqueueinfo tgkill tkill";
    const F_SETOWN: u32 = 8;
    const F_SETOWN_EX: u32 = 15;
    // A descriptor's owner gets a signal of the caller's choice.
    let fcntl = usual("fcntl")
        .but(Errno(EPERM), [Is(1, F_SETOWN_EX)])
        .but(Broker, [Is(1, F_SETOWN), IsNot(2, 0)]);
    let (kill, others) = if bare.landlock_abi >= ABI_WITH_SIGNALS {
        // Landlock keeps signals inside, where the guest is too.
        let not_the_guest = Verdict::always(Allow).but(Errno(EPERM), [Is(0, bare.guest)]);
        let kill = (not_the_guest.clone())
            .but(Errno(EPERM), [Is(0, bare.guest.wrapping_neg())])
            .but(Broker, [Is(0, u32::MAX)]);
        (kill, not_the_guest)
    } else {
        // Its own group lies in a session that the guest made.
        (Verdict::always(Broker).but(Allow, [Is(0, 0)]), Verdict::always(Broker))
    };
    vec![("kill", kill), (OTHERS, others), ("pidfd_send_signal", always(ENOSYS)), ("fcntl", fcntl)]
}
