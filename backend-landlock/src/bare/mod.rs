//! Bare mode: Landlock, seccomp and a broker, for hosts that refuse user namespaces.

mod paths;
mod report;

use std::sync::Arc;

use cagekit_core::policy::{MountPurpose, ResolvedPolicy};
use cagekit_core::{OWN_FOLDER, Result, Sandbox};
use cagekit_link::{Bare, GuardSupport, Options, Relocation, layout};
use cagekit_stage::Request;
use cagekit_stage::bare::{PrivateFolder, User};

use crate::{Landlock, NAME};

/// `why` says what chose this mode.
pub(crate) async fn start(
    backend: Landlock,
    policy: &ResolvedPolicy,
    why: &str,
) -> Result<Arc<dyn Sandbox>> {
    let mut options = Options::new(NAME, policy)?;
    let user = User::choose(policy);
    let is_shown = |purpose: MountPurpose| purpose != MountPurpose::Hidden && !purpose.is_guard();
    let mounts = policy.mounts.iter().filter(|mount| is_shown(mount.purpose));
    let mut grants = Vec::from_iter(policy.workspace.clone());
    grants.extend(mounts.map(|mount| mount.source.clone()));
    let private = PrivateFolder::new(&user, &paths::PRIVATE, &grants)?;

    options.workdir = paths::workspace(policy)?.unwrap_or_else(|| private.join("workspace"));
    let moved = vec![
        (layout::WORKSPACE, options.workdir.clone()),
        (layout::HOME, private.join("home")),
        (OWN_FOLDER, private.join("cagekit")),
    ];
    grants.push(private.path().into());
    options.relocation = Relocation { moved, real: grants };
    options.base_env.insert("TMPDIR".to_owned(), private.join("tmp"));
    // Git gives up on a system file that it can see and may not read.
    options.base_env.insert("GIT_CONFIG_NOSYSTEM".to_owned(), "1".to_owned());
    options.private_folders.clear();
    options.guard_support = GuardSupport::None;
    options.watch_disk = Some(private.path().to_owned());

    let paths = paths::all(policy, &private, &options.relocation)?;
    let mut request = Request::bare(NAME, policy, user, private, paths)?;
    request.use_landlock_up_to(backend.newest_abi);
    let launched = request.launch().await?;

    let applied = &launched.applied;
    options.enforcement = report::enforcement(policy, applied, &user, why);
    options.bare = Some(Bare { landlock_abi: applied.landlock_abi, guest: applied.guest });
    crate::connect(launched, options).await
}
