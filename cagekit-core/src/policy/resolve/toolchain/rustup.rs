//! rustup's proxies, which find a compiler through `RUSTUP_HOME`.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{AGENT_HOME, Needs, WHAT};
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

/// Adds what `program` needs, if it is a proxy.
pub(super) fn add(needs: &mut Needs<'_>, program: &Path) -> Result<()> {
    let writable = needs.writable;
    let rustup = identity(&program.with_file_name("rustup"), writable)?;
    if rustup.is_none() || identity(program, writable)? != rustup {
        return Ok(());
    }
    let home = path_in_variable("RUSTUP_HOME").or_else(|| Some(env::home_dir()?.join(".rustup")));
    let Some(home) = home else { return Ok(()) };
    let home = writable.follow(WHAT, &home)?;
    // A sandbox could have made any program look like a proxy.
    if writable.could_write(program) && !writable.could_write(&home.real) {
        return Ok(());
    }
    for proxy in PROXIES.iter().map(|name| program.with_file_name(name)) {
        if identity(&proxy, writable)? == rustup {
            needs.program(&proxy)?;
        }
    }
    for part in ["settings.toml", "toolchains"] {
        needs.part(&home.real, &home.real.join(part))?;
    }
    needs.set("RUSTUP_HOME", home.real.to_string_lossy());
    needs.set("RUSTUP_AUTO_INSTALL", "0");
    needs.set("CARGO_HOME", format!("{AGENT_HOME}/.cargo"));
    if let Ok(toolchain) = env::var("RUSTUP_TOOLCHAIN") {
        needs.set("RUSTUP_TOOLCHAIN", toolchain);
    }
    Ok(())
}

/// The device and the inode of the file that a path leads to.
fn identity(path: &Path, writable: &WritableGrants) -> Result<Option<(u64, u64)>> {
    let Some(found) = writable.find(WHAT, path)? else { return Ok(None) };
    let metadata = writable.if_there(WHAT, &found.real, found.real.symlink_metadata())?;
    Ok(metadata.map(|metadata| (metadata.dev(), metadata.ino())))
}
