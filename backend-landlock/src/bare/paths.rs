//! Decides which host paths a bare sandbox may use. With no mounts, each stays where it is, and a
//! rule can only add to what its parent has.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use cagekit_core::host::{EntryKind, WritableGrants};
use cagekit_core::policy::{MountPurpose, ResolvedPolicy};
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

const WHAT: &str = "the granted path";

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
    let grants = policy.writable_grants();
    let real = |path: &Path| grants.find(WHAT, path).map(|found| found.map(|found| found.real));

    let system = system_view::try_entries()?;
    let mut readable = Vec::new();
    for path in system.iter().map(|(path, _)| path.as_str()).chain(HOSTS_OWN.iter().copied()) {
        readable.extend(real(Path::new(path))?);
    }
    let mut hidden = Vec::new();
    // The report says that the guards are left out.
    for mount in policy.mounts.iter().filter(|mount| !mount.purpose.is_guard()) {
        let place = real(Path::new(&relocation.path(&mount.target)))?;
        let (source, target) = (shown(&mount.source), quoted(&mount.target));
        match (mount.purpose, place) {
            (MountPurpose::Hidden, Some(place)) if !grants.could_write(&place) => {
                hidden.push(place)
            }
            (MountPurpose::Hidden, _) => {
                let what = format!("hide {target}, which lies in a writable folder");
                let cure = "move it out of that folder, or narrow `hide` (a policy file is hidden \
                            if it has a secret's `value`: use `from_env`)";
                return Err(cannot(what, cure));
            }
            (_, place) if place.as_ref() != Some(&mount.source) => {
                return Err(cannot(format!("show {source} at {target}"), "leave out its `target`"));
            }
            (MountPurpose::Asked, _) if mount.readonly && grants.could_write(&mount.source) => {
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
        read_around(path, &hidden, &grants, &mut rules)?;
    }
    for name in DEVICES.iter().chain(&["ptmx"]) {
        rules.extend(real(&Path::new("/dev").join(name))?.map(|path| (path, Access::Device)));
    }
    // The folders in it can then be neither removed nor replaced.
    rules.push((private.path().into(), Access::List));
    let private_folders = PRIVATE.map(|name| private.join(name).into());
    let writable = grants.paths().iter().cloned().chain(private_folders);
    rules.extend(writable.map(|path| (path, Access::Write)));
    Ok(rules.into_iter().map(|(path, access)| (path.into_os_string().into_vec(), access)).collect())
}

/// Landlock has no rule that refuses, so what lies beside a hidden path is granted piece by piece.
fn read_around(
    path: PathBuf,
    hidden: &[PathBuf],
    grants: &WritableGrants,
    rules: &mut Rules,
) -> Result<()> {
    if hidden.iter().any(|hidden| path.starts_with(hidden)) {
        return Ok(());
    }
    if !hidden.iter().any(|hidden| hidden.starts_with(&path)) {
        rules.push((path, Access::Read));
        return Ok(());
    }
    for entry in grants.list(WHAT, &path)? {
        if entry.kind != EntryKind::Link {
            read_around(path.join(entry.name), hidden, grants, rules)?;
        }
    }
    rules.push((path, Access::List));
    Ok(())
}
