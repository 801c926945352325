//! Gives the ordinary user another name, and the workspace as its home folder. Programs that were
//! written for another sandbox service may expect both.

use std::path::Path;

use crate::DEFAULT_HOME;
use crate::policy::ResolvedPolicy;

impl ResolvedPolicy {
    /// Applies `Policy::workspace_user`. Root keeps its name and its home.
    pub(super) fn rename_user(&mut self, name: &'static str) {
        if self.user.is_root() {
            return;
        }
        self.account = name;
        for variable in ["USER", "LOGNAME"] {
            self.env.entry(variable.to_owned()).or_insert_with(|| name.to_owned());
        }

        // The usual home must stay a folder if the policy puts anything there.
        let targets = self.mounts.iter().map(|mount| &mount.target);
        let mut paths = targets.chain(self.toolchain_extras.links.keys()).chain([&self.workdir]);
        let is_home_in_use = paths.any(|path| {
            Path::new(path).starts_with(DEFAULT_HOME) || Path::new(DEFAULT_HOME).starts_with(path)
        });
        if !is_home_in_use {
            self.has_home_link = true;
            self.env.entry("HOME".to_owned()).or_insert_with(|| self.workdir.clone());
        }
    }
}
