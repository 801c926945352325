//! Recognises an installation by its layout, and lists the parts of it that its programs need.
//!
//! Only those parts are mounted, never the whole prefix, because settings and credentials are kept
//! at its top.

use std::path::{Path, PathBuf};

use super::{PATH_LABEL, exists};
use crate::Result;
use crate::host::{WritableGrants, path_in_variable};

/// Files inside the mounted parts that may hold credentials, and so are covered.
const CREDENTIAL_FILES: &[&str] = &[
    "bin/postactivate",
    "conf/management/jmxremote.password",
    "lib/node_modules/npm/npmrc",
    "lib/node_modules/npm/.npmrc",
    "lib/node_modules/.npmrc",
    "node_modules/.npmrc",
    "node_modules/npm/npmrc",
    "node_modules/npm/.npmrc",
];

/// The folders in which any package keeps its programs and their data.
const USUAL_PARTS: &[&str] = &["bin", "sbin", "lib", "lib64", "libexec", "include", "share"];

/// The most programs and libraries that are mounted from the top of a package with no known layout.
const MAX_LOOSE_FILES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PrefixKind {
    Venv,
    Conda,
    Python,
    Node,
    /// A folder that holds a `node_modules`, whose packages need each other.
    NodePackages,
    PnpmHome,
    Yarn,
    Ruby,
    Rust,
    CargoHome,
    Go,
    Java,
    Maven,
    Gradle,
    Codex,
    Homebrew,
    /// A version of a tool that mise or asdf installed, with no known layout.
    Managed,
    /// A package in `/opt` with no known layout.
    Opt,
}

/// The file or folder that marks each layout with a `bin` folder. The first match counts. Python's
/// marker has a version in its path, so it is not here, and comes after the first two.
const MARKERS: &[(&str, PrefixKind)] = &[
    ("pyvenv.cfg", PrefixKind::Venv),
    ("conda-meta", PrefixKind::Conda),
    ("codex-package.json", PrefixKind::Codex),
    ("lib/node_modules", PrefixKind::Node),
    ("include/node", PrefixKind::Node),
    ("lib/rustlib", PrefixKind::Rust),
    ("lib/ruby", PrefixKind::Ruby),
    ("pkg/tool", PrefixKind::Go),
    ("lib/jvm.cfg", PrefixKind::Java),
    ("jre/lib", PrefixKind::Java),
    ("bin/m2.conf", PrefixKind::Maven),
    ("init.d/readme.txt", PrefixKind::Gradle),
    ("bin/yarn.js", PrefixKind::Yarn),
];

impl PrefixKind {
    /// The paths in the prefix that its programs need. They need not all exist.
    fn parts(self) -> &'static [&'static str] {
        match self {
            Self::Venv => &["pyvenv.cfg", "bin", "lib", "lib64", "include", "share"],
            // `conda-meta` and `etc` are left out. They hold the channels' addresses, which may
            // have tokens, and the variables that the user set for the environment.
            Self::Conda => &["compiler_compat", "etc/fonts", "fonts", "go", "opt", "ssl"],
            Self::Python => &["bin", "lib", "lib64", "include"],
            Self::Node => &["bin", "lib", "include/node"],
            Self::NodePackages => &["node_modules"],
            Self::PnpmHome => &[".tools", "global", "nodejs"],
            Self::Yarn => &["bin", "lib", "package.json"],
            Self::Ruby | Self::Gradle => &["bin", "lib"],
            Self::Rust => &["bin", "lib", "libexec"],
            Self::CargoHome => &["bin"],
            Self::Go => &["VERSION", "api", "bin", "go.env", "lib", "misc", "pkg", "src"],
            Self::Java => &["bin", "conf", "include", "jmods", "jre", "lib", "release"],
            // `conf/settings.xml` may have passwords, so it is added only after a look inside.
            Self::Maven => &["bin", "boot", "conf/logging", "conf/toolchains.xml", "lib"],
            Self::Codex => &["bin", "codex-package.json", "codex-path", "codex-resources"],
            Self::Homebrew => &["Cellar", "etc/ca-certificates", "etc/openssl@3", "opt"],
            Self::Managed | Self::Opt => &[],
        }
    }

    /// Whether the prefix may hold any software, and so needs the [`USUAL_PARTS`] too.
    fn is_general(self) -> bool {
        matches!(self, Self::Conda | Self::Homebrew | Self::Opt)
    }
}

/// An installation prefix: the folder that holds `bin` and `lib`, or their like.
pub(super) struct Prefix {
    pub(super) path: PathBuf,
    pub(super) kind: PrefixKind,
    /// The names in the prefix's `lib` folder that belong to a language's runtime.
    libraries: Vec<String>,
}

