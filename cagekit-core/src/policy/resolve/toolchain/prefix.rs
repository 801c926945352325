//! Recognises an installation by its layout, and lists the parts of it that its programs need.
//!
//! Parts are listed, not whole folders, since settings and credentials are kept at the top.

use std::path::{Path, PathBuf};

use super::WHAT;
use crate::Result;
use crate::host::WritableGrants;

/// Files that may hold credentials, and that lie inside the parts.
pub(super) const CREDENTIALS: &[&str] = &[
    "bin/postactivate",
    "lib/node_modules/npm/npmrc",
    "lib/node_modules/npm/.npmrc",
    "lib/node_modules/.npmrc",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Venv,
    Python,
    Node,
    Ruby,
    Rust,
}

/// The folder above a `bin`.
pub(super) struct Prefix {
    pub(super) path: PathBuf,
    pub(super) kind: Kind,
    /// The names in its `lib`.
    libraries: Vec<String>,
}

impl Prefix {
    /// `program` is real but for its last name.
    pub(super) fn of(program: &Path, writable: &WritableGrants) -> Result<Option<Self>> {
        let folder = program.parent().filter(|folder| folder.ends_with("bin"));
        let Some(path) = folder.and_then(Path::parent) else { return Ok(None) };
        let has = |part: &str| writable.find(WHAT, &path.join(part)).map(|found| found.is_some());
        let entries = writable.list(WHAT, &path.join("lib"))?.into_iter();
        let libraries = Vec::from_iter(entries.filter_map(|entry| entry.name.into_string().ok()));
        let mut has_python = false;
        for name in libraries.iter().filter(|name| is_python_library(name)) {
            has_python |= has(&format!("lib/{name}/os.py"))?;
        }
        let kind = if has("pyvenv.cfg")? {
            Kind::Venv
        } else if has_python {
            Kind::Python
        } else if has("lib/node_modules")? || has("include/node")? {
            Kind::Node
        } else if has("lib/rustlib")? {
            Kind::Rust
        } else if has("lib/ruby")? {
            Kind::Ruby
        } else {
            return Ok(None);
        };
        Ok(Some(Self { path: path.to_owned(), kind, libraries }))
    }

    /// The parts, which need not all exist.
    pub(super) fn parts(&self, writable: &WritableGrants) -> Result<Vec<PathBuf>> {
        let home = match std::env::home_dir().filter(|home| home.is_absolute()) {
            Some(home) => writable.find("the home folder", &home)?,
            None => None,
        };
        // Such a prefix holds much else of the user's.
        let is_shared =
            self.path.ends_with(".local") || home.is_some_and(|it| it.real.starts_with(&self.path));
        let names: &[&str] = match (self.kind, is_shared) {
            (Kind::Venv, false) => &["pyvenv.cfg", "bin", "lib", "lib64", "include", "share"],
            (Kind::Python, false) => &["bin", "lib", "lib64", "include"],
            (Kind::Node, false) => &["bin", "lib/node_modules", "include/node"],
            (Kind::Ruby, false) => &["bin", "lib"],
            (Kind::Rust, false) => &["bin", "lib", "libexec"],
            (_, true) => &["pyvenv.cfg", "lib/node_modules", "lib/rustlib"],
        };
        let mut parts = Vec::from_iter(names.iter().map(|name| self.path.join(name)));
        if is_shared {
            let runtimes = ["python", "libpython", "librustc_driver", "libLLVM", "libstd-"];
            for name in &self.libraries {
                if runtimes.iter().any(|start| name.starts_with(start)) {
                    parts.push(self.path.join("lib").join(name));
                }
            }
        }
        Ok(parts)
    }

    /// The interpreter that a venv was made from.
    pub(super) fn base_interpreter(&self, writable: &WritableGrants) -> Result<Option<PathBuf>> {
        let own = self.path.join("bin/python");
        let traced = writable.trace(WHAT, &own)?;
        if traced.is_some_and(|traced| traced.links.iter().any(|link| link.at == own)) {
            return Ok(Some(own));
        }
        let settings = writable.read(WHAT, &self.path.join("pyvenv.cfg"))?.unwrap_or_default();
        let settings = String::from_utf8_lossy(&settings);
        let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
        let home =
            pairs.find(|(key, _)| key.trim() == "home").map(|(_, home)| Path::new(home.trim()));
        let (Some(home), Some(name)) = (home.filter(|it| it.is_absolute()), self.python_name())
        else {
            return Ok(None);
        };
        for name in [name, "python3", "python"] {
            if writable.program_at(&home.join(name))?.is_some() {
                return Ok(Some(home.join(name)));
            }
        }
        Ok(None)
    }

    /// Such as `python3.12`.
    pub(super) fn python_name(&self) -> Option<&str> {
        let names =
            self.libraries.iter().map(String::as_str).filter(|name| is_python_library(name));
        names.filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.')).max()
    }
}

fn is_python_library(name: &str) -> bool {
    name.starts_with("python") || name.starts_with("pypy")
}
