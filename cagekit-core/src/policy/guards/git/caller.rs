//! Finds the git settings of the user who runs cagekit: the config files, and the environment
//! variables.

use std::env;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::config::Setting;
use crate::Result;
use crate::host::{WritableGrants, path_in_variable, xdg_folder};

/// The user's config files. The usual places always count, even if a variable replaces one, because
/// the variable may be unset in the user's next shell.
pub(super) fn user_files() -> Vec<PathBuf> {
    let mut files = Vec::new();
    if let Some(file) = path_in_variable("GIT_CONFIG_GLOBAL") {
        files.push(file);
    }
    if let Some(folder) = path_in_variable("XDG_CONFIG_HOME") {
        files.push(folder.join("git/config"));
    }
    if let Some(home) = env::home_dir() {
        files.extend([home.join(".config/git/config"), home.join(".gitconfig")]);
    }
    files
}

/// The system's and the user's config files that git would read now, in its order.
pub(super) fn files_in_effect() -> Vec<PathBuf> {
    let mut files = Vec::new();
    let no_system = env::var_os("GIT_CONFIG_NOSYSTEM").unwrap_or_default().into_vec();
    if Setting::new("", None, no_system).is_false() {
        match env::var_os("GIT_CONFIG_SYSTEM") {
            Some(file) => files.push(file.into()),
            None => files.push("/etc/gitconfig".into()),
        }
    }
    if let Some(file) = env::var_os("GIT_CONFIG_GLOBAL") {
        files.push(file.into());
    } else {
        files.extend(xdg_file("config"));
        files.extend(env::home_dir().map(|home| home.join(".gitconfig")));
    }
    files.retain(|file: &PathBuf| !file.as_os_str().is_empty());
    files
}

/// The path of a file in git's folder below `XDG_CONFIG_HOME`.
pub(super) fn xdg_file(name: &str) -> Option<PathBuf> {
    Some(xdg_folder("XDG_CONFIG_HOME", ".config")?.join("git").join(name))
}

/// The system's config files. A git that was installed outside `/usr` has one below its own prefix.
pub(super) fn system_files(writable: &WritableGrants) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if let Some(file) = path_in_variable("GIT_CONFIG_SYSTEM") {
        files.push(file);
    }
    files.push("/etc/gitconfig".into());
    for git in writable.programs_on_path(Path::new("git"))? {
        // The program is `PREFIX/bin/git`.
        if let Some(prefix) = git.written.ancestors().nth(2) {
            files.push(prefix.join("etc/gitconfig"));
        }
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

    // Each entry is `'name'='value'`, or `'name=value'` in older releases of git. A quote inside
    // one is written `'\''`. NUL stands in for those while the other quotes are removed.
    let parameters = env::var("GIT_CONFIG_PARAMETERS").unwrap_or_default();
    for quoted in parameters.split("' '") {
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

/// Returns the path that a setting names, with `~` and `~user` expanded and git's `:(optional)`
/// prefix removed. The path may be relative.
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

/// Looks up a user's home folder in `/etc/passwd`.
fn home_of(user: &str, writable: &WritableGrants) -> Result<Option<PathBuf>> {
    const HOME_FIELD: usize = 5;
    let accounts = writable.read("the list of accounts", Path::new("/etc/passwd"))?;
    let accounts = String::from_utf8_lossy(accounts.as_deref().unwrap_or_default());
    let account = accounts.lines().find(|line| line.split(':').next() == Some(user));
    Ok(account.and_then(|line| line.split(':').nth(HOME_FIELD)).map(PathBuf::from))
}
