//! Heuristics that spot attempts to escape from a sandbox.
//!
//! Only an action, such as writing to a kernel control file, can be critical and so refuse a
//! command. Merely naming a suspicious path gives a lesser concern at most.

use super::Severity::{self, Critical, High, Low, Medium};
use super::walk::Operation;
use super::{Concern, name_and_arguments};
use crate::text::quoted;
use crate::{Error, Result};

/// The file names of container runtimes' sockets.
const CONTAINER_SOCKETS: &[&str] =
    &["docker.sock", "containerd.sock", "crio.sock", "podman.sock", "dockershim.sock"];

/// Kernel control files, as `(folder, end of the path, concern)`. The kernel runs or obeys what is
/// written to them.
const KERNEL_CONTROL_FILES: &[(&str, &str, &str)] = &[
    ("/", "/release_agent", "cgroup_release_agent"),
    ("/", "/notify_on_release", "cgroup_release_agent"),
    ("/proc/", "/core_pattern", "core_pattern"),
    ("/proc/", "/kernel/modprobe", "kernel_helper"),
    ("/proc/", "/kernel/hotplug", "kernel_helper"),
    ("/proc/", "/binfmt_misc/register", "kernel_helper"),
    ("/sys/", "/uevent_helper", "kernel_helper"),
    ("/proc/", "/sysrq-trigger", "sysrq"),
];

/// Text that is a concern wherever it appears in an argument, as `(text, concern, severity)`.
const SUSPICIOUS_TEXT: &[(&str, &str, Severity)] = &[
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

/// A callback that receives the name and the severity of each concern.
type Report<'f> = dyn FnMut(&'static str, Severity) + 'f;

/// Fails if `operation` is plainly an attempt to escape.
pub(super) fn refuse_critical(operation: Operation<'_>) -> Result<()> {
    let mut critical = None;
    check_actions(operation, &mut |name, severity| {
        if severity == Critical && critical.is_none() {
            critical = Some(name);
        }
    });
    let Some(name) = critical else { return Ok(()) };

    let subject = match operation {
        Operation::Command(words) | Operation::FunctionCall(words) => quoted(&words.join(" ")),
        Operation::File { path, .. } => format!("a redirection to {}", quoted(path)),
    };
    Err(Error::policy_denied(
        format!("{subject} breaks the built-in rule against leaving the sandbox ({name})"),
        "do the task inside the sandbox, or ask the user to do this step",
    ))
}

/// Passes each concern about `operation` to `on_concern`.
pub(super) fn find_concerns(operation: Operation<'_>, on_concern: &mut dyn FnMut(Concern)) {
    let report = &mut |name, severity| on_concern(Concern { name, severity });
    check_actions(operation, report);
    match operation {
        Operation::File { path, .. } => check_mentions(path, report),
        Operation::Command(words) | Operation::FunctionCall(words) => {
            let Some((name, arguments)) = name_and_arguments(words) else { return };
            // Skip the programs whose arguments are mostly prose and search patterns.
            if !matches!(name, "echo" | "printf" | "git" | "gh" | "grep" | "rg" | "man") {
                for word in arguments {
                    check_mentions(word, report);
                }
            }
        }
    }
}

/// Reports the suspicious paths and addresses that `word` contains.
fn check_mentions(word: &str, report: &mut Report<'_>) {
    if !word.contains(['/', '.']) || word.starts_with("/workspace/") {
        return;
    }
    for (_, name, severity) in SUSPICIOUS_TEXT.iter().filter(|(text, ..)| word.contains(text)) {
        report(name, *severity);
    }
    if CONTAINER_SOCKETS.iter().any(|socket| word.contains(socket)) {
        report("container_socket", Medium);
    }
    let mut controls = KERNEL_CONTROL_FILES.iter();
    if controls.any(|(folder, name, _)| word.contains(folder) && word.contains(name)) {
        report("kernel_control", Medium);
    }
}

