//! What the package presets need of a policy: the caller's clients, and a sandbox to ask them in.

use std::path::{Path, PathBuf};

use super::grants::Grants;
use super::views::SystemView;
use super::{hide, toolchain};
use crate::policy::{MountPurpose, Policy, ResolvedMount, ResolvedPolicy};
use crate::text::shown;
use crate::{Error, Result};

#[doc(hidden)]
impl ResolvedPolicy {
    /// The programs of this name on the caller's `PATH` that no sandbox could have written or
    /// chosen, in order. A pyenv shim is replaced by the program that it would run.
    pub fn trusted_programs(&self, name: &str) -> Result<Vec<PathBuf>> {
        let writable = self.writable_grants().and_earlier();
        let mut programs = Vec::new();
        for found in writable.trusted_programs_on_path(name)? {
            let Some(program) = toolchain::behind_shim(&found.written, None, &writable)? else {
                continue;
            };
            if writable.program_at(&program)?.is_some_and(|found| writable.trusts(&found)) {
                programs.push(program);
            }
        }
        Ok(programs)
    }

    /// The policy of a sandbox in which to ask one of the host's programs a question. It has the
    /// system and that program, no network, and nothing that a sandbox could have written.
    pub fn for_asking(&self, program: &Path) -> Result<Self> {
        let mut asking = self.with_only_its_root()?;
        asking.image = None;
        asking.build_script = None;
        asking.rootfs = None;

        let writable = self.writable_grants().and_earlier();
        let mut grants = Grants::none(writable.clone(), SystemView::Host);
        let with_program = Policy { toolchains: Some(vec![program.into()]), ..Policy::default() };
        toolchain::add(&with_program, &mut grants, &mut asking.env)?;
        let parts = grants.mounts.iter().filter(|mount| mount.purpose == MountPurpose::Toolchain);
        if let Some(part) = parts.map(|mount| &mount.source).find(|it| writable.could_write(it)) {
            let (program, part) = (shown(program), shown(part));
            let cause = format!("{program} needs {part}, which the sandbox could rewrite");
            return Err(Error::config(cause, "keep it outside the workspace and writable mounts"));
        }
        asking.mounts = with_writable_covered(grants)?;
        Ok(asking)
    }

    /// The same for the program that this policy's own sandbox would run. Of the host's files it
    /// has the read-only mounts that have nothing to do with a writable grant.
    pub fn for_asking_inside(&self) -> Result<Self> {
        let mut asking = self.with_only_its_root()?;
        // Others may come from a stranger's request, and could steer the answer.
        for name in ["PATH", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"] {
            asking.env.extend(self.env.get(name).map(|value| (name.to_owned(), value.clone())));
        }
        let mut grants = Grants::none(self.writable_grants().and_earlier(), self.system_view());
        for mount in &self.mounts {
            let is_shown = matches!(mount.purpose, MountPurpose::Asked | MountPurpose::Toolchain);
            if is_shown && !grants.writable.could_write(&mount.source) {
                grants.insert(mount.clone());
            }
        }
        asking.mounts = with_writable_covered(grants)?;
        Ok(asking)
    }

    /// The default policy, on this one's backend and root file system.
    fn with_only_its_root(&self) -> Result<Self> {
        Ok(Self {
            backend: self.backend,
            image: self.image.clone(),
            build_script: self.build_script.clone(),
            landlock_mode: self.landlock_mode,
            docker_host: self.docker_host.clone(),
            docker_runtime: self.docker_runtime.clone(),
            docker_seccomp: self.docker_seccomp.clone(),
            rootfs: self.rootfs.clone(),
            runsc: self.runsc.clone(),
            ..Policy::default().resolve()?
        })
    }

    /// Whether the sandbox's root file system shows the host's system folders.
    pub fn shows_host_system(&self) -> bool {
        self.system_view() == SystemView::Host
    }

    /// Whether the sandbox can read this real path as a part of its system folders.
    pub fn shows_in_system(&self, real: &Path) -> bool {
        self.system_view().place_of(real).is_some()
    }

    /// Covers a file wherever the sandbox would see it, unless the policy mounts that very file.
    pub fn cover_private_file(&mut self, real: &Path) -> Result<()> {
        if self.mounts.iter().any(|it| it.purpose == MountPurpose::Asked && it.source == real) {
            return Ok(());
        }
        let mut grants = Grants::none(self.writable_grants(), self.system_view());
        grants.workspace.clone_from(&self.workspace);
        grants.mounts.clone_from(&self.mounts);
        hide::cover(real, false, &mut grants)?;
        self.mounts = grants.mounts;
        Ok(())
    }

    fn system_view(&self) -> SystemView {
        SystemView::new(self.backend, self.image.is_some(), self.rootfs.as_deref())
    }
}

/// A writable grant may lie in a read-only mount, or in a system folder, as `/usr/src/app` does.
fn with_writable_covered(mut grants: Grants) -> Result<Vec<ResolvedMount>> {
    for grant in grants.writable.paths_with_earlier() {
        let is_seen = grants.place_in_system(&grant).is_some() || !grants.places(&grant).is_empty();
        if is_seen && let Some(found) = grants.writable.find("the writable grant", &grant)? {
            hide::cover(&found.real, found.is_dir(), &mut grants)?;
        }
    }
    Ok(grants.mounts)
}