impl Prefix {
    /// Returns the installation whose programs lie in the real path `folder`, if its layout is a
    /// known one.
    pub(super) fn of(folder: &Path, writable: &WritableGrants) -> Result<Option<Self>> {
        if let Some(prefix) = Self::by_folder_name(folder, writable)? {
            return Ok(Some(prefix));
        }
        let is_bin = folder.ends_with("bin") || folder.ends_with("sbin");
        let top = if is_bin { folder.parent().unwrap_or(folder) } else { folder };
        if is_bin && let Some(prefix) = Self::by_marker(top, writable)? {
            return Ok(Some(prefix));
        }

        if top.ends_with("share/pnpm") || path_in_variable("PNPM_HOME").as_deref() == Some(top) {
            return Ok(Some(Self::new(top, PrefixKind::PnpmHome)));
        }
        if (top.ends_with(".cargo") || path_in_variable("CARGO_HOME").as_deref() == Some(top))
            && exists(&folder.join("rustup"), writable)?
        {
            return Ok(Some(Self::new(top, PrefixKind::CargoHome)));
        }
        // mise and asdf install to `installs/TOOL/VERSION`.
        for (version, installs) in folder.ancestors().zip(folder.ancestors().skip(2)) {
            if installs.ends_with("installs")
                && exists(&installs.with_file_name("shims"), writable)?
            {
                return Ok(Some(Self::new(version, PrefixKind::Managed)));
            }
        }
        let is_in_opt = top.starts_with("/opt") && top != Path::new("/opt");
        Ok(is_in_opt.then(|| Self::new(top, PrefixKind::Opt)))
    }

    fn new(path: &Path, kind: PrefixKind) -> Self {
        Self { path: path.to_owned(), kind, libraries: Vec::new() }
    }

    /// Recognises the layouts in which a program lies deep among others that it needs. The
    /// outermost one counts.
    fn by_folder_name(folder: &Path, writable: &WritableGrants) -> Result<Option<Self>> {
        let mut found = None;
        for (inner, path) in folder.ancestors().zip(folder.ancestors().skip(1)) {
            if inner.ends_with("node_modules") {
                found = Some(Self::new(path, PrefixKind::NodePackages));
            } else if (inner.ends_with("Cellar") || inner.ends_with("bin"))
                && exists(&path.join("Cellar"), writable)?
            {
                found = Some(Self::new(path, PrefixKind::Homebrew));
            }
        }
        Ok(found)
    }

    fn by_marker(path: &Path, writable: &WritableGrants) -> Result<Option<Self>> {
        let runtimes = ["python", "pypy", "libpython", "librustc_driver", "libLLVM", "libstd-"];
        let entries = writable.list(PATH_LABEL, &path.join("lib"))?.into_iter();
        let mut libraries: Vec<_> =
            entries.filter_map(|entry| entry.name.into_string().ok()).collect();
        libraries.retain(|name| runtimes.iter().any(|runtime| name.starts_with(runtime)));

        let mut kind = None;
        for (marker, marked_kind) in MARKERS {
            if exists(&path.join(marker), writable)? {
                kind = Some(*marked_kind);
                break;
            }
        }
        if !matches!(kind, Some(PrefixKind::Venv | PrefixKind::Conda)) {
            for name in libraries.iter().filter(|name| is_python_library(name)) {
                if exists(&path.join("lib").join(name).join("os.py"), writable)? {
                    kind = Some(PrefixKind::Python);
                }
            }
        }
        Ok(kind.map(|kind| Self { path: path.to_owned(), kind, libraries }))
    }

    /// Whether the prefix is `~/.local`, the home folder or a folder above that. Those hold much
    /// else of the user's, so only the language's own libraries are mounted from them.
    pub(super) fn is_shared(&self, writable: &WritableGrants) -> Result<bool> {
        if let Some(home) = std::env::home_dir().filter(|home| home.is_absolute()) {
            // Either folder may be a symlink, and the prefix is a real path.
            for folder in [home.join(".local"), home] {
                let found = writable.find_via_any_symlinks("the home folder", &folder)?;
                if found.is_some_and(|found| found.real.starts_with(&self.path)) {
                    return Ok(true);
                }
            }
        }
        Ok(self.path.ends_with(".local"))
    }

