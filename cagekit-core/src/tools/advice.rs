//! The notes that tell a model why a command failed, and what to do instead of retrying it.

use crate::Limit;
use crate::policy::ResolvedPolicy;

/// Explains to a model each failure in `output` that a guard on a host folder, or the read-only
/// system, may have caused.
pub fn guard_advice(output: &str, policy: &ResolvedPolicy) -> Vec<String> {
    let explanations = policy.explain_output(output).into_iter();
    let mut notes: Vec<String> = explanations
        .map(|text| format!("[{text}. Only the user can lift that, so do not retry.]"))
        .collect();
    if notes.is_empty() && !policy.user.is_root() {
        notes.extend(output.lines().find_map(system_advice).map(str::to_owned));
    }
    notes
}

const GLOBAL_INSTALL_ADVICE: &str = "[The system is read-only, so a global install cannot work. Do \
     not retry. Install in the workspace without -g and run it with npx, or add `--prefix ~/.local`.]";

/// Advises against a script's `npm install -g`. That can fail for another reason first, such as the
/// network, and curing that one would not help.
pub(super) fn global_install_advice(script: &str, policy: &ResolvedPolicy) -> Option<&'static str> {
    let is_global_install = |command: &str| {
        let words: Vec<&str> = command.split_whitespace().collect();
        let has_any = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
        words.first() == Some(&"npm")
            && has_any(&["i", "install", "add"])
            && has_any(&["-g", "--global"])
    };
    let names_prefix = |text: &str| text.to_lowercase().contains("prefix");
    let has_own_prefix = names_prefix(script) || policy.env.keys().any(|name| names_prefix(name));
    let applies = !policy.user.is_root() && !has_own_prefix;
    (applies && script.split([';', '&', '|', '\n']).any(is_global_install))
        .then_some(GLOBAL_INSTALL_ADVICE)
}

/// Recognises the error of a program that tried to change the system, or to become root.
fn system_advice(line: &str) -> Option<&'static str> {
    let has_any = |texts: &[&str]| texts.iter().any(|text| line.contains(text));
    let is_missing = |programs: &[&str]| {
        line.ends_with("not found")
            && programs.iter().any(|program| line.contains(&format!(" {program}: ")))
    };

    // Bare mode has no read-only mounts, and denies permission instead.
    let is_refused_write = has_any(&["Read-only file system", "read-only file system"])
        || line.ends_with("Permission denied") && has_any(&["cannot create", "cannot touch"]);

    if (line.starts_with("sudo: ") || line.starts_with("su: ")) && has_any(&SUDO_ERRORS)
        || is_missing(&["sudo"])
    {
        Some(
            "[This sandbox has no root user and its system is read-only, so sudo and su cannot \
             work. Do not retry. Run the command without sudo, and keep files in the workspace or \
             the home folder. Only the user can give root, with `user = \"root\"` and an image.]",
        )
    } else if line.starts_with("E: ") && has_any(&APT_ERRORS)
        || has_any(&["requires superuser privilege", "Unable to lock database"])
        || is_missing(&["apt-get", "apt", "apk", "dnf", "yum"])
    {
        Some(
            "[The system is read-only and there is no root user, so system packages cannot be \
             installed. Do not retry. Use a pip or npm package instead, or unpack the program in \
             the home folder. Only the user can change that, with `user = \"root\"` and an image.]",
        )
    } else if line.starts_with("npm ")
        && has_any(&["mkdir '/usr", "access '/usr", "lib/node_modules"])
        && has_any(&["EROFS", "EACCES", "ENOENT"])
    {
        Some(GLOBAL_INSTALL_ADVICE)
    } else if line.contains("error: externally-managed-environment") {
        Some(
            "[The system is read-only, so pip cannot install there. Use package_install if you \
             have it, or a virtual environment: `python3 -m venv .venv`.]",
        )
    } else if is_refused_write && has_any(&SYSTEM_FOLDERS) {
        Some(
            "[The system is read-only, so do not retry. Write in the workspace, the home folder or \
             /tmp instead, such as with `--prefix ~/.local`.]",
        )
    } else {
        None
    }
}

/// Parts of the errors that sudo and su give when they cannot become root.
const SUDO_ERRORS: [&str; 7] = [
    "no new privileges",
    "uid",
    "unable to",
    "password",
    "Authentication",
    "permitted",
    "does not exist",
];

/// Parts of the errors that apt gives when it cannot change the system, or cannot see its state.
const APT_ERRORS: [&str; 7] = [
    "lock",
    "Unable to locate package",
    "List directory",
    "packaging system",
    "/etc/apt",
    "/var/lib/",
    "Error reading the CPU table",
];

const SYSTEM_FOLDERS: [&str; 5] = ["/usr/", "/etc/", "/opt/", "/var/", "/bin/"];

/// Tells a model which limit was reached, and what it can do about that.
pub fn limit_advice(limit: Limit, policy: &ResolvedPolicy) -> String {
    let (value, remedy) = match limit {
        Limit::Memory => (policy.memory.to_string(), "Work on less data at a time."),
        Limit::Processes => (policy.processes.to_string(), "Run fewer processes and threads."),
        Limit::Disk => (policy.disk.to_string(), "Remove files that are no longer needed."),
    };
    format!("[The sandbox's {limit} limit ({value}) was reached. {remedy}]")
}
