//! Recognises a language's installation by its layout, and lists the parts of it that its programs
//! need.
//!
//! Only those parts are mounted, never the whole prefix, because settings and credentials are kept
//! at its top.

use std::path::{Path, PathBuf};

use super::PATH_LABEL;
use crate::Result;
use crate::host::WritableGrants;

/// Files inside the mounted parts that may hold credentials, and so are covered.
pub(super) const CREDENTIAL_FILES: &[&str] = &[
    "bin/postactivate",
    "lib/node_modules/npm/npmrc",
    "lib/node_modules/npm/.npmrc",
    "lib/node_modules/.npmrc",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PrefixKind {
    Venv,
    Python,
    Node,
    Ruby,
    Rust,
}

/// An installation prefix: the folder that holds `bin` and `lib`.
pub(super) struct Prefix {
    pub(super) path: PathBuf,
    pub(super) kind: PrefixKind,
    /// The names in the prefix's `lib` folder.
    libraries: Vec<String>,
}

impl Prefix {
    /// Returns the installation that holds `program`, if its layout is a known one. The folder of
    /// `program` must be a real path.
    pub(super) fn of(program: &Path, writable: &WritableGrants) -> Result<Option<Self>> {
        let folder = program.parent().filter(|folder| folder.ends_with("bin"));
        let Some(path) = folder.and_then(Path::parent) else { return Ok(None) };
        let has = |part: &str| {
            writable
                .find_via_any_symlinks(PATH_LABEL, &path.join(part))
                .map(|found| found.is_some())
        };
        let entries = writable.list(PATH_LABEL, &path.join("lib"))?.into_iter();
        let libraries: Vec<_> = entries.filter_map(|entry| entry.name.into_string().ok()).collect();

        let mut has_python = false;
        for name in libraries.iter().filter(|name| is_python_library(name)) {
            has_python |= has(&format!("lib/{name}/os.py"))?;
        }
        let kind = if has("pyvenv.cfg")? {
            PrefixKind::Venv
        } else if has_python {
            PrefixKind::Python
        } else if has("lib/node_modules")? || has("include/node")? {
            PrefixKind::Node
        } else if has("lib/rustlib")? {
            PrefixKind::Rust
        } else if has("lib/ruby")? {
            PrefixKind::Ruby
        } else {
            return Ok(None);
        };
        Ok(Some(Self { path: path.to_owned(), kind, libraries }))
    }

    /// Returns the paths to mount. They need not all exist.
    pub(super) fn parts(&self, writable: &WritableGrants) -> Result<Vec<PathBuf>> {
        let home = match std::env::home_dir().filter(|home| home.is_absolute()) {
            Some(home) => writable.find_via_any_symlinks("the home folder", &home)?,
            None => None,
        };
        // `~/.local`, the home folder and the folders above it hold much else of the user's, so
        // only the language's own libraries are mounted from them.
        let is_shared = self.path.ends_with(".local")
            || home.is_some_and(|home| home.real.starts_with(&self.path));
        let names: &[&str] = match (self.kind, is_shared) {
            (PrefixKind::Venv, false) => &["pyvenv.cfg", "bin", "lib", "lib64", "include", "share"],
            (PrefixKind::Python, false) => &["bin", "lib", "lib64", "include"],
            (PrefixKind::Node, false) => &["bin", "lib/node_modules", "include/node"],
            (PrefixKind::Ruby, false) => &["bin", "lib"],
            (PrefixKind::Rust, false) => &["bin", "lib", "libexec"],
            (_, true) => &["pyvenv.cfg", "lib/node_modules", "lib/rustlib"],
        };

        let mut parts: Vec<_> = names.iter().map(|name| self.path.join(name)).collect();
        if is_shared {
            let runtimes = ["python", "libpython", "librustc_driver", "libLLVM", "libstd-"];
            for name in &self.libraries {
                if runtimes.iter().any(|prefix| name.starts_with(prefix)) {
                    parts.push(self.path.join("lib").join(name));
                }
            }
        }
        Ok(parts)
    }

    /// Returns the path to follow to the interpreter that a venv was made from. That is the venv's
    /// `bin/python` if it is a symlink, and otherwise a program in the `home` that `pyvenv.cfg`
    /// names.
    pub(super) fn base_interpreter(&self, writable: &WritableGrants) -> Result<Option<PathBuf>> {
        let venv_python = self.path.join("bin/python");
        let traced = writable.follow_any_symlinks(PATH_LABEL, &venv_python)?;
        if traced.is_some_and(|traced| traced.links.iter().any(|link| link.at == venv_python)) {
            return Ok(Some(venv_python));
        }
        let settings =
            writable.read(PATH_LABEL, &self.path.join("pyvenv.cfg"))?.unwrap_or_default();
        let settings = String::from_utf8_lossy(&settings);
        let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
        let home =
            pairs.find(|(key, _)| key.trim() == "home").map(|(_, home)| Path::new(home.trim()));
        let Some(home) = home.filter(|home| home.is_absolute()) else { return Ok(None) };
        let Some(name) = self.python_name() else { return Ok(None) };

        for name in [name, "python3", "python"] {
            if writable.program_at(&home.join(name))?.is_some() {
                return Ok(Some(home.join(name)));
            }
        }
        Ok(None)
    }

    /// The name of the Python library folder, such as `python3.12`.
    pub(super) fn python_name(&self) -> Option<&str> {
        let names =
            self.libraries.iter().map(String::as_str).filter(|name| is_python_library(name));
        names.filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.')).max()
    }
}

fn is_python_library(name: &str) -> bool {
    name.starts_with("python") || name.starts_with("pypy")
}
