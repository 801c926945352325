//! Turns a [`Policy`] into a [`ResolvedPolicy`]: checks it and fills in its defaults. This runs at
//! every start, so it has to be fast.
//!
//! | Module | Job |
//! |---|---|
//! | `checks`, `limits`, `environment` | Check text and lists, resource limits, and variables |
//! | `grants`, `target` | Check the sources and targets of the workspace and the mounts |
//! | `image`, `dockerfile` | Check an image's name or file, and a Dockerfile's path |
//! | `kubernetes` | Checks the names and the patch of a pod |
//! | `workdir` | Decides where the workspace lies in the sandbox |
//! | `home` | Mounts a kept home folder |
//! | `account` | Gives the ordinary user another name, and the workspace as its home |
//! | `views` | Says where a host path appears in the sandbox |
//! | `toolchain` | Adds the mounts and variables that `toolchains` needs |
//! | `restrictions` | Searches the grants for paths to hide and to guard |
//! | `hide`, `empty` | Mount empty covers over hidden paths |
//! | `guard_mounts`, `commondir` | Mount guarded paths read-only |
//! | `covered`, `tracked` | Keep git from committing a cover |
//! | `private_git` | Adds the private copies of git's files |
//! | `for_clients` | Derives the policies of the helper sandboxes that query package clients |
//! | `remote` | Describes a policy to a server's client |
//!
//! A *real path* is absolute and has every symlink resolved. A *source* is a path on the host, and
//! a *target* is a path in the sandbox.
//!
//! # Adding a key
//!
//! `CONTRIBUTING.md` lists all the steps. Those in this module are:
//!
//! 1. Fill in the new field of [`ResolvedPolicy`] in `resolve_keys` below. The compiler insists on
//!    it.
//! 2. Check the value there. A limit's default and range go in `limits.rs`, and the maximum length
//!    of a list goes in `check_collections` in `checks.rs`. For a host path that a backend relies
//!    on, use `Grants::backend_path`, which refuses a path that a sandbox could have written.
//! 3. A helper sandbox gets the key's default value. Only if it cannot start without the user's
//!    value, as with `docker_host`, copy the key in `default_on_same_backend` in `for_clients.rs`.
//! 4. That default is safe only for a key that grants something. A key that restricts the sandbox,
//!    as `deny_syscalls` does, must also be copied in `helper_for_git` in `covered.rs`, because
//!    that helper runs whatever a sandbox put in a repository's config.

mod account;
mod checks;
mod commondir;
mod covered;
mod dockerfile;
mod empty;
mod environment;
mod for_clients;
mod grants;
mod guard_mounts;
mod hide;
mod home;
mod image;
mod kubernetes;
mod limits;
mod private_git;
mod remote;
mod restrictions;
mod storage;
mod target;
mod toolchain;
mod tracked;
mod views;
mod workdir;

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::guards::GitIdentity;
use super::keys::{check_version, is_unset};
use super::{Policy, ResolvedPolicy};
use crate::guard::CommandGuard;
use crate::{Error, Protection, Result};
use checks::{MAX_NAMES, check_collections, check_entries, checked_id, checked_text};
pub use covered::{CoveredPath, Repository};
use grants::Grants;
pub(super) use grants::{PathKind, writable_grants_of};
pub(super) use hide::HiddenPaths;
pub use home::ResolvedHome;
pub use home::is_keyword as is_home_keyword;
pub use private_git::{PrivateGitFiles, PrivateMount};
use restrictions::Restrictions;
pub(super) use target::normalised;
pub use toolchain::DEFAULT_PATH;
pub(super) use toolchain::{ToolchainExtras, is_bare_name};
pub use tracked::{TrackedEntry, TrackedFiles};
use views::SystemView;
pub use workdir::HOST_WORKDIR;
pub(super) use workdir::through_link;

/// What the user wrote for some keys, as opposed to inheriting it from a built-in profile. A
/// sandbox may start without what only the profile asks for, where that cannot be had.
pub(super) struct OwnKeys {
    limits: Vec<Protection>,
    has_home: bool,
    pub(super) hide: Vec<String>,
    pub(super) protect: Vec<String>,
}

