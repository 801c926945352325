//! A policy that has been checked, with every default filled in.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use super::guards::{GitIdentity, Guard, GuardRules, Guards};
use super::resolve::{
    HiddenPaths, PrivateMount, ResolvedHome, ToolchainExtras, writable_grants_of,
};
use super::{
    BackendKind, FileContent, LandlockMode, ResolvedSecret, SandboxUser, SecretValue, Size, Span,
    Storage,
};
use crate::Protection;
use crate::host::WritableGrants;

/// A checked policy with every default filled in. [`Policy::resolve`](super::Policy::resolve) makes
/// it, and a backend applies it.
///
/// Its serialised and `Debug` forms are safe to log. They show only the names in `env`, the sizes
/// of `files` and a hash of `build_script`, and no secret.
///
/// ```
/// use cagekit_core::Protection;
/// use cagekit_core::policy::Policy;
///
/// let policy = Policy::from_toml("memory = '1GiB'")?.resolve()?;
/// assert!(policy.is_set(Protection::Memory));
///
/// // The other limits have their defaults.
/// assert_eq!(policy.processes, 512);
/// assert!(!policy.is_set(Protection::Processes));
/// # Ok::<(), cagekit_core::Error>(())
/// ```
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct ResolvedPolicy {
    /// The sandbox's name.
    pub id: String,
    /// The name of the profile, whose values are already merged in.
    pub profile: Option<String>,
    /// The program that `cagekit run` starts when it is given none.
    pub command: Option<String>,
    /// The arguments for `command`.
    pub args: Vec<String>,
    /// The backend that was asked for.
    pub backend: BackendKind,
    /// The image to use as the root file system, if one was named. A file's path is real.
    pub image: Option<String>,
    /// The canonical path of the Dockerfile to build the image from, if one was named.
    #[serde(serialize_with = "optional_path")]
    pub dockerfile: Option<PathBuf>,
    /// The most disk space that an image may take when cagekit unpacks it.
    pub max_image_size: Size,
    /// A trusted script to run once in the image.
    #[serde(serialize_with = "digest")]
    pub build_script: Option<String>,
    /// Whether to run `build_script` even if its result is cached.
    pub rebuild: bool,
    /// The id of a running sandbox's image, if this sandbox is to have the same one whatever the
    /// image's name stands for by now.
    #[doc(hidden)]
    #[serde(skip)]
    pub same_image_as: Option<String>,
    /// Whether the Landlock backend is to use namespaces.
    pub landlock_mode: LandlockMode,
    /// The Docker daemon's address, if one was named.
    pub docker_host: Option<String>,
    /// Docker's OCI runtime, if one was named.
    pub docker_runtime: Option<String>,
    /// The canonical path of a seccomp profile for Docker.
    #[serde(serialize_with = "optional_path")]
    pub docker_seccomp: Option<PathBuf>,
    /// The kubeconfig's context, if one was named.
    pub kubernetes_context: Option<String>,
    /// The namespace of the pod, if one was named.
    pub kubernetes_namespace: Option<String>,
    /// The RuntimeClass of the pod, if one was named.
    pub kubernetes_runtime_class: Option<String>,
    /// The patch to the pod, which sets no field that cagekit's protections rest on.
    pub kubernetes_pod: BTreeMap<String, serde_json::Value>,
    /// The canonical host folder to use as the root file system.
    #[serde(serialize_with = "optional_path")]
    pub rootfs: Option<PathBuf>,
    /// The canonical path of `runsc`, if one was named.
    #[serde(serialize_with = "optional_path")]
    pub runsc: Option<PathBuf>,
    /// The user that commands run as.
    pub user: SandboxUser,
    /// The caller's tags.
    pub labels: BTreeMap<String, String>,
    /// The canonical host folder to use as `/workspace`, if it is not to be private.
    #[serde(serialize_with = "optional_path")]
    pub workspace: Option<PathBuf>,
    /// The workspace's absolute path in the sandbox. No mount's target passes through the symlink
    /// that leads there from `/workspace`.
    pub workdir: String,
    /// The home folder, which is private or kept on the host.
    pub home: ResolvedHome,
    /// The mounts, with parents before their children.
    pub mounts: Vec<ResolvedMount>,
    /// The globs of files to hide. Their matches are in `mounts`, as [`MountPurpose::Hidden`].
    pub hide: Vec<String>,
    /// The real paths that a built-in profile's `hide` matches, and that the sandbox can read all
    /// the same, because it runs in bare mode.
    #[serde(skip)]
    pub not_hidden: Vec<PathBuf>,
    /// The globs of files to make read-only. Their matches are in `mounts`, as
    /// [`MountPurpose::Protected`].
    pub protect: Vec<String>,
    /// Whether git in the sandbox gets the caller's name, address and harmless preferences.
    pub git_identity: bool,
    /// The files to create at the start, by their path in the sandbox.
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
    /// IP addresses to use instead of DNS, by host name.
    pub pinned_hosts: BTreeMap<String, String>,
    /// The secrets, by the name of their variable.
    pub secrets: BTreeMap<String, ResolvedSecret>,
    /// The memory limit for the whole sandbox.
    pub memory: Size,
    /// The limit on processor time, as a number of processors.
    pub cpus: Option<f64>,
    /// How many processes may exist at once.
    pub processes: u32,
    /// The size limit for private files. With [`Storage::Memory`] it is at most `memory`.
    pub disk: Size,
    /// Where private files are kept.
    pub storage: Storage,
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
    /// Whether a workspace that starts from a snapshot shares the snapshot's files.
    pub copy_on_write: bool,
    /// The files that this sandbox's workspace is to share.
    #[doc(hidden)]
    #[serde(skip)]
    pub shared_files: Option<SharedFiles>,
    /// The tools and groups of tools that may be called, if not the default ones.
    pub tools: Option<Vec<String>>,
    /// The user's own patterns of commands to refuse.
    pub deny_commands: Vec<String>,
    /// System calls to take off the seccomp allowlist.
    pub deny_syscalls: Vec<String>,
    /// Whether cagekit answers the `sysinfo` call with the sandbox's memory.
    pub own_sysinfo: bool,
    /// Protections that must be enforced.
    pub require: Vec<Protection>,
    /// The audit log's absolute path, with symlinks resolved as far as the path exists.
    #[serde(serialize_with = "optional_path")]
    pub audit: Option<PathBuf>,
    /// The key that authenticates the audit log.
    #[serde(skip)]
    pub audit_key: Option<SecretValue>,
    /// Whether this is the policy of a fork, whose `workdir` is inherited and was not asked for.
    #[doc(hidden)]
    #[serde(skip)]
    pub is_fork: bool,
    /// The name of the account that commands run as.
    #[doc(hidden)]
    #[serde(skip)]
    pub account: &'static str,
    /// Whether the user's usual home folder is only a symlink to the workspace.
    #[doc(hidden)]
    #[serde(skip)]
    pub has_home_link: bool,
    /// Whether the caller watches the size of the host's `workspace`.
    #[doc(hidden)]
    #[serde(skip)]
    pub has_size_watch: bool,
    /// The limits that the user wrote, as opposed to defaults.
    #[serde(skip)]
    pub(super) written_limits: Vec<Protection>,
    /// The names in `add.tools`. They are kept so that an unknown name is refused even when `tools`
    /// is unset.
    #[doc(hidden)]
    #[serde(skip)]
    pub added_tools: Vec<String>,
    /// Symlinks in the writable grants that must be neither removed nor replaced. They are kept
    /// apart from `mounts`, because an ordinary bind mount would follow them.
    #[doc(hidden)]
    #[serde(skip)]
    pub pinned_links: Vec<ResolvedMount>,
    /// The private copies of git's files. A backend that cannot mount them leaves the originals
    /// read-only.
    #[doc(hidden)]
    #[serde(skip)]
    pub private_mounts: Vec<PrivateMount>,
    /// The settings that `git_identity` brings.
    #[doc(hidden)]
    #[serde(skip)]
    pub caller_git: GitIdentity,
    /// What `toolchains` adds besides mounts and variables.
    #[doc(hidden)]
    #[serde(skip)]
    pub toolchain_extras: ToolchainExtras,
    /// The keys that decide what is hidden and guarded. Transfers and the watch apply them again.
    #[serde(skip)]
    pub(super) rules: GuardRules,
    /// The paths that must be read-only in the sandbox.
    #[serde(skip)]
    pub(super) guards: Guards,
    /// The paths that must be hidden from the sandbox.
    #[serde(skip)]
    pub(super) hidden: HiddenPaths,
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
    /// Whether the mount is read-only in the sandbox.
    pub readonly: bool,
    /// Whether the source is a folder. Otherwise it is a regular file.
    pub is_dir: bool,
    /// Why the sandbox has this mount.
    pub purpose: MountPurpose,
    /// The guard that this mount applies, if it applies one.
    #[serde(skip)]
    pub(super) guard: Option<Guard>,
    /// The content of a cover that is not empty.
    #[serde(skip)]
    pub(super) cover_content: Option<CoverContent>,
}

