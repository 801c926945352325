//! The guest: a static Linux executable for the architecture that this crate was built for.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The executable. Start it as the first process of a PID namespace, with no arguments, and with
/// the stream as its standard input and output.
pub static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));

/// A short hash of [`BYTES`], to name what is made from them.
pub fn hash() -> &'static str {
    static HASH: LazyLock<String> = LazyLock::new(|| blake3::hash(BYTES).to_hex()[..32].to_owned());
    &HASH
}

/// The executable as a file in the caller's cache folder, written if it is not there yet.
pub fn file() -> io::Result<PathBuf> {
    let path = cache_folder()?.join(format!("guest-{}", hash()));
    let has_its_mode = fs::metadata(&path).is_ok_and(|found| found.mode() & 0o7777 == 0o555);
    if has_its_mode && fs::read(&path).is_ok_and(|found| found == BYTES) {
        return Ok(path);
    }
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(BYTES)?;
    draft.as_file().set_permissions(Permissions::from_mode(0o555))?;
    draft.into_temp_path().persist(&path)?;
    Ok(path)
}

/// Where [`cache_folder`] is, unless that cannot be made.
pub fn usual_cache_folder() -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(
        variable("XDG_CACHE_HOME")
            .or_else(|| Some(variable("HOME")?.join(".cache")))?
            .join("cagekit"),
    )
}

/// A folder that only the caller can use, for what cagekit can make again.
pub fn cache_folder() -> io::Result<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let fallback = std::env::temp_dir().join(format!("cagekit-{uid}"));
    match usual_cache_folder().map(|folder| make_private(&folder, uid)) {
        Some(Ok(folder)) => Ok(folder),
        _ => make_private(&fallback, uid),
    }
}

/// What is kept here gets executed, so nobody else may be able to replace it.
fn make_private(folder: &Path, uid: u32) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir() || found.uid() != uid || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("{} is not private to this user", folder.display())));
    }
    Ok(folder.to_owned())
}
