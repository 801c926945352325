//! Unpacks an archive that is not trusted into a new folder that nobody else writes to.
//!
//! Everything belongs to the caller, any user may read it, and only the caller may change it.
//! Devices, pipes, owners, extended attributes and set-id bits are left out.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use cagekit_core::text::shown;
use tar::{Entry, EntryType};

pub(crate) fn untar(archive: impl Read, root: &Path) -> io::Result<()> {
    make_folder(root)?;
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let named = |error: io::Error| io::Error::other(format!("{}: {error}", shown(&name)));
        add(&mut entry, &name, root).map_err(named)?;
    }
    Ok(())
}

fn add(entry: &mut Entry<impl Read>, name: &Path, root: &Path) -> io::Result<()> {
    let path = place(root, name)?;
    let link = entry.link_name()?.unwrap_or_default().into_owned();
    // None of these follows a link at `path`, or replaces what is there.
    match entry.header().entry_type() {
        EntryType::Directory => make_folder(&path),
        EntryType::Symlink => symlink(link, path),
        EntryType::Link => match place(root, &link)? {
            original if original.is_symlink() => symlink(fs::read_link(original)?, path),
            original if original.exists() => fs::hard_link(original, path),
            // It names a device that was left out.
            _ => Ok(()),
        },
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let mut file = File::create_new(path)?;
            io::copy(entry, &mut file)?;
            let mode = if entry.header().mode()? & 0o111 == 0 { 0o644 } else { 0o755 };
            file.set_permissions(Permissions::from_mode(mode))?;
            // Python compares it with the time in a compiled file.
            let time = entry.header().mtime().ok().map(Duration::from_secs);
            let time = time.and_then(|time| UNIX_EPOCH.checked_add(time));
            time.map_or(Ok(()), |time| file.set_modified(time))
        }
        _ => Ok(()),
    }
}

/// Where `name` goes below `root`. Each folder on the way is a real one, made if need be.
fn place(root: &Path, name: &Path) -> io::Result<PathBuf> {
    let mut path = root.to_owned();
    for part in name.components() {
        match part {
            Component::Normal(part) => {
                make_folder(&path)?;
                path.push(part);
            }
            Component::RootDir | Component::CurDir => {}
            _ => return Err(io::Error::other("the path has `..` in it")),
        }
    }
    Ok(path)
}

fn make_folder(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => Ok(()),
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

    /// A daemon cleans up an image's names, so these cannot come through a real one.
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
            for (name, kind, link) in entries {
                let mut header = tar::Header::new_gnu();
                header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
                header.set_link_name_literal(link).unwrap();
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
