//! A policy that has been checked, with every default filled in.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use super::guards::{Guard, Guards, Rules};
use super::resolve::{Hidden, writable_among};
use super::{BackendKind, FileContent, LandlockMode, ResolvedSecret, SecretValue, Size, Span};
use crate::Protection;
use crate::host::WritableGrants;

/// What a backend applies, made by [`Policy::resolve`](super::Policy::resolve).
///
/// Its serialised and `Debug` forms are safe to log: they have the names in `env`, the sizes of
/// `files`, a hash of `build_script`, and no secret.
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct ResolvedPolicy {
    /// The sandbox's name.
    pub id: String,
    /// The profile that was named, whose values are filled in.
    pub profile: Option<String>,
    /// The program that `cagekit run` starts when it is given none.
    pub command: Option<String>,
    /// That program's arguments.
    pub args: Vec<String>,
    /// The backend that was asked for.
    pub backend: BackendKind,
    /// The image to use as the root file system, if one was named.
    pub image: Option<String>,
    /// A trusted script to run once in the image.
    #[serde(serialize_with = "digest")]
    pub build_script: Option<String>,
    /// Whether to run `build_script` even if its result is cached.
    pub rebuild: bool,
    /// Whether the Landlock backend is to use namespaces.
    pub landlock_mode: LandlockMode,
    /// The Docker daemon's address, if one was named.
    pub docker_host: Option<String>,
    /// Docker's OCI runtime, if one was named.
    pub docker_runtime: Option<String>,
    /// The canonical path of a seccomp profile for Docker.
    #[serde(serialize_with = "optional_path")]
    pub docker_seccomp: Option<PathBuf>,
    /// The canonical host folder to use as the root file system.
    #[serde(serialize_with = "optional_path")]
    pub rootfs: Option<PathBuf>,
    /// The canonical path of `runsc`, if one was named.
    #[serde(serialize_with = "optional_path")]
    pub runsc: Option<PathBuf>,
    /// The caller's tags.
    pub labels: BTreeMap<String, String>,
    /// The canonical host folder to use as `/workspace`, if it is not to be private.
    #[serde(serialize_with = "optional_path")]
    pub workspace: Option<PathBuf>,
    /// The mounts, with parents before their children.
    pub mounts: Vec<ResolvedMount>,
    /// The globs that chose the hidden mounts.
    pub hide: Vec<String>,
    /// The globs that chose the protected mounts.
    pub protect: Vec<String>,
    /// Files to start with.
    #[serde(serialize_with = "sizes")]
    pub files: BTreeMap<String, FileContent>,
    /// The host variables that match `env_passthrough`, overridden by the policy's `env`.
    #[serde(serialize_with = "names")]
    pub env: BTreeMap<String, String>,
    /// The patterns that chose the host variables in `env`.
    pub env_passthrough: Vec<String>,
    /// The presets and rules to allow, if there is a network at all.
    pub network: Option<Vec<String>>,
    /// The presets and rules to refuse.
    pub deny_network: Vec<String>,
    /// Addresses to use instead of DNS.
    pub pinned_hosts: BTreeMap<String, String>,
    /// The secrets, by the name of their variable.
    pub secrets: BTreeMap<String, ResolvedSecret>,
    /// Memory for the whole sandbox.
    pub memory: Size,
    /// Processors' worth of time, if limited.
    pub cpus: Option<f64>,
    /// How many processes may exist at once.
    pub processes: u32,
    /// Room for private files. It is no more than `memory`.
    pub disk: Size,
    /// How long a call may take, unless the host program says otherwise.
    pub call_timeout: Span,
    /// How much of each output stream a call keeps, unless the host program says otherwise.
    pub max_output: Size,
    /// How long after its start the sandbox closes itself.
    pub lifetime: Option<Span>,
    /// How long after its last call the sandbox closes itself.
    pub idle_timeout: Option<Span>,
    /// The absolute path of the folder that keeps snapshots, if one was named.
    #[serde(serialize_with = "optional_path")]
    pub snapshot_store: Option<PathBuf>,
    /// The tools that may be called, if not all.
    pub tools: Option<Vec<String>>,
    /// The user's own patterns of commands to refuse.
    pub deny_commands: Vec<String>,
    /// System calls to take off the seccomp allowlist.
    pub deny_syscalls: Vec<String>,
    /// Protections that must be enforced.
    pub require: Vec<Protection>,
    /// The audit log's absolute path, with links resolved as far as it exists.
    #[serde(serialize_with = "optional_path")]
    pub audit: Option<PathBuf>,
    /// The key that authenticates the audit log.
    #[serde(skip)]
    pub audit_key: Option<SecretValue>,
    #[serde(skip)]
    pub(super) written_limits: Vec<Protection>,
    /// The names in `add.tools`, which must be known ones even where every tool is allowed.
    #[doc(hidden)]
    #[serde(skip)]
    pub added_tools: Vec<String>,
    /// Symbolic links in the writable grants that must be neither removed nor replaced. They are
    /// kept apart from `mounts`, since an ordinary bind mount would follow them.
    #[doc(hidden)]
    #[serde(skip)]
    pub pinned_links: Vec<ResolvedMount>,
    #[serde(skip)]
    pub(super) rules: Rules,
    #[serde(skip)]
    pub(super) guards: Guards,
    #[serde(skip)]
    pub(super) hidden: Hidden,
}