/// What a cover shows instead of being empty. A cover is a read-only mount over a hidden path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CoverContent {
    /// The version of the hidden path that git tracks.
    Tracked,
    /// A repository's `info/attributes`, with lines that cagekit appended.
    GitAttributes,
    /// A repository's config, without its credentials.
    GitConfig,
}

impl ResolvedMount {
    /// Whether this mount is a cover that shows the version that git tracks.
    #[doc(hidden)]
    pub fn shows_tracked(&self) -> bool {
        self.cover_content == Some(CoverContent::Tracked)
    }

    /// Whether this mount shows a repository's config without the credentials that are in it.
    #[doc(hidden)]
    pub fn hides_git_credentials(&self) -> bool {
        self.cover_content == Some(CoverContent::GitConfig)
    }
}

/// Why a sandbox has a mount.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MountPurpose {
    /// The user listed it in `mounts`.
    Asked,
    /// A program in `toolchains` needs it.
    Toolchain,
    /// The mount covers something that the sandbox must not read.
    Hidden,
    /// The source is a part of a git repository. It is mounted on itself to make it read-only.
    GitGuard,
    /// The source matches `protect`, or is the policy's file or cagekit's records. It is mounted on
    /// itself to make it read-only.
    Protected,
    /// The source is a part of cagekit's own installation or interpreter. It is mounted on itself
    /// to make it read-only. A backend that cannot do that must not start.
    Installation,
    /// It is the folder that `home` stands for.
    Home,
}

