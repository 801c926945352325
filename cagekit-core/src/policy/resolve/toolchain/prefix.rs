//! Recognises an installation by its layout, and lists the parts of it that its programs need.
//!
//! Parts are listed, not whole folders, since settings and credentials are kept at the top.

use std::path::{Path, PathBuf};

use crate::policy::resolve::host_path::{children, read_text};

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
    Rust,
}

/// The folder above a `bin`.
pub(super) struct Prefix {
    pub(super) path: PathBuf,
    pub(super) kind: Kind,
}

impl Prefix {
    /// `program` is real but for its last name.
    pub(super) fn of(program: &Path) -> Option<Self> {
        let path = program.parent().filter(|folder| folder.ends_with("bin"))?.parent()?;
        let has = |part| path.join(part).exists();
        let kind = if has("pyvenv.cfg") {
            Kind::Venv
        } else if python_libraries(path).any(|folder| folder.join("os.py").exists()) {
            Kind::Python
        } else if has("lib/node_modules") || has("include/node") {
            Kind::Node
        } else if has("lib/rustlib") {
            Kind::Rust
        } else {
            return None;
        };
        Some(Self { path: path.to_owned(), kind })
    }

    /// The parts, which need not all exist.
    pub(super) fn parts(&self) -> Vec<PathBuf> {
        // Such a prefix holds much else of the user's.
        let is_shared = self.path.ends_with(".local")
            || std::env::home_dir()
                .and_then(|home| home.canonicalize().ok())
                .is_some_and(|home| home.starts_with(&self.path));
        let names: &[&str] = match (self.kind, is_shared) {
            (Kind::Venv, false) => &["pyvenv.cfg", "bin", "lib", "lib64", "include", "share"],
            (Kind::Python, false) => &["bin", "lib", "lib64", "include"],
            (Kind::Node, false) => &["bin", "lib/node_modules", "include/node"],
            (Kind::Rust, false) => &["bin", "lib", "libexec"],
            (_, true) => &["pyvenv.cfg", "lib/node_modules", "lib/rustlib"],
        };
        let mut parts = Vec::from_iter(names.iter().map(|name| self.path.join(name)));
        if is_shared {
            let runtimes = ["python", "libpython", "librustc_driver", "libLLVM", "libstd-"];
            let is_runtime = |one: &PathBuf| runtimes.iter().any(|start| is_named(one, start));
            parts.extend(children(&self.path.join("lib")).into_iter().flatten().filter(is_runtime));
        }
        parts
    }

    /// The interpreter that a venv was made from.
    pub(super) fn base_interpreter(&self) -> Option<PathBuf> {
        let own = self.path.join("bin/python");
        if own.is_symlink() {
            return Some(own);
        }
        let settings = read_text(&self.path.join("pyvenv.cfg")).ok()??;
        let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
        let home = Path::new(pairs.find(|(key, _)| key.trim() == "home")?.1.trim());
        let names = [self.python_name()?, "python3".to_owned(), "python".to_owned()];
        names.into_iter().map(|name| home.join(name)).find(|one| one.is_absolute() && one.is_file())
    }

    /// Such as `python3.12`.
    pub(super) fn python_name(&self) -> Option<String> {
        let names = python_libraries(&self.path);
        let names = names.filter_map(|folder| Some(folder.file_name()?.to_str()?.to_owned()));
        names.filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.')).max()
    }
}

fn python_libraries(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    children(&prefix.join("lib"))
        .into_iter()
        .flatten()
        .filter(|one| is_named(one, "python") || is_named(one, "pypy"))
}

fn is_named(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
}
