//! Resolves a host path as the kernel would, and records each step that it took.

use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use crate::Error;
use crate::text::shown;

/// The most symlinks that are followed in one path, which is Linux's own limit.
const MAX_LINKS: usize = 40;
/// The most components that are looked up, including those in symlinks' targets. Linux has no such
/// limit, but each step is kept in memory here.
const MAX_STEPS: usize = 4096;

/// A path that [`WritableGrants`](super::WritableGrants) has resolved.
#[derive(Debug, Clone)]
pub struct HostPath {
    /// What errors call this path, such as "the workspace".
    pub(super) what: &'static str,
    /// The path made absolute, and otherwise as the user wrote it.
    pub written: PathBuf,
    /// The path with every symlink resolved, as far as the path exists.
    pub real: PathBuf,
    /// The symlinks on the way. Each is added once its target is resolved, so a link comes after
    /// the links that its target passes through.
    pub links: Vec<Link>,
    /// The type of the file at the end of the path, if the whole path exists. It is never a
    /// symlink.
    pub file_type: Option<FileType>,
    /// The real path of each folder, link and file on the way.
    pub(super) steps: Vec<PathBuf>,
    /// Whether some component of the path does not exist.
    is_missing: bool,
}

/// A symbolic link on the way to a [`HostPath`].
#[derive(Debug, Clone)]
pub struct Link {
    /// The real path of the link itself.
    pub at: PathBuf,
    /// The real path that the link finally leads to.
    pub leads_to: PathBuf,
}

impl HostPath {
    /// Creates a path that has not been resolved yet. `written` must be absolute.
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

    /// Makes an [`Error::Config`] whose cause names this path and goes on with `reason`.
    pub fn refusal(&self, reason: &str, cure: &str) -> Error {
        Error::config(format!("{} {} {reason}", self.what, shown(&self.written)), cure)
    }

    /// How many path components the kernel had to look up while this path was resolved.
    pub(super) fn lookups(&self) -> usize {
        self.steps.iter().map(|step| step.components().count()).sum()
    }

    /// Resolves the written path. If that fails, `real` is the step at which it stopped.
    pub(super) fn resolve(&mut self) -> io::Result<()> {
        let written = self.written.clone();
        if let Err(error) = self.walk(&written, &mut 0) {
            self.file_type = None;
            return Err(error);
        }
        if self.is_missing {
            self.file_type = None;
        } else if self.file_type.is_none() {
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
                    self.file_type = None;
                }
                Component::RootDir | Component::Prefix(_) => {
                    self.real.push(part);
                    self.file_type = None;
                }
                Component::Normal(_) if self.steps.len() >= MAX_STEPS => {
                    return Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG));
                }
                Component::Normal(name) => {
                    self.real.push(name);
                    self.steps.push(self.real.clone());
                    self.examine_step(links_followed)?;
                }
            }
        }
        Ok(())
    }

    /// Examines the component that was just added to `real`, and follows it if it is a symlink.
    fn examine_step(&mut self, links_followed: &mut usize) -> io::Result<()> {
        self.file_type = None;
        match self.type_of_current_step()? {
            Some(kind) if kind.is_symlink() => return self.follow_link(links_followed),
            // macOS ignores letter case in names, but paths are compared byte for byte here, so use
            // the case that is on disk.
            Some(_) if cfg!(target_os = "macos") => self.real = fs::canonicalize(&self.real)?,
            // This spares a second look, if the step is the last.
            Some(kind) => self.file_type = Some(kind),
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
