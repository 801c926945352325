//! The AppArmor profile that lets this installation of cagekit use user namespaces on Ubuntu.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use cagekit_core::host::path_in_variable;

/// The scripts that start the command in the Python and Node packages put their own path here.
const LAUNCHER_VARIABLE: &str = "CAGEKIT_LAUNCHER";

/// Returns the shell commands that install and load the profile, unless the command's own path is
/// unknown.
pub(crate) fn install_commands() -> Option<String> {
    let program = program()?;
    // Each installation gets a name of its own, so that its profile replaces no other.
    let hash = blake3::hash(program.as_os_str().as_encoded_bytes()).to_hex();
    let name = format!("cagekit-{}", &hash[..8]);
    let path = escape(&program);
    Some(format!(
        r#"sudo tee /etc/apparmor.d/{name} >/dev/null <<'END'
abi <abi/4.0>,
include <tunables/global>

profile {name} "{path}" flags=(unconfined) {{
  userns,
}}
END
sudo apparmor_parser --replace /etc/apparmor.d/{name}"#
    ))
}

/// The real path of the file that the caller executed.
///
/// In a package that is a script, and not the interpreter that is running now. AppArmor attaches a
/// profile to a script too, and the programs that it starts inherit it. A profile for the
/// interpreter would lift the restriction for all that it runs.
fn program() -> Option<PathBuf> {
    let program = path_in_variable(LAUNCHER_VARIABLE).or_else(|| std::env::current_exe().ok())?;
    program.canonicalize().ok()
}

/// Writes a path so that AppArmor matches only that path, and so that it stays on one line.
fn escape(path: &Path) -> String {
    let mut escaped = String::new();
    for &byte in path.as_os_str().as_encoded_bytes() {
        if byte.is_ascii_alphanumeric() || b"/._- ".contains(&byte) {
            escaped.push(char::from(byte));
        } else {
            let _ = write!(escaped, "\\x{byte:02x}");
        }
    }
    escaped
}
