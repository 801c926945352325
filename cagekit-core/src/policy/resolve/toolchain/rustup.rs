//! Handles rustup's proxies: programs such as `cargo` that are links to `rustup`, and find the real
//! tool through `RUSTUP_HOME`.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::requirements::Requirements;
use super::{AGENT_HOME, PATH_LABEL};
use crate::Result;
use crate::host::{WritableGrants, path_in_variable};

const PROXIES: &[&str] = &[
    "cargo",
    "cargo-clippy",
    "cargo-fmt",
    "clippy-driver",
    "rustc",
    "rustdoc",
    "rustfmt",
    "rustup",
];

/// If `program` is a rustup proxy, adds the other proxies, the toolchains and rustup's variables.
pub(super) fn add(requirements: &mut Requirements<'_>, program: &Path) -> Result<()> {
    let writable = requirements.writable;
    if requirements.variables.contains_key("RUSTUP_HOME") && requirements.is_mounted(program) {
        return Ok(());
    }
    let rustup_id = file_id(&program.with_file_name("rustup"), writable)?;
    if rustup_id.is_none() || file_id(program, writable)? != rustup_id {
        return Ok(());
    }

    let home = path_in_variable("RUSTUP_HOME").or_else(|| Some(env::home_dir()?.join(".rustup")));
    let Some(home) = home else { return Ok(()) };
    let home = writable.follow_unless_planted(PATH_LABEL, &home)?;
    // A sandbox could have made a program of its own look like a proxy. That must not expose a
    // rustup home outside the writable grants.
    if writable.could_write(program) && !writable.could_write(&home.real) {
        return Ok(());
    }

    for proxy in PROXIES.iter().map(|name| program.with_file_name(name)) {
        if !requirements.is_mounted(&proxy) && file_id(&proxy, writable)? == rustup_id {
            requirements.add_program(&proxy)?;
        }
    }
    for part in ["settings.toml", "toolchains"] {
        requirements.add_part(&home.real, &home.real.join(part))?;
    }

    requirements.set_variable("RUSTUP_HOME", home.real.to_string_lossy());
    requirements.set_variable("RUSTUP_AUTO_INSTALL", "0");
    requirements.set_variable("CARGO_HOME", format!("{AGENT_HOME}/.cargo"));
    if let Ok(toolchain) = env::var("RUSTUP_TOOLCHAIN") {
        requirements.set_variable("RUSTUP_TOOLCHAIN", toolchain);
    }
    Ok(())
}

/// Returns the device and the inode of the file that a path leads to.
fn file_id(path: &Path, writable: &WritableGrants) -> Result<Option<(u64, u64)>> {
    let Some(found) = writable.find_via_any_symlinks(PATH_LABEL, path)? else { return Ok(None) };
    let metadata =
        writable.none_if_absent(PATH_LABEL, &found.real, found.real.symlink_metadata())?;
    Ok(metadata.map(|metadata| (metadata.dev(), metadata.ino())))
}