/// A mount that has been checked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ResolvedMount {
    /// The canonical path on the host.
    #[serde(serialize_with = "path")]
    pub source: PathBuf,
    /// The absolute, normalised path in the sandbox.
    pub target: String,
    /// Whether the sandbox is kept from changing it.
    pub readonly: bool,
    /// Whether it is a folder. Otherwise it is a regular file.
    pub is_dir: bool,
    /// Which key it comes from.
    pub purpose: MountPurpose,
    /// Why it is read-only, if it is a guard.
    #[serde(skip)]
    pub(super) guard: Option<Guard>,
    /// What it shows, if it is a cover that is not empty.
    #[serde(skip)]
    pub(super) filling: Option<Filling>,
}

/// What a cover shows in place of the host's file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Filling {
    Tracked,
    GitAttributes,
}

impl ResolvedMount {
    /// Whether it is a cover that shows what git tracks at its place.
    #[doc(hidden)]
    pub fn shows_tracked(&self) -> bool {
        self.filling == Some(Filling::Tracked)
    }
}

/// Why a sandbox has a mount.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MountPurpose {
    /// It is in `mounts`.
    Asked,
    /// A program of `toolchains` needs it.
    Toolchain,
    /// It covers something that the sandbox is not to read.
    Hidden,
    /// It is a part of a git repository, mounted on itself to make it read-only.
    GitGuard,
    /// `protect` matches it, or it is the policy's file or cagekit's records. It is mounted on
    /// itself to make it read-only.
    Protected,
    /// It is a part of cagekit's own installation or interpreter, mounted on itself to make it
    /// read-only. A backend that cannot do that must not start.
    Installation,
}

impl MountPurpose {
    /// Whether the mount only makes read-only what a writable grant has at that place.
    pub fn is_guard(self) -> bool {
        matches!(self, Self::GitGuard | Self::Protected | Self::Installation)
    }
}

impl ResolvedPolicy {
    /// The policy of a fork: a new name, and a private workspace that starts with no `files`.
    pub fn forked(&self) -> crate::Result<Self> {
        let mut fork = Self {
            id: super::resolve::random_id()?,
            workspace: None,
            rebuild: false,
            ..self.clone()
        };
        fork.files.clear();
        let is_in =
            |mount: &ResolvedMount, folder: &str| Path::new(&mount.target).starts_with(folder);
        let asked =
            Vec::from_iter(self.mounts.iter().filter(|one| one.purpose == MountPurpose::Asked));
        // What guarded the host's workspace has nothing to guard in a copy.
        let is_kept = |mount: &ResolvedMount| {
            !is_in(mount, "/workspace") || asked.iter().any(|asked| is_in(mount, &asked.target))
        };
        fork.mounts.retain(is_kept);
        fork.pinned_links.retain(is_kept);
        Ok(fork)
    }

    /// The host folders and files that the sandbox can write.
    #[doc(hidden)]
    pub fn writable_grants(&self) -> WritableGrants {
        writable_among(self.workspace.as_deref(), &self.mounts)
    }

    /// Says why a guard would not hold though its mount is applied, if there is such a guard.
    #[doc(hidden)]
    pub fn gap_in_guards(&self) -> crate::Result<Option<String>> {
        self.guards.first_gap()
    }

    /// Fails if the sandbox could rewrite or redirect a host path. `what` names it in the error.
    pub fn refuse_if_writable(&self, what: &'static str, path: &Path) -> crate::Result<()> {
        let writable = self.writable_grants();
        match writable.trace(what, path)? {
            Some(path) => writable.refuse_untrusted(&path),
            None => Ok(()),
        }
    }

    /// Did the user write this limit? It is false for a protection that is not a limit.
    ///
    /// A backend that cannot apply a written limit must fail; a default it may report as absent.
    pub fn is_set(&self, limit: Protection) -> bool {
        self.written_limits.contains(&limit)
    }
}

impl fmt::Debug for ResolvedPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // One form decides what is safe to show.
        let shown = serde_json::to_value(self).unwrap_or_default();
        f.debug_tuple("ResolvedPolicy").field(&format_args!("{shown}")).finish()
    }
}

fn path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    path.to_string_lossy().serialize(serializer)
}

fn optional_path<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}

/// A script often has a credential in it.
fn digest<S: Serializer>(text: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    let digest = |text: &String| format!("blake3:{}", blake3::hash(text.as_bytes()));
    text.as_ref().map(digest).serialize(serializer)
}

fn sizes<S: Serializer>(
    files: &BTreeMap<String, FileContent>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(files.iter().map(|(path, content)| (path, content.as_bytes().len())))
}

fn names<S: Serializer>(env: &BTreeMap<String, String>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(env.keys())
}
