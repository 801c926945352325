//! The seccomp filters. The guest installs them, so they are the same on every backend.

mod bare;
mod bpf;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{LazyLock, OnceLock};

use cagekit_core::text::{quoted, suggest};
use cagekit_core::{Error, Result};
use cagekit_guest::wire::Filter;

pub use bare::Bare;
use bpf::{Action, Verdict};
use table::{ENOSYS, EPERM};

/// The architectures that have a filter. A process that switches to any other ABI is killed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Arch {
    X86_64,
    Aarch64,
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("cagekit has a seccomp filter for x86_64 and aarch64 only");

impl Arch {
    const NATIVE: Self = if cfg!(target_arch = "x86_64") { Self::X86_64 } else { Self::Aarch64 };

    /// The kernel's `AUDIT_ARCH_*` value.
    fn id(self) -> u32 {
        match self {
            Self::X86_64 => 0xc000_003e,
            Self::Aarch64 => 0xc000_00b7,
        }
    }

    /// Every system call's name and number.
    fn calls(self) -> Vec<(&'static str, u32)> {
        use syscalls::{aarch64, x86_64};
        match self {
            Self::X86_64 => x86_64::Sysno::iter().map(|c| (c.name(), c.id() as u32)).collect(),
            Self::Aarch64 => aarch64::Sysno::iter().map(|c| (c.name(), c.id() as u32)).collect(),
        }
    }
}

/// The few ways in which the allowlist differs between sandboxes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variant {
    Plain,
    PinnedCores,
    Gvisor,
}

/// The secret that lets the guest, and nothing else in the sandbox, mark a command's processes.
pub(crate) fn mark_key() -> u64 {
    static KEY: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one("mark"));
    *KEY
}

/// The filter for the guest and all that it starts.
pub(crate) fn allowlist(variant: Variant, bare: Option<Bare>) -> Filter {
    static FILTERS: [OnceLock<Filter>; 3] = [const { OnceLock::new() }; 3];
    let make = || allowlist_for(Arch::NATIVE, variant, bare);
    if bare.is_some() { make() } else { FILTERS[variant as usize].get_or_init(make).clone() }
}

fn allowlist_for(arch: Arch, variant: Variant, bare: Option<Bare>) -> Filter {
    let mut rules = table::rules(mark_key(), variant);
    if let Some(bare) = bare {
        rules.extend(bare::rules(bare, &rules, variant == Variant::PinnedCores));
    }
    let mut by_name = BTreeMap::new();
    for (names, verdict) in &rules {
        by_name.extend(names.split_whitespace().map(|name| (name, verdict)));
    }
    let refused = Verdict::always(Action::Errno(EPERM));
    let verdict = |(name, number)| (number, *by_name.get(name).unwrap_or(&&refused));
    // A call newer than this table looks unimplemented, so that libraries fall back on an older one.
    let unknown = Verdict::always(Action::Errno(ENOSYS));
    bpf::compile(arch.id(), &arch.calls().into_iter().map(verdict).collect(), &unknown)
}

/// The filter that takes `names` away from commands. The guest keeps them, to kill and clean up.
pub(crate) fn denying(names: &[String]) -> Result<Option<Filter>> {
    if names.is_empty() {
        return Ok(None);
    }
    // A policy is shared between machines, so a name from either architecture is good.
    let known = [Arch::X86_64.calls(), Arch::Aarch64.calls()].concat();
    for name in names {
        if !known.iter().any(|(known, _)| known == name) {
            let cause = format!("`deny_syscalls` has the unknown system call {}", quoted(name));
            return Err(Error::config(cause, suggest(name, known.iter().map(|call| call.0))));
        }
        if matches!(name.as_str(), "execve" | "exit" | "exit_group" | "rt_sigreturn") {
            let cause = format!("`deny_syscalls` has `{name}`, without which no command can run");
            return Err(Error::config(cause, "take it off the list"));
        }
    }
    let (refused, allowed) =
        (Verdict::always(Action::Errno(EPERM)), Verdict::always(Action::Allow));
    let is_denied = |name: &str| {
        // Those are refused already, and libraries rely on the error that they get.
        names.iter().any(|denied| same_call(denied, name)) && !table::is_unimplemented(name)
    };
    let denied = Arch::NATIVE.calls().into_iter().filter(|(name, _)| is_denied(name));
    let verdicts = denied.map(|(_, number)| (number, &refused)).collect();
    Ok(Some(bpf::compile(Arch::NATIVE.id(), &verdicts, &allowed)))
}

fn same_call(a: &str, b: &str) -> bool {
    a == b || matches!((a, b), ("fstatat", "newfstatat") | ("newfstatat", "fstatat"))
}
