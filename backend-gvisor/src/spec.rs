//! The OCI configuration.

use std::collections::BTreeMap;
use std::path::Path;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_guest::wire::plan::LEAVE_ROOT_ARGUMENT;
use cagekit_link::layout;
use serde_json::{Value, json};

use crate::plan::{GUEST, ROOTFS};

pub(crate) fn spec(policy: &ResolvedPolicy) -> Value {
    // The stage has mounted all of these below the root already. Listing them again makes them
    // writable to gVisor, and has it notice changes that the host makes. Parents sort first.
    let mut binds = BTreeMap::from([(layout::WORKSPACE, true)]);
    binds.extend(layout::private_folders(policy).into_iter().map(|(path, _)| (path, true)));
    binds.extend(policy.mounts.iter().map(|mount| (mount.target.as_str(), !mount.readonly)));
    // A bind brings what is below it, and the host keeps the read-only ones so. runsc would look one
    // in a host folder up by its path again, where another sandbox may have put a link since.
    let mut grants =
        BTreeMap::from_iter(policy.workspace.iter().map(|_| (layout::WORKSPACE, true)));
    grants.extend(policy.mounts.iter().map(|mount| (mount.target.as_str(), !mount.readonly)));
    binds.retain(|path, writable| {
        let outer =
            Path::new(path).ancestors().skip(1).find_map(|outer| grants.get(outer.to_str()?));
        outer.is_none_or(|outer_is_writable| {
            grants.contains_key(path) && *writable && !outer_is_writable
        })
    });
    let bind = |(path, writable)| {
        let options = ["rbind", if writable { "rw" } else { "ro" }];
        let source = format!("{ROOTFS}{path}");
        json!({ "type": "bind", "source": source, "destination": path, "options": options })
    };
    let namespaces = ["pid", "network", "ipc", "uts", "mount"].map(|kind| json!({ "type": kind }));
    // The guest needs these to give `/dev` away, to set up loopback, and to map root into a user
    // namespace. It drops all of them before it takes a call.
    let held = ["CAP_CHOWN", "CAP_NET_ADMIN", "CAP_SETFCAP"];
    json!({
        "ociVersion": "1.0.2",
        "hostname": layout::HOSTNAME,
        "root": { "path": ROOTFS, "readonly": true },
        "mounts": Vec::from_iter(binds.into_iter().map(bind)),
        "process": {
            "args": [GUEST, LEAVE_ROOT_ARGUMENT],
            "cwd": "/",
            "user": { "uid": 0, "gid": 0 },
            "capabilities": { "bounding": held, "permitted": held, "effective": held },
            "noNewPrivileges": true,
            "rlimits": [{ "type": "RLIMIT_NOFILE", "soft": 16_384, "hard": 16_384 }],
        },
        "linux": { "namespaces": namespaces },
    })
}
