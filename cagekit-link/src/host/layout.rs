//! The paths, the user and the environment inside a sandbox. They are the same on every backend.

use std::collections::BTreeMap;

use cagekit_core::policy::{DEFAULT_PATH, ResolvedPolicy, SandboxUser};

/// The default working directory. If the policy's `workdir` is another, this is a symlink to it.
pub const WORKSPACE: &str = "/workspace";

/// The ordinary user's name.
pub const USER: &str = "agent";

/// The ordinary user's home folder.
pub const HOME: &str = cagekit_core::DEFAULT_HOME;

/// The sandbox's host name.
pub const HOSTNAME: &str = "sandbox";

/// The upper limit on the memory that [`private_bytes`] keeps free for commands.
const MAX_RESERVED_MEMORY: u64 = 64 << 20;

/// The writable folders that belong to the sandbox alone, with their modes. The workspace is one
/// of them unless it is a host folder.
pub fn private_folders(policy: &ResolvedPolicy) -> Vec<(&'static str, u32)> {
    let mut folders = vec![("/tmp", 0o1777), ("/var/tmp", 0o1777), ("/dev/shm", 0o1777)];
    if !policy.has_home_link {
        folders.push((policy.user.home(), 0o700));
    }
    if policy.workspace.is_none() {
        folders.push((WORKSPACE, 0o755));
    }
    folders
}

/// Like [`private_folders`], for a backend that puts the workspace at the policy's `workdir`.
pub fn private_folders_with_workdir(policy: &ResolvedPolicy) -> Vec<(&str, u32)> {
    let mut folders: Vec<(&str, u32)> = private_folders(policy);
    for (path, _mode) in &mut folders {
        if *path == WORKSPACE {
            *path = &policy.workdir;
        }
    }
    folders
}

/// How many bytes the private folders may hold together.
///
/// Private files count as memory, so the result is less than the memory limit. When the disk is
/// full, a command must still be able to run and delete files.
pub fn private_bytes(policy: &ResolvedPolicy) -> u64 {
    let memory = policy.memory.bytes();
    let reserved = (memory / 4).min(MAX_RESERVED_MEMORY);
    policy.disk.bytes().min(memory - reserved)
}

/// The path and content of each file in `/etc` that must describe the sandbox and not the host.
/// `uid` and `gid` are the ids of the sandbox's user.
pub fn identity_files(uid: u32, gid: u32) -> Vec<(&'static str, String)> {
    identity_files_with(USER, HOME, uid, gid)
}

/// Like [`identity_files`], with the name and the home folder that the policy gives the user.
#[doc(hidden)]
pub fn identity_files_for(
    policy: &ResolvedPolicy,
    uid: u32,
    gid: u32,
) -> Vec<(&'static str, String)> {
    let home = if policy.has_home_link { &policy.workdir } else { HOME };
    identity_files_with(policy.account, home, uid, gid)
}

fn identity_files_with(name: &str, home: &str, uid: u32, gid: u32) -> Vec<(&'static str, String)> {
    vec![
        (
            "/etc/passwd",
            format!(
                "root:x:0:0:root:/root:/bin/sh\n{name}:x:{uid}:{gid}:{name}:{home}:/bin/sh\n\
                 nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
            ),
        ),
        ("/etc/group", format!("root:x:0:\n{name}:x:{gid}:\nnogroup:x:65534:\n")),
        ("/etc/hostname", format!("{HOSTNAME}\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost\n")),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".to_owned()),
    ]
}

/// Like [`identity_files`], for a sandbox whose user is root. The accounts are only for an image that
/// has none.
pub fn identity_files_of_root() -> Vec<(&'static str, String)> {
    let mut files = identity_files(0, 0);
    for (path, content) in &mut files {
        if matches!(*path, "/etc/passwd" | "/etc/group") {
            let others = content.split_inclusive('\n').filter(|line| !line.starts_with(USER));
            *content = others.collect();
        }
    }
    files
}

/// The environment that the ordinary user's commands start with, before the policy adds to it.
pub fn base_env() -> BTreeMap<String, String> {
    base_env_of(SandboxUser::Agent, &BTreeMap::new())
}

/// Like [`base_env`], for an image that sets the variables in `image_env`.
pub fn base_env_in_image(image_env: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    base_env_of(SandboxUser::Agent, image_env)
}

/// The environment that `user`'s commands start with, in an image that sets the variables in
/// `image_env`. The image cannot change the user or the home folder.
pub fn base_env_of(
    user: SandboxUser,
    image_env: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let home = user.home();
    let path = DEFAULT_PATH.replace(HOME, home);
    let name = user.name();
    let defaults =
        [("PATH", &*path), ("HOME", home), ("USER", name), ("LOGNAME", name), ("LANG", "C.UTF-8")];
    let mut env = BTreeMap::from(defaults.map(|(name, value)| (name.to_owned(), value.to_owned())));
    for (name, value) in image_env {
        if !matches!(name.as_str(), "HOME" | "USER" | "LOGNAME") {
            env.insert(name.clone(), value.clone());
        }
    }
    if let Some(path) = image_env.get("PATH") {
        env.insert("PATH".to_owned(), format!("{path}:{home}/.local/bin"));
    }
    env
}