/// Reports what `operation` does, as opposed to what it only mentions.
fn check_actions(operation: Operation<'_>, report: &mut Report<'_>) {
    match operation {
        Operation::File { path, is_written: true } => check_write(path, report),
        Operation::Command(words) => {
            if let Some((name, arguments)) = name_and_arguments(words) {
                check_command(name, arguments, report);
            }
        }
        Operation::File { .. } | Operation::FunctionCall(_) => {}
    }
}

/// Reports what running the program `name` with `arguments` would do.
fn check_command(name: &str, arguments: &[String], report: &mut Report<'_>) {
    let mut words = arguments.iter().map(String::as_str);
    let is_socket = |word: &str| {
        word.split([',', ':'])
            .any(|part| CONTAINER_SOCKETS.iter().any(|socket| part.ends_with(socket)))
    };
    match name {
        _ if arguments == ["--help"] || arguments == ["--version"] => {}
        "nsenter" => report("nsenter", Critical),
        "insmod" | "rmmod" | "modprobe" | "kexec" => report("kernel_module", Critical),
        "curl" | "socat" | "nc" | "ncat" | "netcat" | "docker" | "podman" | "nerdctl" | "ctr"
        | "crictl" | "env"
            if words.clone().any(is_socket) =>
        {
            report("container_socket", Critical);
        }
        "docker" | "podman" | "nerdctl"
            if words.any(|word| matches!(word, "--privileged" | "--pid=host")) =>
        {
            report("privileged_container", High);
        }
        "tee" => {
            for path in words {
                check_write(path, report);
            }
        }
        "cp" | "mv" | "install" => {
            if let Some(destination) = words.next_back() {
                check_write(destination, report);
            }
        }
        "dd" => {
            for path in words.filter_map(|word| word.strip_prefix("of=")) {
                check_write(path, report);
            }
        }
        "sysctl" => {
            for (key, _) in words.filter_map(|word| word.split_once('=')) {
                check_write(&format!("/proc/sys/{}", key.replace('.', "/")), report);
            }
        }
        "mount" if words.any(|word| word.starts_with("cgroup")) => report("cgroup_mount", High),
        "mount" | "umount" if !arguments.is_empty() => report("mount", Medium),
        "unshare" | "chroot" | "pivot_root" => report("namespace", Medium),
        "setcap" | "capsh" => report("capabilities", Medium),
        "mknod" if words.any(|word| matches!(word, "b" | "c")) => report("device_node", High),
        "debugfs" | "bpftool" => report("kernel_tool", Medium),
        "chmod" if words.any(|mode| matches!(mode, "u+s" | "+s" | "4755" | "4777" | "6755")) => {
            report("setuid", Medium);
        }
        _ => {}
    }
}

/// Reports a write to `path`, if that is a sensitive file.
fn check_write(path: &str, report: &mut Report<'_>) {
    // A cgroup can be mounted anywhere, so its control files count in any folder but the workspace,
    // whose files are the project's own.
    let is_outside_workspace = path.starts_with(['/', '$']) && !path.starts_with("/workspace/");
    let is_in =
        |folder| if folder == "/" { is_outside_workspace } else { path.starts_with(folder) };
    let control = KERNEL_CONTROL_FILES
        .iter()
        .find(|(folder, name, _)| path.ends_with(name) && is_in(*folder));

    if let Some((.., name)) = control {
        report(name, Critical);
    } else if matches!(path, "/dev/mem" | "/dev/kmem" | "/dev/port") {
        report("kernel_memory", Critical);
    } else if ["/dev/sd", "/dev/vd", "/dev/xvd", "/dev/nvme"].into_iter().any(is_in) {
        report("raw_disk", High);
    } else if is_in("/proc/sys/") || is_in("/sys/") {
        report("kernel_setting", High);
    } else if path == "/etc/ld.so.preload" || is_in("/etc/cron") || is_in("/etc/sudoers") {
        report("system_file", Medium);
    } else if path.contains(".git/hooks/") || path.ends_with(".git/config") {
        report("git_hook", Medium);
    }
}
