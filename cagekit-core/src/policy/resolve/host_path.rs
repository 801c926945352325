//! Follows a host path as the kernel would, and remembers the way that it took.

use std::fs::{self, FileType};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use super::check_text;
use crate::host::unless_short;
use crate::text::shown;
use crate::{Error, Result};

/// The same as Linux's own limit.
const MAX_LINKS: usize = 40;

pub(super) struct HostPath {
    what: &'static str,
    /// Made absolute, and otherwise as the user wrote it.
    pub(super) written: PathBuf,
    /// With every link resolved, as far as the path exists.
    pub(super) real: PathBuf,
    /// The real path of each folder, link and file on the way.
    pub(super) steps: Vec<PathBuf>,
    pub(super) links: Vec<Link>,
    is_missing: bool,
}

/// A symbolic link, by the real paths of itself and of where its chain ends.
pub(super) struct Link {
    pub(super) at: PathBuf,
    pub(super) leads_to: PathBuf,
}

impl HostPath {
    /// `what` names the path in messages, such as "the workspace".
    pub(super) fn follow(what: &'static str, path: &Path) -> Result<Self> {
        check_text(format_args!("the path of {what}"), &path.to_string_lossy())?;
        let unreachable = |error: io::Error| {
            let cause = format!(
                "cannot reach {what} {}: {}",
                shown(path),
                error.to_string().to_lowercase()
            );
            Error::config(cause, "check the path and its permissions")
        };
        let written = std::path::absolute(path).map_err(unreachable)?;
        let (real, steps, links) = Default::default();
        let mut this =
            Self { what, written: written.clone(), real, steps, links, is_missing: false };
        this.walk(&written, &mut 0).map_err(unreachable)?;
        Ok(this)
    }

    /// What is at the end of the path, if all of it exists.
    pub(super) fn file_type(&self) -> Option<FileType> {
        if self.is_missing {
            return None;
        }
        fs::symlink_metadata(&self.real).ok().map(|metadata| metadata.file_type())
    }

    /// An error that starts with this path.
    pub(super) fn refusal(&self, why: &str, cure: &str) -> Error {
        Error::config(format!("{} {} {why}", self.what, shown(&self.written)), cure)
    }

    fn walk(&mut self, path: &Path, links_followed: &mut usize) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(self.real.pop()),
                Component::RootDir | Component::Prefix(_) => self.real.push(part),
                Component::Normal(name) => {
                    self.real.push(name);
                    self.steps.push(self.real.clone());
                    self.enter(links_followed)?;
                }
            }
        }
        Ok(())
    }

    fn enter(&mut self, links_followed: &mut usize) -> io::Result<()> {
        match fs::symlink_metadata(&self.real) {
            Ok(metadata) if metadata.is_symlink() => return self.follow_link(links_followed),
            // Names there ignore letter case, and paths are compared by their spelling.
            Ok(_) if cfg!(target_os = "macos") => self.real = fs::canonicalize(&self.real)?,
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.is_missing = true,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn follow_link(&mut self, links_followed: &mut usize) -> io::Result<()> {
        *links_followed += 1;
        if *links_followed > MAX_LINKS {
            return Err(io::Error::from_raw_os_error(libc::ELOOP));
        }
        let at = self.real.clone();
        self.real.pop();
        self.walk(&fs::read_link(&at)?, links_followed)?;
        self.links.push(Link { at, leads_to: self.real.clone() });
        Ok(())
    }
}

/// The first MiB of a regular file. A sandbox may have left a pipe there, which must not block.
pub(super) fn read_text(path: &Path) -> Result<Option<String>> {
    if !path.is_file() {
        return Ok(None);
    }
    let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let mut bytes = Vec::new();
    let read = if_readable(path, file.and_then(|file| file.take(1 << 20).read_to_end(&mut bytes)))?;
    Ok(read.map(|_| String::from_utf8_lossy(&bytes).into_owned()))
}

/// The paths in a folder, as far as it can be read.
pub(super) fn children(folder: &Path) -> Result<impl Iterator<Item = PathBuf> + use<>> {
    const MOST: usize = 10_000;
    let entries = if_readable(folder, fs::read_dir(folder))?;
    Ok(entries.into_iter().flatten().take(MOST).flatten().map(|entry| entry.path()))
}

fn if_readable<T>(path: &Path, read: io::Result<T>) -> Result<Option<T>> {
    unless_short(read).map(io::Result::ok).map_err(|error| {
        Error::exhausted(format!("cannot read {}: {error}", shown(path)), "close some files")
    })
}