impl OwnKeys {
    /// `policy` has the user's own profiles merged in, and not the built-in one.
    fn of(policy: &Policy) -> Self {
        Self {
            limits: limits::written(policy),
            has_home: policy.home.is_some(),
            hide: policy.hide.iter().flatten().chain(&policy.add.hide).cloned().collect(),
            protect: policy.protect.iter().flatten().chain(&policy.add.protect).cloned().collect(),
        }
    }
}

impl Policy {
    /// Checks the policy against this machine and fills in the defaults.
    ///
    /// Relative host paths start at the current folder. The names in `tools` and `deny_syscalls`
    /// are checked when the sandbox starts.
    pub fn resolve(&self) -> Result<ResolvedPolicy> {
        self.resolve_with(None)
    }

    /// Resolves the policy again for a backend that has no mounts, without the parts of a built-in
    /// profile that need them. `with_mounts` is the result of [`resolve`](Self::resolve).
    #[doc(hidden)]
    pub fn resolve_for_bare_mode(&self, with_mounts: &ResolvedPolicy) -> Result<ResolvedPolicy> {
        self.resolve_with(Some(with_mounts))
    }

    fn resolve_with(&self, with_mounts: Option<&ResolvedPolicy>) -> Result<ResolvedPolicy> {
        check_version(self.version)?;

        let (mut merged, built_in) = self.with_own_profiles()?;
        let own_keys = OwnKeys::of(&merged);
        if let Some(profile) = built_in {
            merged = Cow::Owned(merged.into_owned().over(&profile));
        }

        let added_tools = merged.add.tools.clone();
        check_entries("tools", added_tools.iter(), MAX_NAMES)?;
        if !is_unset(&merged.add) {
            merged.to_mut().apply_additions();
        }

        merged.resolve_keys(own_keys, added_tools, with_mounts)
    }

