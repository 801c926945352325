//! Decides whether a container can keep its SELinux label and still use the host's files.
//!
//! A labelled container may open only files that are labelled for containers. The daemon can
//! relabel a mount, but that changes the user's files permanently, and can lock other programs out
//! of them. So cagekit never asks for relabelling. The container runs without its label instead,
//! and keeps every protection that it would have on a host without SELinux.

use std::path::Path;

use crate::daemon::Daemon;
use crate::spec::grants::Grant;

/// The suffix of the label on files that every container may use.
const SHARED_LABEL: &[u8] = b":container_file_t:s0";

/// Whether the daemon uses SELinux and some grant is not labelled for containers.
pub(crate) fn blocks_a_grant(daemon: &Daemon, grants: &[Grant]) -> bool {
    daemon.has_security_option("selinux")
        && !grants.iter().all(|grant| is_labelled_for_containers(&grant.source))
}

fn is_labelled_for_containers(path: &Path) -> bool {
    let mut buffer = [0; 256];
    let Ok(length) = rustix::fs::lgetxattr(path, "security.selinux", &mut buffer) else {
        return false;
    };
    let label = buffer.get(..length).unwrap_or_default();
    label.strip_suffix(b"\0").unwrap_or(label).ends_with(SHARED_LABEL)
}
