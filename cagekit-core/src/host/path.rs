//! Follows a host path as the kernel would, and remembers the way that it took.

use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use crate::Error;
use crate::text::shown;

/// The same as Linux's own limit.
const MAX_LINKS: usize = 40;
/// The most names on the way, with those in links. Linux has no such limit, but each is kept here.
const MAX_STEPS: usize = 4096;

/// A path that [`WritableGrants`](super::WritableGrants) has followed.
#[derive(Debug, Clone)]
pub struct HostPath {
    pub(super) what: &'static str,
    /// The path made absolute, and otherwise as the user wrote it.
    pub written: PathBuf,
    /// The path with every link resolved, as far as it exists.
    pub real: PathBuf,
    /// The links on the way. Each is listed when its chain ends.
    pub links: Vec<Link>,
    /// What is at the end of the path, if all of it exists. It is never a link.
    pub file_type: Option<FileType>,
    /// The real path of each folder, link and file on the way.
    pub(super) steps: Vec<PathBuf>,
    is_missing: bool,
}

/// A symbolic link on the way to a [`HostPath`].
#[derive(Debug, Clone)]
pub struct Link {
    /// The real path of the link itself.
    pub at: PathBuf,
    /// The real path at which its chain ends.
    pub leads_to: PathBuf,
}

impl HostPath {
    /// A path that has not been walked yet. `written` must be absolute.
    pub(super) fn new(what: &'static str, written: PathBuf) -> Self {
        Self {
            what,
            written,
            real: PathBuf::new(),
            links: Vec::new(),
            file_type: None,
            steps: Vec::new(),
            is_missing: false,
        }
    }

    /// Whether the path leads to a folder.
    pub fn is_dir(&self) -> bool {
        self.file_type.is_some_and(|kind| kind.is_dir())
    }

    /// Whether the path leads to a regular file.
    pub fn is_file(&self) -> bool {
        self.file_type.is_some_and(|kind| kind.is_file())
    }

    /// An error that starts with this path.
    pub fn refusal(&self, why: &str, cure: &str) -> Error {
        Error::config(format!("{} {} {why}", self.what, shown(&self.written)), cure)
    }

    /// How many names the kernel had to look up for the walk.
    pub(super) fn lookups(&self) -> usize {
        self.steps.iter().map(|step| step.components().count()).sum()
    }

    /// Walks the written path. If this fails, `real` is the step at which it stopped.
    pub(super) fn walk_to_end(&mut self) -> io::Result<()> {
        let written = self.written.clone();
        self.walk(&written, &mut 0)?;
        if !self.is_missing {
            self.file_type = self.type_of_current_step()?.filter(|kind| !kind.is_symlink());
        }
        Ok(())
    }

    fn walk(&mut self, path: &Path, links_followed: &mut usize) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => {
                    self.real.pop();
                }
                Component::RootDir | Component::Prefix(_) => self.real.push(part),
                Component::Normal(_) if self.steps.len() >= MAX_STEPS => {
                    return Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG));
                }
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
        match self.type_of_current_step()? {
            Some(kind) if kind.is_symlink() => return self.follow_link(links_followed),
            // Names there ignore letter case, and paths are compared by their spelling.
            Some(_) if cfg!(target_os = "macos") => self.real = fs::canonicalize(&self.real)?,
            Some(_) => {}
            None => self.is_missing = true,
        }
        Ok(())
    }

    fn type_of_current_step(&self) -> io::Result<Option<FileType>> {
        match fs::symlink_metadata(&self.real) {
            Ok(metadata) => Ok(Some(metadata.file_type())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn follow_link(&mut self, links_followed: &mut usize) -> io::Result<()> {
        *links_followed += 1;
        if *links_followed > MAX_LINKS {
            return Err(io::Error::from_raw_os_error(libc::ELOOP));
        }
        let at = self.real.clone();
        let target = fs::read_link(&at)?;
        self.real.pop();
        self.walk(&target, links_followed)?;
        self.links.push(Link { at, leads_to: self.real.clone() });
        Ok(())
    }
}
