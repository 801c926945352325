//! What a sandbox looks like inside, on every backend.

use std::collections::BTreeMap;

use cagekit_core::policy::{DEFAULT_PATH, ResolvedPolicy};

/// The working directory.
pub const WORKSPACE: &str = "/workspace";

/// The sandbox user's name.
pub const USER: &str = "agent";

/// The sandbox user's home folder.
pub const HOME: &str = cagekit_core::USUAL_HOME;

/// The sandbox's host name.
pub const HOSTNAME: &str = "sandbox";

/// The writable folders that belong to the sandbox alone, with their modes. The workspace is one
/// of them unless it is a host folder.
pub fn private_folders(policy: &ResolvedPolicy) -> Vec<(&'static str, u32)> {
    let mut folders =
        vec![("/tmp", 0o1777), ("/var/tmp", 0o1777), ("/dev/shm", 0o1777), (HOME, 0o700)];
    folders.extend(policy.workspace.is_none().then_some((WORKSPACE, 0o755)));
    folders
}

/// How many bytes the private folders may hold together.
///
/// They live in memory, so some is held back: with a full disk, a command must still be able to run
/// and free it.
pub fn private_bytes(policy: &ResolvedPolicy) -> u64 {
    let memory = policy.memory.bytes();
    policy.disk.bytes().min(memory - (memory / 4).min(64 << 20))
}

/// The files of `/etc` that describe the sandbox and not the host, for a user with these ids.
pub fn identity_files(uid: u32, gid: u32) -> Vec<(&'static str, String)> {
    vec![
        (
            "/etc/passwd",
            format!(
                "root:x:0:0:root:/root:/bin/sh\n{USER}:x:{uid}:{gid}:{USER}:{HOME}:/bin/sh\n\
                 nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
            ),
        ),
        ("/etc/group", format!("root:x:0:\n{USER}:x:{gid}:\nnogroup:x:65534:\n")),
        ("/etc/hostname", format!("{HOSTNAME}\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost\n")),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".to_owned()),
    ]
}

/// The environment that commands start with, before the policy adds to it.
pub fn base_env() -> BTreeMap<String, String> {
    [("PATH", DEFAULT_PATH), ("HOME", HOME), ("USER", USER), ("LOGNAME", USER), ("LANG", "C.UTF-8")]
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into()
}

/// The same for an image that sets `image_env`. The user and the home folder stay the sandbox's.
pub fn base_env_in_image(image_env: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut env = base_env();
    let own = ["HOME", "USER", "LOGNAME"];
    env.extend(image_env.clone().into_iter().filter(|(name, _)| !own.contains(&name.as_str())));
    env.extend(
        image_env.get("PATH").map(|path| ("PATH".to_owned(), format!("{path}:{HOME}/.local/bin"))),
    );
    env
}
