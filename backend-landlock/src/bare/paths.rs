//! Decides which host paths a bare sandbox may use. With no mounts, each stays where it is, and a
//! rule can only add to what its parent has.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use cagekit_core::policy::{MountPurpose, ResolvedMount, ResolvedPolicy};
use cagekit_core::text::{quoted, shown};
use cagekit_core::{Error, Result};
use cagekit_guest::wire::plan::Access;
use cagekit_link::{Relocation, system_view};
use cagekit_stage::bare::PrivateFolder;

use crate::plan::{CORES, DEVICES};

/// What is readable besides the system view. A sandbox with a root of its own gets the first four
/// written for it. It lacks the next, which programs such as pip fail on if they see them closed.
const HOSTS_OWN: &[&str] = &[
    "/etc/group",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/debian_version",
    "/etc/lsb-release",
    "/etc/timezone",
    "/proc",
    CORES,
];

/// The folders in the private one.
pub(super) const PRIVATE: [&str; 4] = ["cagekit", "home", "tmp", "workspace"];

type Rules = Vec<(PathBuf, Access)>;

fn cannot(what: String, cure: &str) -> Error {
    Error::config(
        format!("bare mode cannot {what}"),
        format!("{cure}, or use a host with user namespaces"),
    )
}

pub(super) fn workspace(policy: &ResolvedPolicy) -> Result<Option<String>> {
    let as_text = |path: &PathBuf| {
        let not_text = || cannot(format!("use {}, which is not UTF-8", shown(path)), "rename it");
        path.to_str().map(str::to_owned).ok_or_else(not_text)
    };
    policy.workspace.as_ref().map(as_text).transpose()
}

pub(super) fn all(
    policy: &ResolvedPolicy,
    private: &PrivateFolder,
    relocation: &Relocation,
) -> Result<Vec<(Vec<u8>, Access)>> {
    let is_writable = |mount: &&ResolvedMount| !mount.readonly;
    let mut writable = Vec::from_iter(policy.workspace.clone());
    writable.extend(policy.mounts.iter().filter(is_writable).map(|mount| mount.source.clone()));
    let around = |path: &Path| writable.iter().find(|folder| path.starts_with(folder));

    let system = system_view::entries();
    let system = system.iter().map(|(path, _)| path.as_str()).chain(HOSTS_OWN.iter().copied());
    let mut readable =
        Vec::from_iter(system.filter_map(|path| Path::new(path).canonicalize().ok()));
    let mut hidden = Vec::new();
    for mount in &policy.mounts {
        let place = Path::new(&relocation.path(&mount.target)).canonicalize().ok();
        let (source, target) = (shown(&mount.source), quoted(&mount.target));
        match (mount.purpose, place) {
            // The report says that these are left out.
            (MountPurpose::GitGuard, _) => {}
            (MountPurpose::Hidden, Some(place)) if around(&place).is_none() => hidden.push(place),
            (MountPurpose::Hidden, _) => {
                let what = format!("hide {target}, which lies in a writable folder");
                return Err(cannot(what, "move it out of that folder, or narrow `hide`"));
            }
            (_, place) if place.as_ref() != Some(&mount.source) => {
                return Err(cannot(format!("show {source} at {target}"), "leave out its `target`"));
            }
            (MountPurpose::Asked, _) if mount.readonly && around(&mount.source).is_some() => {
                let what = format!("keep {source} read-only, since it lies in a writable folder");
                return Err(cannot(what, "move it out of that folder"));
            }
            _ => readable.push(mount.source.clone()),
        }
    }

    let mut rules = Rules::new();
    readable.sort();
    readable.dedup();
    for path in readable {
        read_around(path, &hidden, &mut rules);
    }
    let devices = DEVICES.iter().chain(&["ptmx"]).map(|name| Path::new("/dev").join(name));
    rules.extend(devices.filter_map(|path| Some((path.canonicalize().ok()?, Access::Device))));
    // The folders in it can then be neither removed nor replaced.
    rules.push((private.path().into(), Access::List));
    writable.extend(PRIVATE.map(|name| private.join(name).into()));
    rules.extend(writable.into_iter().map(|path| (path, Access::Write)));
    Ok(rules.into_iter().map(|(path, access)| (path.into_os_string().into_vec(), access)).collect())
}

/// Landlock has no rule that refuses, so what lies beside a hidden path is granted piece by piece.
fn read_around(path: PathBuf, hidden: &[PathBuf], rules: &mut Rules) {
    if hidden.iter().any(|hidden| path.starts_with(hidden)) {
        return;
    }
    if !hidden.iter().any(|hidden| hidden.starts_with(&path)) {
        return rules.push((path, Access::Read));
    }
    for entry in path.read_dir().into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
            read_around(entry.path(), hidden, rules);
        }
    }
    rules.push((path, Access::List));
}
