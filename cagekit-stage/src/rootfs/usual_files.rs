//! Adds the files of `/etc` and `/run` that cagekit writes itself.

use std::path::Path;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_guest::wire::plan::NodeKind;
use cagekit_link::usual_files::{PROFILE, PROFILE_PATH, WITHOUT_IMAGE, run_links};

use super::Root;

impl Root {
    /// Adds the files that every sandbox has, with or without an image.
    pub(super) fn add_usual_files(&mut self, prefix: &str, policy: &ResolvedPolicy) {
        self.add(&format!("{prefix}{PROFILE_PATH}"), NodeKind::File(PROFILE.into()));

        let mut mount_points = vec![Path::new(&policy.workdir)];
        mount_points.extend(policy.mounts.iter().map(|mount| Path::new(&mount.target)));
        for (path, target) in run_links(&mount_points) {
            self.add(&format!("{prefix}{path}"), NodeKind::Link(target.to_owned()));
        }
    }

    /// Adds the files that stand in for those that are left out of the host's system.
    pub(super) fn add_stand_ins(&mut self, prefix: &str) {
        for (path, text) in WITHOUT_IMAGE {
            self.add(&format!("{prefix}{path}"), NodeKind::File(text.into()));
        }
    }
}
