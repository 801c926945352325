//! rustup's proxies, which find a compiler through `RUSTUP_HOME`.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{AGENT_HOME, Needs, WHAT};
use crate::Result;
use crate::policy::resolve::host_path::HostPath;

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
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let rustup = identity(&program.with_file_name("rustup"));
    if rustup.is_none() || identity(program) != rustup {
        return Ok(());
    }
    let home = env::var_os("RUSTUP_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let Some(home) = home.or_else(|| Some(env::home_dir()?.join(".rustup"))) else { return Ok(()) };
    let home = HostPath::follow(WHAT, &home)?;
    needs.grants.refuse_planted_links(&home)?;
    // A sandbox could have made any program look like a proxy.
    if needs.grants.is_exposed(program) && !needs.grants.is_exposed(&home.real) {
        return Ok(());
    }
    for proxy in PROXIES.iter().map(|name| program.with_file_name(name)) {
        if identity(&proxy) == rustup {
            needs.program(&proxy)?;
        }
    }
    for part in ["settings.toml", "toolchains"] {
        needs.part(&home.real, &home.real.join(part));
    }
    needs.set("RUSTUP_HOME", home.real.to_string_lossy());
    needs.set("RUSTUP_AUTO_INSTALL", "0");
    needs.set("CARGO_HOME", format!("{AGENT_HOME}/.cargo"));
    if let Ok(toolchain) = env::var("RUSTUP_TOOLCHAIN") {
        needs.set("RUSTUP_TOOLCHAIN", toolchain);
    }
    Ok(())
}
