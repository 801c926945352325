//! Where the caller's own git settings are: its files, and its variables.

use std::env;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::config::Setting;
use crate::Result;
use crate::host::{WritableGrants, path_in_variable};

/// The user's files. A variable that replaces one may be unset in the user's next shell, so the
/// usual places always count.
pub(super) fn user_files() -> Vec<PathBuf> {
    let mut files = Vec::from_iter(path_in_variable("GIT_CONFIG_GLOBAL"));
    files.extend(path_in_variable("XDG_CONFIG_HOME").map(|folder| folder.join("git/config")));
    if let Some(home) = env::home_dir() {
        files.extend([home.join(".config/git/config"), home.join(".gitconfig")]);
    }
    files
}

/// The system's files. A git that was installed outside `/usr` has one below its own prefix.
pub(super) fn system_files(writable: &WritableGrants) -> Result<Vec<PathBuf>> {
    let mut files = Vec::from_iter(path_in_variable("GIT_CONFIG_SYSTEM"));
    files.push("/etc/gitconfig".into());
    for git in writable.programs_on_path(Path::new("git"))? {
        files.extend(git.written.ancestors().nth(2).map(|prefix| prefix.join("etc/gitconfig")));
    }
    Ok(files)
}

/// The settings in `GIT_CONFIG_KEY_n`, and those that `git -c` passes to the programs it starts.
pub(super) fn settings_in_variables() -> Vec<Setting> {
    let mut settings = Vec::new();
    for number in 0_usize.. {
        let Ok(name) = env::var(format!("GIT_CONFIG_KEY_{number}")) else { break };
        let value = env::var_os(format!("GIT_CONFIG_VALUE_{number}")).unwrap_or_default();
        settings.extend(Setting::from_dotted(&name, value.into_vec()));
    }
    // Each is `'name'='value'`, or in older releases `'name=value'`.
    let passed = env::var("GIT_CONFIG_PARAMETERS").unwrap_or_default();
    for quoted in passed.split("' '") {
        let unquoted = quoted.replace(r"'\''", "\0").replace('\'', "").replace('\0', "'");
        if let Some((name, value)) = unquoted.split_once('=') {
            settings.extend(Setting::from_dotted(name, value.into()));
        }
    }
    if let Some(folder) = env::var_os("GIT_TEMPLATE_DIR") {
        settings.extend(Setting::from_dotted("init.templatedir", folder.into_vec()));
    }
    settings
}

/// The path that a setting names, with `~` and `~user` filled in. It may be relative.
pub(super) fn expand(value: &Path, writable: &WritableGrants) -> Result<PathBuf> {
    let value = match value.to_str().and_then(|text| text.strip_prefix(":(optional)")) {
        Some(rest) => Path::new(rest),
        None => value,
    };
    let mut parts = value.iter();
    let user = parts.next().and_then(|first| first.to_str()?.strip_prefix('~'));
    let home = match user {
        None => None,
        Some("") => env::home_dir(),
        Some(user) => home_of(user, writable)?,
    };
    Ok(home.map_or_else(|| value.to_owned(), |home| home.join(parts.as_path())))
}

fn home_of(user: &str, writable: &WritableGrants) -> Result<Option<PathBuf>> {
    let accounts = writable.read("the list of accounts", Path::new("/etc/passwd"))?;
    let accounts = String::from_utf8_lossy(accounts.as_deref().unwrap_or_default());
    let account = accounts.lines().find(|line| line.split(':').next() == Some(user));
    Ok(account.and_then(|line| line.split(':').nth(5)).map(PathBuf::from))
}
