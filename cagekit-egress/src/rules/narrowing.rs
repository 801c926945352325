//! Checks that one allowlist is a subset of another.

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::quoted;
use cagekit_core::{Error, Result};
use ipnet::IpNet;

use crate::rules::destination::Host;
use crate::rules::rule::{Hosts, Ports, Rule, without_credentials};
use crate::rules::{Rules, WEB_PORTS, presets, special_addresses};

const MAX_ENTRIES: usize = 1024;

/// Checks that `requested`, used as the policy's `network`, would reach nothing that the policy's
/// own `network` does not.
///
/// # Examples
///
/// ```
/// use cagekit_core::policy::Policy;
/// use cagekit_egress::check_within;
///
/// let policy = Policy::from_toml("network = ['*.example.com']")?.resolve()?;
///
/// assert!(check_within(&["api.example.com".to_owned()], &policy).is_ok());
/// assert!(check_within(&["example.org".to_owned()], &policy).is_err());
/// # Ok::<(), cagekit_core::Error>(())
/// ```
pub fn check_within(requested: &[String], policy: &ResolvedPolicy) -> Result<()> {
    if requested.len() > MAX_ENTRIES {
        let cause = format!("`network` has {} entries", requested.len());
        return Err(Error::config(cause, format!("keep at most {MAX_ENTRIES}")));
    }

    let rules = Rules::from_policy(policy)?;
    let is_pinned = |name: &str| rules.pinned(&Host::Name(name.to_owned())).is_some();
    let expand = |entries: &[String]| presets::expand(entries, "network", is_pinned);
    let (granted, granted_clients) = expand(policy.network.as_deref().unwrap_or_default())?;

    // A listed name may resolve into a listed range on any of the name's own ports, which `public`
    // may not. So a name is narrower than `public` only if the request has no such range. A package
    // index can be such a range.
    let (requested_rules, requested_clients) = expand(requested)?;
    let has_range = requested_rules
        .iter()
        .any(|rule| matches!(&rule.hosts, Hosts::Range(range) if !is_one_public_address(range)));
    let public_covers_names = !has_range && requested_clients.is_empty();

    let is_granted = |rule: &Rule| {
        granted.iter().any(|outer| {
            hosts_within(&rule.hosts, &outer.hosts, public_covers_names)
                && ports_within(rule.ports, outer.ports)
        })
    };
    for entry in requested {
        let (rules, clients) = expand(std::slice::from_ref(entry))?;
        if !rules.iter().all(is_granted)
            || !clients.iter().all(|client| granted_clients.contains(client))
        {
            let entry = quoted(without_credentials(entry));
            let cause = format!("{entry} goes beyond the policy's `network`");
            return Err(Error::policy_denied(cause, "ask for its entries, or names within them"));
        }
    }
    Ok(())
}

fn hosts_within(inner: &Hosts, outer: &Hosts, public_covers_names: bool) -> bool {
    match (inner, outer) {
        (Hosts::Name(_) | Hosts::Subdomains(_), Hosts::Public) => public_covers_names,
        (Hosts::Range(range), Hosts::Public) => is_one_public_address(range),
        (Hosts::Name(name) | Hosts::Subdomains(name), Hosts::Subdomains(suffix)) => {
            name.ends_with(suffix)
        }
        // Ranges must be equal, because a smaller range can open private addresses that a wider one
        // leaves closed.
        _ => inner == outer,
    }
}

fn is_one_public_address(range: &IpNet) -> bool {
    range.prefix_len() == range.max_prefix_len() && special_addresses::kind(range.addr()).is_none()
}

fn ports_within(inner: Ports, outer: Ports) -> bool {
    match (inner, outer) {
        (_, Ports::Any) => true,
        (Ports::One(port), Ports::Unspecified) => WEB_PORTS.contains(&port),
        _ => inner == outer,
    }
}

#[cfg(test)]
#[path = "narrowing_tests.rs"]
mod tests;
