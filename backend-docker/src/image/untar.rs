//! Unpacks an untrusted archive into a new folder that nobody else writes to.
//!
//! Everything that is unpacked belongs to the caller. Any user may read it, and only the caller may
//! change it. Devices, named pipes, owners, extended attributes and set-id bits are left out.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use cagekit_core::text::shown;
use tar::{Entry, EntryType};

pub(crate) fn untar(archive: impl Read, root: &Path) -> io::Result<()> {
    ensure_folder(root)?;
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let with_name = |error: io::Error| io::Error::other(format!("{}: {error}", shown(&name)));
        unpack_entry(&mut entry, &name, root).map_err(with_name)?;
    }
    Ok(())
}

fn unpack_entry(entry: &mut Entry<impl Read>, name: &Path, root: &Path) -> io::Result<()> {
    let path = prepare_path(root, name)?;
    let link_target = entry.link_name()?.unwrap_or_default().into_owned();
    // None of the calls below follows a symlink at `path`, or replaces a file that is already
    // there.
    match entry.header().entry_type() {
        EntryType::Directory => ensure_folder(&path),
        EntryType::Symlink => symlink(link_target, path),
        EntryType::Link => match prepare_path(root, &link_target)? {
            original if original.is_symlink() => symlink(fs::read_link(original)?, path),
            original if original.exists() => fs::hard_link(original, path),
            // The target of the hard link is a device that was left out.
            _ => Ok(()),
        },
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let mut file = File::create_new(path)?;
            io::copy(entry, &mut file)?;
            let mode = if entry.header().mode()? & 0o111 == 0 { 0o644 } else { 0o755 };
            file.set_permissions(Permissions::from_mode(mode))?;

            // Keep the modification time, because Python compares it with the time in a compiled
            // file.
            let since_epoch = entry.header().mtime().ok().map(Duration::from_secs);
            if let Some(modified) = since_epoch.and_then(|elapsed| UNIX_EPOCH.checked_add(elapsed))
            {
                file.set_modified(modified)?;
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// The path below `root` for an entry's name. Each parent is created if it is missing, and must be
/// a real folder and not a symlink.
fn prepare_path(root: &Path, name: &Path) -> io::Result<PathBuf> {
    let mut path = root.to_owned();
    for part in name.components() {
        match part {
            Component::Normal(part) => {
                ensure_folder(&path)?;
                path.push(part);
            }
            Component::RootDir | Component::CurDir => {}
            _ => return Err(io::Error::other("the path has `..` in it")),
        }
    }
    Ok(path)
}

fn ensure_folder(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => Ok(()),
        Ok(_) => Err(io::Error::other("the path passes through a link or a file")),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o755))
        }
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A daemon normalises the names in an image, so these entries cannot be tested through a real
    /// one.
    #[test]
    fn no_entry_reaches_outside() {
        use EntryType::{Directory, Link, Regular, Symlink};
        let attempts: [&[(&str, EntryType, &str)]; 6] = [
            &[("../new", Regular, "")],
            &[("door", Symlink, ".."), ("door/new", Regular, "")],
            &[("door", Symlink, ".."), ("door", Directory, "")],
            &[("door", Symlink, "../canary"), ("door", Regular, "")],
            &[("twin", Link, "../canary")],
            &[("door", Symlink, ".."), ("twin", Link, "door/canary")],
        ];
        for entries in attempts {
            let mut archive = tar::Builder::new(Vec::new());
            for (name, kind, link_target) in entries {
                let mut header = tar::Header::new_gnu();
                header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
                header.set_link_name_literal(link_target).unwrap();
                header.set_entry_type(*kind);
                header.set_mode(0o644);
                header.set_size(0);
                header.set_cksum();
                archive.append(&header, io::empty()).unwrap();
            }
            let outside = tempfile::tempdir().unwrap();
            let path = |name| outside.path().join(name);
            fs::write(path("canary"), "alive").unwrap();
            let error = untar(&*archive.into_inner().unwrap(), &path("root")).unwrap_err();
            assert!(error.to_string().contains(entries[entries.len() - 1].0), "{error}");
            assert_eq!(fs::read_to_string(path("canary")).unwrap(), "alive");
            assert!(!path("new").exists() && !path("root/twin").exists());
        }
    }
}
