//! The system view: the host's system folders and files that a sandbox without an image sees,
//! read-only.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cagekit_core::Result;
use cagekit_core::host::{WritableGrants, system};
use cagekit_core::sync::{PerProcess, lock};

/// How error messages refer to a path of the view.
const PATH_DESCRIPTION: &str = "a part of the system";

/// How long a scan is reused. Scanning for every sandbox would slow its start noticeably.
const CACHE_LIFETIME: Duration = Duration::from_secs(1);

/// How a backend is to put one path of the view into the sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    /// A folder to bind-mount.
    Folder,
    /// A file to bind-mount.
    File,
    /// A symlink to create, with this target. The target is inside the view.
    Link(String),
}

type Entries = Arc<[(String, Entry)]>;

/// Like [`try_entries`], but returns an empty list if the scan fails. A backend should use
/// [`try_entries`], which reports the cause.
pub fn entries() -> Entries {
    try_entries().unwrap_or_default()
}

/// Returns the paths of the view that exist on this host.
pub fn try_entries() -> Result<Entries> {
    static CACHE: PerProcess<Mutex<Option<(Instant, Entries)>>> = PerProcess::new();
    if let Some((scanned_at, entries)) = &*lock(CACHE.get())
        && scanned_at.elapsed() < CACHE_LIFETIME
    {
        return Ok(Arc::clone(entries));
    }

    let entries = scan()?;
    *lock(CACHE.get()) = Some((Instant::now(), Arc::clone(&entries)));
    Ok(entries)
}

fn scan() -> Result<Entries> {
    // The view is the same for every policy, so no grants are taken into account.
    let no_grants = WritableGrants::default();
    let mut paths: Vec<String> = system::FOLDERS.iter().map(|path| path.to_string()).collect();
    paths.extend(system::ETC.iter().map(|name| format!("/etc/{name}")));
    for entry in no_grants.list(PATH_DESCRIPTION, Path::new("/etc"))? {
        let name = entry.name.to_string_lossy();
        if system::ETC_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            paths.push(format!("/etc/{name}"));
        }
    }

    let mut entries = Vec::new();
    for path in paths {
        if let Some(entry) = classify(Path::new(&path), &no_grants)? {
            entries.push((path, entry));
        }
    }
    Ok(entries.into())
}

/// Returns `None` for a path that is missing, or is neither a folder nor a regular file.
fn classify(path: &Path, no_grants: &WritableGrants) -> Result<Option<Entry>> {
    let Some(resolved) = no_grants.find_via_any_symlinks(PATH_DESCRIPTION, path)? else {
        return Ok(None);
    };
    let stays_in_view =
        resolved.real.starts_with("/usr") || resolved.real.starts_with("/nix/store");
    if stays_in_view && resolved.real != path {
        let link_metadata =
            no_grants.none_if_absent(PATH_DESCRIPTION, path, fs::symlink_metadata(path))?;
        if link_metadata.is_some_and(|metadata| metadata.is_symlink()) {
            return Ok(resolved.real.to_str().map(|real| Entry::Link(real.to_owned())));
        }
    }

    if resolved.is_dir() {
        Ok(Some(Entry::Folder))
    } else if resolved.is_file() {
        Ok(Some(Entry::File))
    } else {
        Ok(None)
    }
}
