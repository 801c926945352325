//! Chooses a backend by the policy's name for it.

use std::sync::Arc;

use cagekit_core::policy::BackendKind::{self, Docker, Gvisor, Landlock};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Backend, Error, Result};

use crate::Builder;

/// `auto` picks one backend by rule. It never falls back on another, which would be a different
/// boundary from the one that the user tested with.
#[cfg_attr(not(feature = "docker"), expect(unused_variables))]
pub(crate) fn choose(builder: &Builder, policy: &ResolvedPolicy) -> Result<Arc<dyn Backend>> {
    let kind = match policy.backend {
        BackendKind::Auto if cfg!(target_os = "linux") && policy.image.is_none() => Landlock,
        BackendKind::Auto => Docker,
        named => named,
    };
    refuse_foreign_keys(kind, policy)?;
    #[cfg(feature = "docker")]
    let docker = || cagekit_docker::Docker::new().on_progress(builder.on_progress.clone());
    match kind {
        #[cfg(all(feature = "landlock", target_os = "linux"))]
        Landlock => Ok(Arc::new(cagekit_landlock::Landlock::new())),
        #[cfg(feature = "docker")]
        Docker => Ok(Arc::new(docker())),
        #[cfg(all(feature = "gvisor", target_os = "linux"))]
        Gvisor => {
            let gvisor = cagekit_gvisor::Gvisor::new();
            #[cfg(feature = "docker")]
            let gvisor = gvisor.images(docker());
            Ok(Arc::new(gvisor))
        }
        missing => Err(Error::backend_unavailable(
            missing.name(),
            "this build of cagekit does not have it",
            "turn on the cargo feature of that name; `landlock` and `gvisor` also need Linux",
        )),
    }
}

/// The backend on which one of the host's own programs is run, whichever the policy uses.
pub(crate) fn for_host_programs() -> Option<Arc<dyn Backend>> {
    #[cfg(all(feature = "landlock", target_os = "linux"))]
    return Some(Arc::new(cagekit_landlock::Landlock::new()));
    #[cfg(not(all(feature = "landlock", target_os = "linux")))]
    return None;
}

/// A root file system or a profile that was silently left out would not be the sandbox asked for.
/// Where the daemon and `runsc` are says nothing about the sandbox, so any backend takes those.
fn refuse_foreign_keys(kind: BackendKind, policy: &ResolvedPolicy) -> Result<()> {
    let keys: [(&str, bool, &[BackendKind]); 5] = [
        ("image", policy.image.is_some(), &[Docker, Gvisor]),
        ("build_script", policy.build_script.is_some(), &[Docker, Gvisor]),
        ("docker_runtime", policy.docker_runtime.is_some(), &[Docker]),
        ("docker_seccomp", policy.docker_seccomp.is_some(), &[Docker]),
        ("rootfs", policy.rootfs.is_some(), &[Gvisor]),
    ];
    match keys.iter().find(|(_, is_set, takers)| *is_set && !takers.contains(&kind)) {
        None => Ok(()),
        Some((key, _, takers)) => {
            let takers = Vec::from_iter(takers.iter().map(|taker| format!("`{taker}`")));
            let cure = format!("leave it out, or set `backend` to {}", takers.join(" or "));
            Err(Error::config(format!("the {kind} backend cannot apply `{key}`"), cure))
        }
    }
}
