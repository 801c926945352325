//! The part of the host's system that a sandbox without an image sees, read-only.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cagekit_core::Result;
use cagekit_core::host::{WritableGrants, system};
use cagekit_core::sync::PerProcess;

use crate::lock;

const WHAT: &str = "a part of the system";

/// Looking again for every sandbox would be a noticeable part of its start.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// What a path of the view is on the host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    /// A folder to bind.
    Folder,
    /// A file to bind.
    File,
    /// A link into the view, to make again with this target.
    Link(String),
}

type Entries = Arc<[(String, Entry)]>;

/// The paths of the view that this host has, or none if they cannot be looked at just now. A
/// backend should use [`try_entries`], which gives the cause.
pub fn entries() -> Entries {
    try_entries().unwrap_or_default()
}

/// The paths of the view that this host has.
pub fn try_entries() -> Result<Entries> {
    static LAST: PerProcess<Mutex<Option<(Instant, Entries)>>> = PerProcess::new();
    if let Some((time, entries)) = &*lock(LAST.get())
        && time.elapsed() < FRESH_FOR
    {
        return Ok(Arc::clone(entries));
    }
    let entries = look()?;
    *lock(LAST.get()) = Some((Instant::now(), Arc::clone(&entries)));
    Ok(entries)
}

fn look() -> Result<Entries> {
    // The view is the same for every policy.
    let no_grants = WritableGrants::default();
    let mut paths = Vec::from_iter(system::FOLDERS.iter().map(|path| path.to_string()));
    paths.extend(system::ETC.iter().map(|name| format!("/etc/{name}")));
    for entry in no_grants.list(WHAT, Path::new("/etc"))? {
        let name = entry.name.to_string_lossy();
        if system::ETC_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            paths.push(format!("/etc/{name}"));
        }
    }
    let mut entries = Vec::new();
    for path in paths {
        if let Some(entry) = describe(Path::new(&path), &no_grants)? {
            entries.push((path, entry));
        }
    }
    Ok(entries.into())
}

fn describe(path: &Path, no_grants: &WritableGrants) -> Result<Option<Entry>> {
    let Some(found) = no_grants.find(WHAT, path)? else { return Ok(None) };
    let stays_in_view = found.real.starts_with("/usr") || found.real.starts_with("/nix/store");
    if stays_in_view && found.real != path {
        let own = no_grants.if_there(WHAT, path, fs::symlink_metadata(path))?;
        if own.is_some_and(|metadata| metadata.is_symlink()) {
            return Ok(found.real.to_str().map(|real| Entry::Link(real.to_owned())));
        }
    }
    if found.is_dir() {
        return Ok(Some(Entry::Folder));
    }
    Ok(found.is_file().then_some(Entry::File))
}
