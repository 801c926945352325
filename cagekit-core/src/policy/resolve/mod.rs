//! Checks a policy and fills in its defaults. This runs at every start, so it has to be quick.

mod commondir;
mod covered;
mod empty;
mod environment;
mod for_clients;
mod grants;
mod guard_mounts;
mod hide;
mod limits;
mod target;
mod toolchain;
mod tracked;
mod views;

use std::borrow::Cow;

use super::guards::{Guards, Rules};
use super::keys::{check_version, is_unset};
use super::{Policy, ResolvedPolicy};
use crate::guard::CommandGuard;
use crate::text::quoted;
use crate::{Error, Protection, Result};
pub use covered::{Covered, Repository};
use grants::Grants;
pub(super) use grants::writable_among;
pub(super) use hide::Hidden;
pub(super) use target::WORKSPACE;
pub use toolchain::DEFAULT_PATH;
pub(super) use toolchain::is_bare_name;
pub use tracked::{Tracked, TrackedFiles};
use views::SystemView;

const MAX_ID_LENGTH: usize = 64;
const MAX_LABELS: usize = 256;
const MAX_MOUNTS: usize = 256;
const MAX_TOOLCHAINS: usize = 32;
const MAX_FILES: usize = 10_000;
/// For each list of names or patterns.
const MAX_NAMES: usize = 1024;

impl Policy {
    /// Checks the policy against this machine and fills in the defaults.
    ///
    /// Relative host paths start at the current folder. The names in `tools` and `deny_syscalls`
    /// are checked when the sandbox starts.
    pub fn resolve(&self) -> Result<ResolvedPolicy> {
        check_version(self.version)?;
        let (mut whole, built_in) = self.with_own_profiles()?;
        // A built-in profile's limits are defaults: a host that cannot apply one still starts.
        let written_limits = limits::written(&whole);
        if let Some(profile) = built_in {
            whole = Cow::Owned(whole.into_owned().over(&profile));
        }
        let added_tools = whole.add.tools.clone();
        check_entries("tools", added_tools.iter(), MAX_NAMES)?;
        if !is_unset(&whole.add) {
            whole.to_mut().apply_additions();
        }
        whole.resolve_keys(written_limits, added_tools)
    }

    fn resolve_keys(
        &self,
        written_limits: Vec<Protection>,
        added_tools: Vec<String>,
    ) -> Result<ResolvedPolicy> {
        self.check_collections()?;
        CommandGuard::new(&self.deny_commands)?;
        let memory = limits::memory(self.memory)?;
        let mut grants = Grants::resolve(self)?;
        let audit = self.audit.as_deref().map(|path| grants.audit_path(path)).transpose()?;
        let snapshot_store =
            self.snapshot_store.as_deref().map(|path| grants.store_path(path)).transpose()?;
        let secrets = self.secrets.iter().map(|(name, one)| Ok((name.clone(), one.resolve(name)?)));
        let secrets = secrets.collect::<Result<_>>()?;
        let mut env = environment::resolve(self, &secrets)?;
        let backend = self.backend.unwrap_or_default();
        let rootfs = grants.backend_path("the `rootfs`", self.rootfs.as_deref(), true)?;
        grants.system = SystemView::new(backend, self.image.is_some(), rootfs.as_deref());
        toolchain::add(self, &mut grants, &mut env)?;

        let rules = Rules::new(self)?;
        let mut guards = Guards::new(grants.writable.clone());
        let matches = rules.search(grants.workspace.as_deref(), &grants.mounts, &mut guards)?;
        let hidden = hide::add(matches, &self.origins, &mut grants)?;
        let pinned_links = guard_mounts::add(&guards, &mut grants)?;
        Ok(ResolvedPolicy {
            profile: self.profile.clone(),
            id: self.id.as_deref().map_or_else(random_id, checked_id)?,
            command: checked_text("command", &self.command)?,
            args: self.args.clone(),
            backend,
            image: self.image.as_deref().map(checked_image).transpose()?,
            build_script: checked_text("build_script", &self.build_script)?,
            rebuild: self.rebuild,
            landlock_mode: self.landlock_mode.unwrap_or_default(),
            docker_host: checked_text("docker_host", &self.docker_host)?,
            docker_runtime: checked_text("docker_runtime", &self.docker_runtime)?,
            docker_seccomp: grants.backend_path(
                "the seccomp profile",
                self.docker_seccomp.as_deref(),
                false,
            )?,
            rootfs,
            runsc: grants.backend_path("the `runsc` program", self.runsc.as_deref(), false)?,
            labels: self.labels.clone(),
            workspace: grants.workspace,
            mounts: grants.mounts,
            files: self.files.clone(),
            hide: self.hide.clone().unwrap_or_default(),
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
            disk: limits::disk(self.disk, memory)?,
            call_timeout: limits::call_timeout(self.call_timeout)?,
            max_output: limits::max_output(self.max_output)?,
            lifetime: self.lifetime.map(|span| limits::timeout("lifetime", span)).transpose()?,
            idle_timeout: self
                .idle_timeout
                .map(|span| limits::timeout("idle_timeout", span))
                .transpose()?,
            snapshot_store,
            tools: self.tools.clone(),
            added_tools,
            deny_commands: self.deny_commands.clone(),
            deny_syscalls: self.deny_syscalls.clone(),
            require: self.require.clone(),
            audit,
            audit_key: self.audit_key.as_ref().map(|key| key.resolve("audit_key")).transpose()?,
            written_limits,
            pinned_links,
            rules,
            guards,
            hidden,
        })
    }