    /// Resolves a policy whose profiles and additions have already been merged in.
    fn resolve_keys(
        &self,
        own_keys: OwnKeys,
        added_tools: Vec<String>,
        with_mounts: Option<&ResolvedPolicy>,
    ) -> Result<ResolvedPolicy> {
        check_collections(self)?;
        // Building the command guard checks its patterns.
        CommandGuard::new(&self.deny_commands)?;
        let memory = limits::memory(self.memory)?;
        let storage = limits::storage(self, memory)?;

        // The grants come first, because other host paths are checked against the writable ones.
        let mut grants = Grants::resolve(self)?;
        let home = home::add(self, own_keys.has_home, with_mounts.is_some(), &mut grants)?;
        let audit = self.audit.as_deref().map(|path| grants.audit_path(path)).transpose()?;
        let snapshot_store =
            self.snapshot_store.as_deref().map(|path| grants.store_path(path)).transpose()?;

        let mut secrets = BTreeMap::new();
        for (name, secret) in &self.secrets {
            if let Some(resolved) = secret.resolve(name)? {
                secrets.insert(name.clone(), resolved);
            }
        }
        let mut env = environment::resolve(self, &secrets)?;

        let backend = self.backend.unwrap_or_default();
        let image = self.image.as_deref().map(|name| image::resolve(name, &grants.writable));
        let image = image.transpose()?;
        let dockerfile = dockerfile::resolve(self, &grants)?;
        let rootfs =
            grants.backend_path("the `rootfs`", self.rootfs.as_deref(), PathKind::Folder)?;
        grants.system = SystemView::new(backend, self.has_image(), rootfs.as_deref());
        let user = self.user.unwrap_or_default();
        if user.is_root() && grants.system == SystemView::Host {
            return Err(Error::config(
                "`user` is `root`, but the sandbox has no system of its own for root to change",
                "set `image` or `rootfs`",
            ));
        }
        workdir::check_place(&grants)?;
        let mut toolchain_extras = toolchain::add(self, &mut grants, &mut env)?;

        let Restrictions { rules, guards, hidden, pinned_links, not_hidden } =
            restrictions::add(self, &own_keys, &home, with_mounts, &mut grants)?;
        toolchain::keep_venvs_without_interpreter(&mut grants, &mut toolchain_extras)?;

        let git_identity = self.git_identity.unwrap_or(grants.workspace.is_some());
        let caller_git = if git_identity {
            GitIdentity::read(grants.workspace.as_deref(), &grants.workdir, &grants.writable)?
        } else {
            GitIdentity::default()
        };

        let mut resolved = ResolvedPolicy {
            profile: self.profile.clone(),
            id: self.id.as_deref().map_or_else(random_id, checked_id)?,
            command: checked_text("command", &self.command)?,
            args: self.args.clone(),
            backend,
            image,
            dockerfile,
            max_image_size: limits::max_image_size(self.max_image_size)?,
            build_script: checked_text("build_script", &self.build_script)?,
            rebuild: self.rebuild,
            same_image_as: None,
            landlock_mode: self.landlock_mode.unwrap_or_default(),
            docker_host: checked_text("docker_host", &self.docker_host)?,
            docker_runtime: checked_text("docker_runtime", &self.docker_runtime)?,
            docker_seccomp: grants.backend_path(
                "the seccomp profile",
                self.docker_seccomp.as_deref(),
                PathKind::File,
            )?,
            kubernetes_context: checked_text("kubernetes_context", &self.kubernetes_context)?,
            kubernetes_namespace: kubernetes::checked_name(
                "kubernetes_namespace",
                &self.kubernetes_namespace,
            )?,
            kubernetes_runtime_class: kubernetes::checked_name(
                "kubernetes_runtime_class",
                &self.kubernetes_runtime_class,
            )?,
            kubernetes_pod: kubernetes::checked_patch(&self.kubernetes_pod)?,
            rootfs,
            runsc: grants.backend_path(
                "the `runsc` program",
                self.runsc.as_deref(),
                PathKind::File,
            )?,
            user,
            labels: self.labels.clone(),
            workspace: grants.workspace,
            workdir: grants.workdir,
            home,
            mounts: grants.mounts,
            git_identity,
            files: self.files.clone(),
            hide: self.hide.clone().unwrap_or_default(),
            not_hidden,
            protect: self.protect.clone().unwrap_or_default(),
            env,
            env_passthrough: self.env_passthrough.clone(),
            network: self.network.clone(),
            deny_network: self.deny_network.clone(),
            pinned_hosts: self.pinned_hosts.clone(),
            secrets,
            memory,
            cpus: self.cpus.map(limits::cpus).transpose()?,
            processes: limits::processes(self.processes)?,
            disk: limits::disk(self.disk, memory, storage)?,
            storage,
            call_timeout: limits::call_timeout(self.call_timeout)?,
            max_output: limits::max_output(self.max_output)?,
            lifetime: self.lifetime.map(|span| limits::timeout("lifetime", span)).transpose()?,
            idle_timeout: self
                .idle_timeout
                .map(|span| limits::timeout("idle_timeout", span))
                .transpose()?,
            snapshot_store,
            copy_on_write: self.copy_on_write.unwrap_or(false),
            shared_files: None,
            tools: self.tools.clone(),
            added_tools,
            deny_commands: self.deny_commands.clone(),
            deny_syscalls: self.deny_syscalls.clone(),
            own_sysinfo: self.own_sysinfo.unwrap_or(true),
            require: self.require.clone(),
            audit,
            audit_key: self.audit_key.as_ref().map(|key| key.resolve("audit_key")).transpose()?,
            is_fork: false,
            account: user.name(),
            has_home_link: false,
            has_size_watch: self.has_size_watch,
            written_limits: own_keys.limits,
            pinned_links,
            private_mounts: Vec::new(),
            caller_git,
            toolchain_extras,
            rules,
            guards,
            hidden,
        };
        if let Some(name) = self.workspace_user {
            resolved.rename_user(name);
        }
        Ok(resolved)
    }
}

/// Makes a random sandbox id. The bits come from the kernel each time, so that forked processes do
/// not repeat each other's ids.
pub(super) fn random_id() -> Result<String> {
    let failed = |error| Error::config(format!("cannot make a random `id`: {error}"), "set `id`");
    getrandom::u64().map(|number| format!("sb-{number:016x}")).map_err(failed)
}
