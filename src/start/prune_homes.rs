//! Removes the home folders that cagekit keeps for projects.

use std::io;
use std::path::Path;

use cagekit_core::host::homes;
use cagekit_core::{Error, Result};

pub use cagekit_core::host::homes::Homes;

/// Deletes home folders that `home = "project"` has kept, with the logins and history in them.
///
/// It returns a short description of each one that it removed. It never removes a home that a
/// sandbox is using, or a folder that `home` names.
///
/// ```no_run
/// # async fn example() -> cagekit::Result<()> {
/// for removed in cagekit::prune_homes(cagekit::Homes::Orphaned).await? {
///     println!("removed {removed}");
/// }
/// # Ok(()) }
/// ```
pub async fn prune_homes(homes: Homes) -> Result<Vec<String>> {
    let pruning = tokio::task::spawn_blocking(move || homes::prune(&homes, remove_tree));
    pruning.await.map_err(|error| Error::config(format!("pruning failed: {error}"), "try again"))?
}

/// Removes a folder, however deep it is and whatever modes a sandbox has given its content.
#[cfg(target_os = "linux")]
fn remove_tree(path: &Path) -> io::Result<()> {
    Ok(cagekit_link::remove_tree(path)?)
}

#[cfg(not(target_os = "linux"))]
fn remove_tree(path: &Path) -> io::Result<()> {
    std::fs::remove_dir_all(path)
}
