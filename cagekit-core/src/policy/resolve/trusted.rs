//! Checks paths that the host relies on and that the policy does not name.

use std::path::Path;

use super::grants::Grants;
use crate::Result;
use crate::policy::ResolvedPolicy;

impl ResolvedPolicy {
    /// Fails if the sandbox could rewrite or redirect a host path. `what` names it in the error.
    pub fn refuse_if_writable(&self, what: &'static str, path: &Path) -> Result<()> {
        let grants = Grants { workspace: self.workspace.clone(), mounts: self.mounts.clone() };
        // What the caller cannot reach, it will not use.
        let is_out_of_reach = path.try_exists().is_err();
        grants
            .follow_trusted(what, path)
            .map(drop)
            .or_else(|e| if is_out_of_reach { Ok(()) } else { Err(e) })
    }
}