    fn check_collections(&self) -> Result<()> {
        check_count("mounts", self.mounts.len(), MAX_MOUNTS)?;
        check_count("toolchains", self.toolchains.as_ref().map_or(0, Vec::len), MAX_TOOLCHAINS)?;
        check_entries("hide", self.hide.as_deref().unwrap_or_default().iter(), MAX_MOUNTS)?;
        check_entries("protect", self.protect.as_deref().unwrap_or_default().iter(), MAX_MOUNTS)?;
        check_entries("labels", self.labels.keys(), MAX_LABELS)?;
        check_entries("labels", self.labels.values(), MAX_LABELS)?;
        check_entries("files", self.files.keys(), MAX_FILES)?;
        check_entries("env_passthrough", self.env_passthrough.iter(), MAX_NAMES)?;
        check_entries("network", self.network.as_deref().unwrap_or_default().iter(), MAX_NAMES)?;
        check_entries("deny_network", self.deny_network.iter(), MAX_NAMES)?;
        check_entries("pinned_hosts", self.pinned_hosts.keys(), MAX_NAMES)?;
        check_count("secrets", self.secrets.len(), MAX_LABELS)?;
        check_entries("tools", self.tools.as_deref().unwrap_or_default().iter(), MAX_NAMES)?;
        check_entries("deny_commands", self.deny_commands.iter(), MAX_NAMES)?;
        check_entries("deny_syscalls", self.deny_syscalls.iter(), MAX_NAMES)
    }
}

fn check_count(key: &str, count: usize, most: usize) -> Result<()> {
    if count <= most {
        return Ok(());
    }
    Err(Error::config(format!("`{key}` has {count} entries"), format!("keep at most {most}")))
}

fn check_entries<'a>(
    key: &str,
    mut entries: impl ExactSizeIterator<Item = &'a String>,
    most: usize,
) -> Result<()> {
    check_count(key, entries.len(), most)?;
    entries.try_for_each(|entry| check_text(format_args!("an entry of `{key}`"), entry))
}

/// Refuses empty text, and NUL, at which the kernel would cut it short.
fn check_text(what: impl std::fmt::Display, text: &str) -> Result<()> {
    if text.is_empty() {
        return Err(Error::config(format!("{what} is empty"), "fill it in, or leave it out"));
    }
    if text.contains('\0') {
        return Err(Error::config(format!("{what} holds a NUL character"), "remove the character"));
    }
    Ok(())
}

fn checked_text(key: &str, text: &Option<String>) -> Result<Option<String>> {
    text.iter().try_for_each(|text| check_text(format_args!("`{key}`"), text))?;
    Ok(text.clone())
}

/// The name becomes part of a path in the Engine API, where it must not mean anything else.
fn checked_image(image: &str) -> Result<String> {
    let image = image.trim();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    let is_name = |part: &str| part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[');
    if image.len() <= 512 && image.chars().all(is_allowed) && image.split('/').all(is_name) {
        return Ok(image.to_owned());
    }
    let cause = format!("the `image` {} is not an image's name", quoted(image));
    Err(Error::config(cause, "write it as for `docker run`, such as `python:3.12-slim`"))
}

fn checked_id(id: &str) -> Result<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let starts_well = id.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && id.len() <= MAX_ID_LENGTH && id.chars().all(is_allowed) {
        return Ok(id.to_owned());
    }
    Err(Error::config(
        format!("the `id` {} is not valid", quoted(id)),
        format!(
            "use 1 to {MAX_ID_LENGTH} of A-Z, a-z, 0-9, `.`, `_` and `-`, starting with a letter or digit"
        ),
    ))
}

/// Asks the kernel each time, so that forked processes do not repeat each other's names.
pub(super) fn random_id() -> Result<String> {
    let failed = |error| Error::config(format!("cannot make a random `id`: {error}"), "set `id`");
    getrandom::u64().map(|number| format!("sb-{number:016x}")).map_err(failed)
}