impl MountPurpose {
    /// Whether the mount's only job is to make a part of a writable grant read-only.
    pub fn is_guard(self) -> bool {
        matches!(self, Self::GitGuard | Self::Protected | Self::Installation)
    }
}

/// A snapshot's workspace, unpacked on the host for any number of sandboxes to share.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SharedFiles {
    /// The real path of the folder, which the caller owns and which never changes.
    pub folder: PathBuf,
    /// The total size of the files.
    pub bytes: u64,
}

impl ResolvedPolicy {
    /// Whether the policy names an image, with `image` or with `dockerfile`.
    pub fn has_image(&self) -> bool {
        self.image.is_some() || self.dockerfile.is_some()
    }

    /// Returns the policy for a fork of this sandbox. The fork has a new `id`, a private workspace
    /// and home folder, and no `files`. It shares no files unless it is given some.
    pub fn forked(&self) -> crate::Result<Self> {
        let mut fork = Self {
            id: super::resolve::random_id()?,
            workspace: None,
            rebuild: false,
            is_fork: true,
            shared_files: None,
            ..self.clone()
        };
        fork.files.clear();
        fork.leave_out_home();
        let writable = fork.writable_grants();
        fork.not_hidden.retain(|path| writable.could_write(path));
        fork.move_workspace_out_of_host_folders();

        // The fork's workspace is a copy, so the guards and covers of the host's workspace do not
        // apply. Inside the workspace, keep only what belongs to one of the user's own mounts.
        let is_in =
            |mount: &ResolvedMount, folder: &str| Path::new(&mount.target).starts_with(folder);
        let workdir = fork.workdir.clone();
        let mut user_mounts = fork.mounts.clone();
        user_mounts.retain(|mount| mount.purpose == MountPurpose::Asked);
        let is_kept = |mount: &ResolvedMount| {
            !is_in(mount, &workdir) || user_mounts.iter().any(|outer| is_in(mount, &outer.target))
        };
        fork.mounts.retain(is_kept);
        fork.pinned_links.retain(is_kept);
        Ok(fork)
    }

    /// The most bytes that the files of a private workspace can add up to. Shared files do not count
    /// against `disk`.
    #[doc(hidden)]
    pub fn max_workspace_bytes(&self) -> u64 {
        let shared_bytes = self.shared_files.as_ref().map_or(0, |files| files.bytes);
        self.disk.bytes().saturating_add(shared_bytes)
    }

    /// The host folders and files that the sandbox can write.
    #[doc(hidden)]
    pub fn writable_grants(&self) -> WritableGrants {
        writable_grants_of(self.workspace.as_deref(), &self.mounts)
    }

    /// Describes the first guard that could be bypassed even with its mount applied, if there is
    /// one.
    #[doc(hidden)]
    pub fn gap_in_guards(&self) -> crate::Result<Option<String>> {
        self.guards.first_gap()
    }

    /// Fails if the sandbox could rewrite or redirect a host path. `what` names the path in the
    /// error, as in "the audit log".
    pub fn refuse_if_writable(&self, what: &'static str, path: &Path) -> crate::Result<()> {
        let writable = self.writable_grants();
        match writable.follow_any_symlinks(what, path)? {
            Some(path) => writable.refuse_untrusted(&path),
            None => Ok(()),
        }
    }

    /// Whether the user wrote this limit. It is false for a protection that is not a limit.
    ///
    /// A backend that cannot apply a written limit must fail. If it cannot apply a default limit,
    /// it may start and report the limit as absent.
    pub fn is_set(&self, limit: Protection) -> bool {
        self.written_limits.contains(&limit)
    }
}

impl fmt::Debug for ResolvedPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Reuse the serialised form, so that one place decides what is safe to show.
        let json = serde_json::to_value(self).unwrap_or_default();
        f.debug_tuple("ResolvedPolicy").field(&format_args!("{json}")).finish()
    }
}

/// Serialises a path even if it is not UTF-8.
fn path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    path.to_string_lossy().serialize(serializer)
}

fn optional_path<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}

/// Serialises only a hash of a script, because scripts often hold credentials.
fn digest<S: Serializer>(text: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    let digest = |text: &String| format!("blake3:{}", blake3::hash(text.as_bytes()));
    text.as_ref().map(digest).serialize(serializer)
}

/// Serialises each file's size instead of its content.
fn sizes<S: Serializer>(
    files: &BTreeMap<String, FileContent>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(files.iter().map(|(path, content)| (path, content.as_bytes().len())))
}

/// Serialises the variables' names without their values.
fn names<S: Serializer>(env: &BTreeMap<String, String>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(env.keys())
}
