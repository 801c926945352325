//! The guest: a static Linux executable for the architecture that this crate was built for.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::LazyLock;

const FILE_MODE: u32 = 0o555;

/// The guest executable. Start it as the first process of a PID namespace, with no arguments, and
/// with the stream as its standard input and output.
pub static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));

/// A short hash of [`BYTES`], for naming files and images that contain the guest.
pub fn hash() -> &'static str {
    static HASH: LazyLock<String> = LazyLock::new(|| blake3::hash(BYTES).to_hex()[..32].to_owned());
    &HASH
}

/// Returns the path of the executable in the [cache folder](crate::cache::folder). The file is
/// written if it is missing or has been changed.
pub fn file() -> io::Result<PathBuf> {
    let path = crate::cache::folder()?.join(format!("guest-{}", hash()));
    let has_right_mode =
        fs::metadata(&path).is_ok_and(|metadata| metadata.mode() & 0o7777 == FILE_MODE);
    if has_right_mode && fs::read(&path).is_ok_and(|content| content == BYTES) {
        return Ok(path);
    }

    let mut temporary = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    temporary.write_all(BYTES)?;
    temporary.as_file().set_permissions(Permissions::from_mode(FILE_MODE))?;
    temporary.into_temp_path().persist(&path)?;
    Ok(path)
}
