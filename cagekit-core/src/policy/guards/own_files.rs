//! Finds cagekit's own files in the writable grants: its installation, records and policy files.

use std::path::Path;

use super::{GuardKind, GuardReason, Guards};
use crate::Result;
use crate::host::{self, installation};
use crate::policy::origin::Origins;

/// The parts of a venv or an installation that the interpreter uses. They are guarded one by one
/// when the prefix is itself a writable grant.
const PREFIX_PARTS: [&str; 4] = ["pyvenv.cfg", "bin", "lib", "lib64"];

pub(super) fn find(guards: &mut Guards, origins: &Origins) -> Result<()> {
    find_installation(guards)?;

    if let Some(folder) = host::data_folder() {
        // Reserve the folder even if it is missing: whoever can write a record of trust chooses the
        // next policy. With the whole host writable, that would guard nothing.
        let is_host_writable = guards.writable.could_write(Path::new("/"));
        let if_missing = if is_host_writable { None } else { Some(GuardKind::EmptyFolder) };
        guards.add(&folder, GuardReason::Records, if_missing)?;
    }
    if let Some(folder) = host::cache_folder() {
        guards.add(&folder, GuardReason::Records, None)?;
    }

    for origin in origins.iter().filter(|origin| origin.must_stay_unchanged) {
        guards.add(&origin.path, GuardReason::PolicyFile, None)?;
    }
    Ok(())
}

fn find_installation(guards: &mut Guards) -> Result<()> {
    const PATH_LABEL: &str = "the running program";
    // An executable that has been deleted, or has no path, needs no guard: the next start cannot
    // run it.
    let exe_link = Path::new("/proc/self/exe");
    let executable =
        guards.writable.none_if_absent(PATH_LABEL, exe_link, std::env::current_exe())?;

    for part in installation::declared().iter().chain(&executable) {
        let Some(path) =
            guards.writable.find_via_any_symlinks("a part of cagekit's installation", part)?
        else {
            continue;
        };
        let is_grant = guards.writable.paths().contains(&path.real);
        if is_grant
            && guards.writable.find_via_any_symlinks(PATH_LABEL, &path.real.join("bin"))?.is_some()
        {
            guards.add_links(&path, GuardReason::Installation)?;
            for name in PREFIX_PARTS {
                guards.add(&path.real.join(name), GuardReason::Installation, None)?;
            }
        } else {
            guards.add(part, GuardReason::Installation, None)?;
        }
    }
    Ok(())
}
