//! The users of a sandbox: the one that a call acts as, and the names of files' owners.
//!
//! As at E2B, a command runs as the user that its call names. A file call keeps the sandbox's own
//! rights. Its user decides only where `~` is, and who owns what the call creates.

use std::collections::HashMap;

use cagekit::{Error, FileInfo, SandboxHandle};
use cagekit_core::text::quoted;

use super::{filesystem, paths, unsupported};
use crate::service::failure::{Failure, Result};
use crate::service::tenant::WorkspaceUser;

/// The ordinary user of E2B's sandboxes.
pub(super) const DEFAULT_USER: WorkspaceUser = WorkspaceUser { name: "user", home: "/home/user" };

/// Adds that account to a system that lacks it, with the first free id, and gives it its home. That
/// last step fails where root has only one id, and the account is then of no use anyway.
const ADD_USER_SCRIPT: &str = r#"
grep -q "^$1:" /etc/passwd && exit
id=1000
while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
echo "$1:x:$id:$id::$2:/bin/sh" >>/etc/passwd
echo "$1:x:$id:" >>/etc/group
mkdir -p "$2" && chown "$id:$id" "$2"
"#;

/// Gives root's sandbox the ordinary user too, whom programs that were written for E2B may name.
pub(super) async fn add_to_root_sandbox(sandbox: &SandboxHandle) -> Result<()> {
    if sandbox.policy().user.is_root() {
        let WorkspaceUser { name, home } = DEFAULT_USER;
        // If the script fails, a call that names the user is told that there is none.
        sandbox.run(["/bin/sh", "-c", ADD_USER_SCRIPT, "sh", name, home]).await?;
    }
    Ok(())
}

/// How much is read of `/etc/passwd` and of `/etc/group`, which the sandbox may have written.
const MAX_DATABASE_BYTES: u64 = 256 << 10;

/// The user that a call acts as.
pub(super) struct ActingUser {
    /// The name, unless it is the sandbox's own user.
    pub(super) other_name: Option<String>,
    home: String,
    /// The argument for `chown`, unless it is the sandbox's own user.
    owner: Option<String>,
}

impl ActingUser {
    /// Looks up the user that a call names. Only a sandbox whose `user` is root has any but its own.
    pub(super) async fn find(sandbox: &SandboxHandle, name: Option<&str>) -> Result<Self> {
        let policy = sandbox.policy();
        let own = Self { other_name: None, home: policy.home_inside().to_owned(), owner: None };
        let Some(name) = name.filter(|&name| name != policy.user.name()) else { return Ok(own) };
        if !policy.user.is_root() {
            if name == DEFAULT_USER.name {
                return Ok(own);
            }
            let name = quoted(name);
            return Err(unsupported(format!(
                "the user {name} unless the profile's `user` is root"
            )));
        }

        for line in read_database(sandbox, "/etc/passwd").await?.lines() {
            let fields: Vec<&str> = line.split(':').collect();
            if let [account, _, uid, gid, _, home, ..] = fields[..]
                && account == name
                && let (Ok(uid), Ok(gid)) = (uid.parse::<u32>(), gid.parse::<u32>())
            {
                let owner = Some(format!("{uid}:{gid}"));
                return Ok(Self {
                    other_name: Some(name.to_owned()),
                    home: home.to_owned(),
                    owner,
                });
            }
        }
        let cause = format!("the sandbox has no user {}", quoted(name));
        Err(Failure::invalid(cause, "add it with `useradd`, or name none"))
    }

    pub(super) fn home(&self) -> &str {
        &self.home
    }

    /// Returns the paths that creating the absolute `path` would create: itself and the folders above
    /// it, as far as they are missing. The list is empty for the sandbox's own user, who owns them
    /// anyway.
    pub(super) async fn missing_paths(&self, sandbox: &SandboxHandle, path: &str) -> Vec<String> {
        let mut missing = Vec::new();
        let mut path = path;
        while self.owner.is_some()
            && path != "/"
            && sandbox.files().lstat(path).await.is_err_and(|error| error.code() == "ENOENT")
        {
            missing.push(path.to_owned());
            path = paths::parent(path);
        }
        missing
    }

    /// Makes this user the owner of paths from [`missing_paths`](Self::missing_paths).
    pub(super) async fn take_over(&self, sandbox: &SandboxHandle, paths: &[String]) -> Result<()> {
        let Some(owner) = &self.owner else { return Ok(()) };
        if paths.is_empty() {
            return Ok(());
        }
        let mut argv = vec!["chown", "-h", owner];
        argv.extend(paths.iter().map(String::as_str));
        filesystem::run_command(sandbox, &argv).await
    }
}

/// The names that a sandbox has for user and group ids.
pub(super) struct OwnerNames {
    users: HashMap<u32, String>,
    groups: HashMap<u32, String>,
}

impl OwnerNames {
    pub(super) async fn read(sandbox: &SandboxHandle) -> Result<Self> {
        let users = names_by_id(&read_database(sandbox, "/etc/passwd").await?);
        let groups = names_by_id(&read_database(sandbox, "/etc/group").await?);
        Ok(Self { users, groups })
    }

    /// Returns a file's user and group. An id that has no name is written as a number, as `ls` does.
    pub(super) fn of(&self, file: &FileInfo) -> (String, String) {
        let Some((uid, gid)) = file.owner else { return Default::default() };
        let user = self.users.get(&uid).cloned().unwrap_or_else(|| uid.to_string());
        let group = self.groups.get(&gid).cloned().unwrap_or_else(|| gid.to_string());
        (user, group)
    }
}

/// Parses `/etc/passwd` or `/etc/group`. Both have the name first and the id third.
fn names_by_id(database: &str) -> HashMap<u32, String> {
    /// A listing repeats each name for up to 100,000 files, so a longer name is left out.
    const MAX_NAME_BYTES: usize = 64;

    let mut names = HashMap::new();
    for line in database.lines() {
        let mut fields = line.split(':');
        if let (Some(name), Some(id)) = (fields.next(), fields.nth(1))
            && let Ok(id) = id.parse()
            && name.len() <= MAX_NAME_BYTES
        {
            names.entry(id).or_insert_with(|| name.to_owned());
        }
    }
    names
}

/// Reads a list of accounts. One that the sandbox lacks is empty.
async fn read_database(sandbox: &SandboxHandle, path: &str) -> Result<String> {
    match sandbox.files().read_range(path, 0, MAX_DATABASE_BYTES).await {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(Error::File(_)) => Ok(String::new()),
        Err(error) => Err(error.into()),
    }
}
