//! Landlock and capabilities. With namespaces, they still hold if the mounts are wrong.

use std::error::Error;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, LandlockStatus,
    PathBeneath, PathFd, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
    make_bitflags,
};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::{During, Result};
use crate::wire::plan::{Access, NodeKind, Plan, Step};

/// Before this, Landlock refuses every rename across folders.
const OLDEST: ABI = ABI::V2;
const NEWEST: ABI = ABI::V9;

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{Execute | ReadFile | ReadDir});
const WRITE_EXISTING: BitFlags<AccessFs> = make_bitflags!(AccessFs::{WriteFile | Truncate});
const DEVICE: BitFlags<AccessFs> =
    make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | IoctlDev});

/// Rights that are granted nowhere. Without `ResolveUnix`, the only sockets that a path leads to
/// are the sandbox's own.
const NEVER: BitFlags<AccessFs> = make_bitflags!(AccessFs::{MakeChar | MakeBlock | ResolveUnix});

type Making<T> = std::result::Result<T, Box<dyn Error>>;

/// The Landlock rules, not yet enforced.
pub(super) struct Ruleset {
    rules: RulesetCreated,
    abi: ABI,
}

fn making<T>(make: impl FnOnce() -> Making<T>) -> Result<T> {
    make().during(Step::Landlock, "making the ruleset")
}

fn rights(access: Access) -> BitFlags<AccessFs> {
    match access {
        Access::List => AccessFs::ReadDir.into(),
        Access::Read => READ,
        Access::Device => DEVICE,
        Access::Write => AccessFs::from_all(NEWEST) & !NEVER,
    }
}

impl Ruleset {
    /// Call this inside the new root.
    pub(super) fn new(plan: &Plan, trees: &[OwnedFd], root: &OwnedFd) -> Result<Self> {
        making(|| {
            let mut ruleset = Self::refusing_all(plan.newest_abi, false)?.allow(root, READ)?;
            for node in &plan.nodes {
                let rights = match node.kind {
                    NodeKind::Private(_) => rights(Access::Write),
                    NodeKind::Device | NodeKind::Terminals => DEVICE,
                    NodeKind::Proc => WRITE_EXISTING,
                    _ => continue,
                };
                ruleset = ruleset.allow(PathFd::new(&node.path)?, rights)?;
            }
            let mut writable = plan.grants.iter().zip(trees).filter(|(grant, _)| grant.writable);
            writable.try_fold(ruleset, |it, (_, tree)| it.allow(tree, rights(Access::Write)))
        })
    }

    /// It may neither bind nor connect, should a call get past the broker.
    pub(super) fn for_bare_guest(newest: u8, paths: &[(OwnedFd, Access)]) -> Result<Self> {
        making(|| Self::refusing_all(newest, true)?.allow_all(paths))
    }

    /// Besides the sandbox's paths, it opens terminals and removes the private folder.
    pub(super) fn for_broker(
        newest: u8,
        paths: &[(OwnedFd, Access)],
        private: &Path,
    ) -> Result<Self> {
        making(|| {
            let parent = PathFd::new(private.parent().unwrap_or(private))?;
            let ruleset = Self::refusing_all(newest, false)?.allow_all(paths)?;
            let ruleset = ruleset.allow(parent, AccessFs::RemoveDir.into())?;
            let ruleset = ruleset.allow(PathFd::new(private)?, rights(Access::Write))?;
            PathFd::new("/dev/pts").into_iter().try_fold(ruleset, |it, pts| it.allow(pts, DEVICE))
        })
    }

    fn refusing_all(newest: u8, tcp_too: bool) -> Making<Self> {
        let abi = ABI::from(i32::from(newest)).clamp(OLDEST, NEWEST);
        let mut rules = landlock::Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(OLDEST))?
            // The host reports what an older kernel leaves out, from the version that `enforce` gives.
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_all(abi))?;
        if !Scope::from_all(abi).is_empty() {
            rules = rules.scope(Scope::from_all(abi))?;
        }
        if tcp_too && !AccessNet::from_all(abi).is_empty() {
            rules = rules.handle_access(AccessNet::from_all(abi))?;
        }
        Ok(Self { rules: rules.create()?, abi })
    }

    fn allow(self, file: impl AsFd, rights: BitFlags<AccessFs>) -> Making<Self> {
        let rule = PathBeneath::new(file, rights & AccessFs::from_all(self.abi));
        Ok(Self { rules: self.rules.add_rule(rule)?, ..self })
    }

    fn allow_all(self, paths: &[(OwnedFd, Access)]) -> Making<Self> {
        paths.iter().try_fold(self, |ruleset, (file, access)| ruleset.allow(file, rights(*access)))
    }

    /// Enforces the rules, and returns the ABI version up to which they hold.
    pub(super) fn enforce(self) -> Result<u8> {
        let status = self.rules.restrict_self().during(Step::Landlock, "enforcing the ruleset")?;
        match status.landlock {
            LandlockStatus::Available { effective_abi, .. }
                if status.ruleset != RulesetStatus::NotEnforced && status.no_new_privs =>
            {
                Ok(effective_abi.min(self.abi) as u8)
            }
            _ => Err("the kernel did not apply it").during(Step::Landlock, "enforcing the ruleset"),
        }
    }
}

/// A ruleset that takes no right away. Its domain keeps a command from tracing the guest.
pub(super) fn fence() -> Result<OwnedFd> {
    making(|| {
        let rules = landlock::Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::Refer)?
            .create()?
            .add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?;
        Ok(Option::from(rules).ok_or("the kernel did not make it")?)
    })
}

/// Empties every capability set.
pub(super) fn drop_capabilities() -> io::Result<()> {
    empty_bounding_set().and_then(|()| empty_other_sets())
}

pub(super) fn empty_bounding_set() -> io::Result<()> {
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            // Past the last capability that this kernel knows.
            Err(Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    Ok(())
}

/// The ambient set follows these.
pub(super) fn empty_other_sets() -> io::Result<()> {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}
