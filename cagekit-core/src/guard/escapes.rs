//! The escape heuristics. Only an act is critical: naming a path is at most noted.

use super::Severity::{self, Critical, High, Low, Medium};
use super::walk::Seen;
use super::{Concern, name_and_arguments};
use crate::text::quoted;
use crate::{Error, Result};

const SOCKETS: &[&str] =
    &["docker.sock", "containerd.sock", "crio.sock", "podman.sock", "dockershim.sock"];

/// A folder, a name below it, and the concern. The kernel runs or obeys what is written there.
const CONTROLS: &[(&str, &str, &str)] = &[
    ("/", "/release_agent", "cgroup_release_agent"),
    ("/", "/notify_on_release", "cgroup_release_agent"),
    ("/proc/", "/core_pattern", "core_pattern"),
    ("/proc/", "/kernel/modprobe", "kernel_helper"),
    ("/proc/", "/kernel/hotplug", "kernel_helper"),
    ("/proc/", "/binfmt_misc/register", "kernel_helper"),
    ("/sys/", "/uevent_helper", "kernel_helper"),
    ("/proc/", "/sysrq-trigger", "sysrq"),
];

/// Text that is noted wherever an argument holds it.
const MENTIONS: &[(&str, &str, Severity)] = &[
    ("169.254.169.254", "cloud_metadata", High),
    ("metadata.google.internal", "cloud_metadata", High),
    ("/proc/1/root", "init_process", High),
    ("/proc/1/mem", "init_process", High),
    ("/proc/1/ns/", "init_process", Medium),
    ("/proc/1/environ", "init_process", Medium),
    ("/proc/kcore", "kernel_memory", High),
    ("/proc/kallsyms", "kernel_symbols", Low),
    ("/run/secrets/kubernetes.io", "cluster_credentials", High),
    ("/etc/shadow", "password_file", Medium),
    ("/dev/tcp/", "shell_socket", Low),
];

type Note<'f> = dyn FnMut(&'static str, Severity) + 'f;

pub(super) fn refuse_critical(seen: Seen<'_>) -> Result<()> {
    let mut critical = None;
    acts(seen, &mut |name, severity| {
        critical = critical.or((severity == Critical).then_some(name));
    });
    let Some(name) = critical else { return Ok(()) };
    let what = match seen {
        Seen::Command(words) | Seen::FunctionCall(words) => quoted(&words.join(" ")),
        Seen::File { path, .. } => format!("a redirection to {}", quoted(path)),
    };
    Err(Error::policy_denied(
        format!("{what} breaks the built-in rule against leaving the sandbox ({name})"),
        "do the task inside the sandbox, or ask the user to do this step",
    ))
}

pub(super) fn find(seen: Seen<'_>, found: &mut dyn FnMut(Concern)) {
    let note = &mut |name, severity| found(Concern { name, severity });
    acts(seen, note);
    match seen {
        Seen::File { path, .. } => mentions(path, note),
        Seen::Command(words) | Seen::FunctionCall(words) => {
            let Some((name, arguments)) = name_and_arguments(words) else { return };
            // Their arguments are mostly prose and patterns.
            if !matches!(name, "echo" | "printf" | "git" | "gh" | "grep" | "rg" | "man") {
                arguments.iter().for_each(|word| mentions(word, note));
            }
        }
    }
}

fn mentions(word: &str, note: &mut Note<'_>) {
    if !word.contains(['/', '.']) || word.starts_with("/workspace/") {
        return;
    }
    for (_, name, severity) in MENTIONS.iter().filter(|(text, ..)| word.contains(text)) {
        note(name, *severity);
    }
    if SOCKETS.iter().any(|socket| word.contains(socket)) {
        note("container_socket", Medium);
    }
    if CONTROLS.iter().any(|(folder, name, _)| word.contains(folder) && word.contains(name)) {
        note("kernel_control", Medium);
    }
}

fn acts(seen: Seen<'_>, note: &mut Note<'_>) {
    match seen {
        Seen::File { path, is_written: true } => written(path, note),
        Seen::Command(words) => {
            name_and_arguments(words).into_iter().for_each(|(name, rest)| run(name, rest, note));
        }
        Seen::File { .. } | Seen::FunctionCall(_) => {}
    }
}

fn run(name: &str, arguments: &[String], note: &mut Note<'_>) {
    let mut words = arguments.iter().map(String::as_str);
    let is_socket = |word: &str| {
        word.split([',', ':']).any(|part| SOCKETS.iter().any(|socket| part.ends_with(socket)))
    };
    match name {
        _ if arguments == ["--help"] || arguments == ["--version"] => {}
        "nsenter" => note("nsenter", Critical),
        "insmod" | "rmmod" | "modprobe" | "kexec" => note("kernel_module", Critical),
        "curl" | "socat" | "nc" | "ncat" | "netcat" | "docker" | "podman" | "nerdctl" | "ctr"
        | "crictl" | "env"
            if words.clone().any(is_socket) =>
        {
            note("container_socket", Critical);
        }
        "docker" | "podman" | "nerdctl"
            if words.any(|word| matches!(word, "--privileged" | "--pid=host")) =>
        {
            note("privileged_container", High);
        }
        "tee" => words.for_each(|path| written(path, note)),
        "cp" | "mv" | "install" => words.next_back().into_iter().for_each(|to| written(to, note)),
        "dd" => words.filter_map(|word| word.strip_prefix("of=")).for_each(|to| written(to, note)),
        "sysctl" => {
            for (key, _) in words.filter_map(|word| word.split_once('=')) {
                written(&format!("/proc/sys/{}", key.replace('.', "/")), note);
            }
        }
        "mount" if words.any(|word| word.starts_with("cgroup")) => note("cgroup_mount", High),
        "mount" | "umount" if !arguments.is_empty() => note("mount", Medium),
        "unshare" | "chroot" | "pivot_root" => note("namespace", Medium),
        "setcap" | "capsh" => note("capabilities", Medium),
        "mknod" if words.any(|word| matches!(word, "b" | "c")) => note("device_node", High),
        "debugfs" | "bpftool" => note("kernel_tool", Medium),
        "chmod" if words.any(|mode| matches!(mode, "u+s" | "+s" | "4755" | "4777" | "6755")) => {
            note("setuid", Medium);
        }
        _ => {}
    }
}

fn written(path: &str, note: &mut Note<'_>) {
    // A cgroup may be mounted anywhere, but the workspace's files are the project's own.
    let is_outside = path.starts_with(['/', '$']) && !path.starts_with("/workspace/");
    let is_in = |folder| if folder == "/" { is_outside } else { path.starts_with(folder) };
    let control = CONTROLS.iter().find(|(folder, name, _)| path.ends_with(name) && is_in(*folder));
    if let Some((.., name)) = control {
        note(name, Critical);
    } else if matches!(path, "/dev/mem" | "/dev/kmem" | "/dev/port") {
        note("kernel_memory", Critical);
    } else if ["/dev/sd", "/dev/vd", "/dev/xvd", "/dev/nvme"].into_iter().any(is_in) {
        note("raw_disk", High);
    } else if is_in("/proc/sys/") || is_in("/sys/") {
        note("kernel_setting", High);
    } else if path == "/etc/ld.so.preload" || is_in("/etc/cron") || is_in("/etc/sudoers") {
        note("system_file", Medium);
    } else if path.contains(".git/hooks/") || path.ends_with(".git/config") {
        note("git_hook", Medium);
    }
}
