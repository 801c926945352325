//! Finds cagekit's own files in the writable grants: its installation, records and policy files.

use std::path::Path;

use super::{Guards, Kind, Reason};
use crate::Result;
use crate::host::{self, installation};
use crate::policy::origin::Origins;

/// What the interpreter uses of a venv or an installation that is itself a grant.
const PARTS_OF_A_PREFIX: [&str; 4] = ["pyvenv.cfg", "bin", "lib", "lib64"];

pub(super) fn find(guards: &mut Guards, origins: &Origins) -> Result<()> {
    find_installation(guards)?;
    if let Some(folder) = host::data_folder() {
        // Whoever can write a record of trust chooses the next policy.
        let if_missing =
            (!guards.writable.could_write(Path::new("/"))).then_some(Kind::EmptyFolder);
        guards.add(&folder, Reason::Records, if_missing)?;
    }
    if let Some(folder) = host::cache_folder() {
        guards.add(&folder, Reason::Records, None)?;
    }
    for origin in origins.iter().filter(|origin| origin.must_stay_unchanged) {
        guards.add(&origin.path, Reason::PolicyFile, None)?;
    }
    Ok(())
}

fn find_installation(guards: &mut Guards) -> Result<()> {
    const WHAT: &str = "the running program";
    // A program that has been deleted, or that has no path, is not the one that runs next.
    let own_link = Path::new("/proc/self/exe");
    let executable = guards.writable.if_there(WHAT, own_link, std::env::current_exe())?;
    for part in installation::declared().iter().chain(&executable) {
        let Some(path) = guards.writable.find("a part of cagekit's installation", part)? else {
            continue;
        };
        let is_grant = guards.writable.paths().contains(&path.real);
        if is_grant && guards.writable.find(WHAT, &path.real.join("bin"))?.is_some() {
            guards.add_links(&path, Reason::Installation)?;
            for name in PARTS_OF_A_PREFIX {
                guards.add(&path.real.join(name), Reason::Installation, None)?;
            }
        } else {
            guards.add(part, Reason::Installation, None)?;
        }
    }
    Ok(())
}
