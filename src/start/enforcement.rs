//! Refuses a sandbox whose backend did not apply what it must.

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Enforcement, Error, Level, Protection, Result};

/// No sandbox runs without these, whatever the backend and the policy.
pub(super) const ESSENTIAL_PROTECTIONS: [Protection; 3] =
    [Protection::Filesystem, Protection::Network, Protection::Syscalls];

/// Fails if a protection is absent though it is essential or the policy sets it, or if it is less
/// than enforced though the policy lists it in `require`.
pub(super) fn check_enforcement(
    enforcement: &Enforcement,
    backend_name: &str,
    policy: &ResolvedPolicy,
) -> Result<()> {
    for &protection in Protection::ALL {
        let status = enforcement.get(protection);
        if status.level == Level::Enforced {
            continue;
        }
        let is_absent = status.level == Level::Absent;
        let cause = format!("`{protection}` would be {} ({})", status.level, status.detail);

        if is_absent && ESSENTIAL_PROTECTIONS.contains(&protection) {
            return Err(Error::backend_unavailable(backend_name, cause, "use another backend"));
        }
        if policy.require.contains(&protection) {
            let cure = "remove that cause, use another backend, or take it out of `require`";
            return Err(Error::config(cause, cure));
        }
        if is_absent && policy.is_set(protection) {
            return Err(Error::config(cause, "use another backend, or leave that limit unset"));
        }
    }
    Ok(())
}
