//! Whether one allowlist is a part of another.

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::quoted;
use cagekit_core::{Error, Result};
use ipnet::IpNet;

use crate::rules::destination::Host;
use crate::rules::rule::{Hosts, Ports, Rule};
use crate::rules::{Rules, WEB, presets, special_addresses};

const MOST_ENTRIES: usize = 1024;

/// Refuses `asked` unless, as the policy's `network`, it would reach nothing that the policy does not.
pub fn check_within(asked: &[String], policy: &ResolvedPolicy) -> Result<()> {
    if asked.len() > MOST_ENTRIES {
        let cause = format!("`network` has {} entries", asked.len());
        return Err(Error::config(cause, format!("keep at most {MOST_ENTRIES}")));
    }
    let (rules, _) = Rules::new(policy)?;
    let is_pinned = |name: &str| rules.pinned(&Host::Name(name.to_owned())).is_some();
    let expand = |entries: &[String]| presets::expand(entries, "network", is_pinned);
    let (granted, granted_clients) = expand(policy.network.as_deref().unwrap_or_default())?;

    // A listed name may resolve into a listed range, on any of its own ports, which `public` may
    // not. A package index can be such a range.
    let (all, clients) = expand(asked)?;
    let has_range =
        all.iter().any(|rule| matches!(&rule.hosts, Hosts::Range(it) if !is_public(it)));
    let public_stands_for_names = !has_range && clients.is_empty();
    let is_granted = |rule: &Rule| {
        granted.iter().any(|outer| {
            hosts_within(&rule.hosts, &outer.hosts, public_stands_for_names)
                && ports_within(rule.ports, outer.ports)
        })
    };
    for entry in asked {
        let (rules, clients) = expand(std::slice::from_ref(entry))?;
        if !rules.iter().all(is_granted) || !clients.iter().all(|it| granted_clients.contains(it)) {
            let cause = format!("{} goes beyond the policy's `network`", quoted(entry));
            return Err(Error::policy_denied(cause, "ask for its entries, or names within them"));
        }
    }
    Ok(())
}

fn hosts_within(inner: &Hosts, outer: &Hosts, public_stands_for_names: bool) -> bool {
    match (inner, outer) {
        (Hosts::Name(_) | Hosts::Below(_), Hosts::Public) => public_stands_for_names,
        (Hosts::Range(range), Hosts::Public) => is_public(range),
        (Hosts::Name(name) | Hosts::Below(name), Hosts::Below(suffix)) => name.ends_with(suffix),
        // A smaller range can mean private addresses that a wider one leaves closed.
        _ => inner == outer,
    }
}

/// Whether it is one address, and one that `public` has.
fn is_public(range: &IpNet) -> bool {
    range.prefix_len() == range.max_prefix_len() && special_addresses::kind(range.addr()).is_none()
}

fn ports_within(inner: Ports, outer: Ports) -> bool {
    match (inner, outer) {
        (_, Ports::Any) => true,
        (Ports::One(port), Ports::Unwritten) => WEB.contains(&port),
        _ => inner == outer,
    }
}

#[cfg(test)]
#[path = "narrowing_tests.rs"]
mod tests;