    /// Returns the files in the mounted parts that may hold credentials. They need not all exist.
    pub(super) fn credential_files(&self, writable: &WritableGrants) -> Result<Vec<PathBuf>> {
        let mut files: Vec<_> = CREDENTIAL_FILES.iter().map(|name| self.path.join(name)).collect();
        if self.kind == PrefixKind::PnpmHome {
            // pnpm keeps its global packages in one project for each version of its layout.
            let global = self.path.join("global");
            for project in writable.list(PATH_LABEL, &global)? {
                files.push(global.join(project.name).join(".npmrc"));
            }
        }
        Ok(files)
    }

    /// Returns the paths to mount. They need not all exist.
    pub(super) fn parts(&self, writable: &WritableGrants) -> Result<Vec<PathBuf>> {
        let in_prefix = |names: &[&str]| -> Vec<PathBuf> {
            names.iter().map(|name| self.path.join(name)).collect()
        };
        if self.kind != PrefixKind::NodePackages && self.is_shared(writable)? {
            let mut parts = in_prefix(&["pyvenv.cfg", "lib/node_modules", "lib/rustlib"]);
            parts.extend(self.libraries.iter().map(|name| self.path.join("lib").join(name)));
            return Ok(parts);
        }

        let mut parts = in_prefix(self.kind.parts());
        if self.kind.is_general() {
            parts.extend(in_prefix(USUAL_PARTS));
        }
        match self.kind {
            // The manager unpacked or built this folder, and keeps its settings elsewhere.
            PrefixKind::Managed => parts.push(self.path.clone()),
            PrefixKind::Conda => parts.extend(self.compiler_folders(writable)?),
            PrefixKind::Maven => {
                let file = self.path.join("conf/settings.xml");
                let text = writable.read(PATH_LABEL, &file)?.unwrap_or_default();
                if !may_have_maven_login(&String::from_utf8_lossy(&text)) {
                    parts.push(file);
                }
            }
            PrefixKind::Opt => parts.extend(self.loose_code(writable)?),
            _ => {}
        }
        Ok(parts)
    }

    /// The folders of conda's compilers, such as `x86_64-conda-linux-gnu`.
    fn compiler_folders(&self, writable: &WritableGrants) -> Result<Vec<PathBuf>> {
        let mut entries = writable.list(PATH_LABEL, &self.path)?;
        entries.retain(|entry| entry.name.to_string_lossy().contains("-conda-"));
        Ok(entries.into_iter().map(|entry| self.path.join(entry.name)).collect())
    }

    /// The programs and libraries that lie at the top of the prefix.
    fn loose_code(&self, writable: &WritableGrants) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for entry in writable.list(PATH_LABEL, &self.path)? {
            let name = entry.name.to_string_lossy();
            let path = self.path.join(&entry.name);
            let is_library =
                name.ends_with(".jar") || name.ends_with(".so") || name.contains(".so.");
            if !name.starts_with('.') && (is_library || writable.program_at(&path)?.is_some()) {
                files.push(path);
            }
        }
        files.sort();
        files.truncate(MAX_LOOSE_FILES);
        Ok(files)
    }

    /// Returns the path to follow to the interpreter that a venv was made from. That is the venv's
    /// `bin/python` if it is a symlink, and otherwise a program in the `home` that `pyvenv.cfg`
    /// names.
    pub(super) fn base_interpreter(&self, writable: &WritableGrants) -> Result<Option<PathBuf>> {
        let venv_python = self.path.join("bin/python");
        let traced = writable.follow_any_symlinks(PATH_LABEL, &venv_python)?;
        if traced.is_some_and(|traced| {
            traced.links.iter().any(|link| link.at == venv_python)
                && !traced.real.starts_with(&self.path)
        }) {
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

/// Whether Maven's settings are anything but those that it comes with, or plain mirrors. Those of a
/// new installation mention passwords only in comments, with these examples.
fn may_have_maven_login(settings: &str) -> bool {
    const EXAMPLES: [&str; 3] = [
        "<password>proxypass</password>",
        "<password>repopwd</password>",
        "<passphrase>optional; leave empty if not used.</passphrase>",
    ];
    let mut pieces = settings.split("<!--");
    let mut active = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        active.push_str(piece.split_once("-->").map_or(piece, |(_comment, rest)| rest));
    }
    let mut without_examples = settings.to_owned();
    for example in EXAMPLES {
        without_examples = without_examples.replace(example, "");
    }

    !settings.contains("<settings")
        || ["<server>", "<proxy>", "<profile>", "@"].iter().any(|mark| active.contains(mark))
        || ["<password", "<passphrase", "<httpHeaders"]
            .iter()
            .any(|mark| without_examples.contains(mark))
}

fn is_python_library(name: &str) -> bool {
    name.starts_with("python") || name.starts_with("pypy")
}
