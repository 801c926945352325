//! Landlock and capabilities: the layers that still hold if the mounts are wrong.

use std::error::Error;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, LandlockStatus, PathBeneath, PathFd,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope, make_bitflags,
};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::{During, Result};
use crate::wire::plan::{NodeKind, Plan, Step};

/// Before this, Landlock refuses every rename across folders.
const OLDEST: ABI = ABI::V2;
const NEWEST: ABI = ABI::V9;

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{Execute | ReadFile | ReadDir});
const WRITE_EXISTING: BitFlags<AccessFs> = make_bitflags!(AccessFs::{WriteFile | Truncate});

/// Rights that are granted nowhere. Without `ResolveUnix`, the only sockets that a path leads to
/// are the sandbox's own.
const NEVER: BitFlags<AccessFs> = make_bitflags!(AccessFs::{MakeChar | MakeBlock | ResolveUnix});

/// The Landlock rules, not yet enforced.
pub(super) struct Ruleset(RulesetCreated);

impl Ruleset {
    /// Call this inside the new root.
    pub(super) fn new(plan: &Plan, trees: &[OwnedFd], root: &OwnedFd) -> Result<Self> {
        rules(plan, trees, root).map(Self).during(Step::Landlock, "making the ruleset")
    }

    /// Enforces the rules, and returns the ABI version up to which they hold.
    pub(super) fn enforce(self) -> Result<u8> {
        let status = self.0.restrict_self().during(Step::Landlock, "enforcing the ruleset")?;
        match status.landlock {
            LandlockStatus::Available { effective_abi, .. }
                if status.ruleset != RulesetStatus::NotEnforced && status.no_new_privs =>
            {
                Ok(effective_abi.min(NEWEST) as u8)
            }
            _ => Err("the kernel did not apply it").during(Step::Landlock, "enforcing the ruleset"),
        }
    }
}

fn rules(
    plan: &Plan,
    trees: &[OwnedFd],
    root: &OwnedFd,
) -> std::result::Result<RulesetCreated, Box<dyn Error>> {
    let write = AccessFs::from_all(NEWEST) & !NEVER;
    let mut ruleset = landlock::Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(OLDEST))?
        // The host reports what an older kernel leaves out, from the version that `enforce` returns.
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rule(PathBeneath::new(root.as_fd(), READ))?;
    for node in &plan.nodes {
        let rights = match node.kind {
            NodeKind::Private(_) => write,
            NodeKind::Device | NodeKind::Terminals => WRITE_EXISTING | AccessFs::IoctlDev,
            NodeKind::Proc => WRITE_EXISTING,
            _ => continue,
        };
        ruleset = ruleset.add_rule(PathBeneath::new(PathFd::new(&node.path)?, rights))?;
    }
    for (_, tree) in plan.grants.iter().zip(trees).filter(|(grant, _)| grant.writable) {
        ruleset = ruleset.add_rule(PathBeneath::new(tree.as_fd(), write))?;
    }
    Ok(ruleset)
}

/// Empties every capability set. A new user namespace starts with no ambient ones.
pub(super) fn drop_capabilities() -> io::Result<()> {
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            // Past the last capability that this kernel knows.
            Err(Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}
