//! The allowlist's decisions. Nothing here touches the network.

pub(crate) mod destination;
pub(crate) mod narrowing;
pub(crate) mod presets;
pub(crate) mod rule;
pub(crate) mod special_addresses;

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddrV4};

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::quoted;
use cagekit_core::{Denial, Error, Result};

use crate::package_indexes::Client;
use crate::rules::destination::{Destination, Host};
use crate::rules::rule::{Hosts, Ports, Rule};

pub(crate) const WEB: [u16; 2] = [80, 443];
const SSH: u16 = 22;

#[derive(Debug, Default)]
pub(crate) struct Rules {
    allowed: Vec<Rule>,
    denied: Vec<Rule>,
    pins: HashMap<String, IpAddr>,
    /// Hosts from the caller's own settings, which may well be on a private network.
    mirrors: Vec<Destination>,
}

pub(crate) fn refusal(destination: &Destination, reason: impl Into<String>) -> Denial {
    Denial::new(destination.host.bare(), Some(destination.port), reason)
}

impl Rules {
    /// Also gives the package clients that the policy names.
    pub(crate) fn new(policy: &ResolvedPolicy) -> Result<(Self, Vec<Client>)> {
        let pins = policy.pinned_hosts.iter().map(|(name, address)| pin(name, address));
        let pins: HashMap<_, _> = pins.collect::<Result<_>>()?;
        let is_pinned = |name: &str| pins.contains_key(name);
        let entries = policy.network.as_deref().unwrap_or_default();
        let (allowed, clients) = presets::expand(entries, "network", is_pinned)?;
        let denied = presets::expand_plain(&policy.deny_network, "deny_network", is_pinned)?;
        Ok((Self { allowed, denied, pins, mirrors: Vec::new() }, clients))
    }

    pub(crate) fn allow(&mut self, destination: &Destination) {
        self.allowed.push(Rule::exactly(destination));
    }

    pub(crate) fn allow_mirror(&mut self, destination: Destination) {
        self.allow(&destination);
        self.mirrors.push(destination);
    }

    pub(crate) fn pinned(&self, host: &Host) -> Option<IpAddr> {
        let Host::Name(name) = host else { return None };
        self.pins.get(name).copied()
    }

    /// Whether the sandbox may ask for this destination.
    pub(crate) fn check(&self, destination: &Destination) -> Result<(), Denial> {
        if self.denied.iter().any(|rule| rule.covers(destination)) {
            return Err(refusal(destination, "`deny_network` has it"));
        }
        if self.allows(destination) {
            return Ok(());
        }
        Err(refusal(destination, "it is not on the allowlist").allowed_by(destination.as_rule()))
    }

    /// Whether an allowed destination may be dialled at an address that its name resolved to.
    pub(crate) fn check_resolved(
        &self,
        asked: &Destination,
        address: IpAddr,
    ) -> Result<(), Denial> {
        let dialled = Destination { host: address.into(), port: asked.port };
        if self.denied.iter().any(|rule| rule.covers(&dialled)) {
            let reason = format!("it resolves to {address}, which `deny_network` has");
            return Err(refusal(asked, reason));
        }
        // Anyone can point a name at an address, so only a listed name opens more of its ports.
        let is_listed = self.covering(asked).any(|rule| rule.hosts != Hosts::Public);
        let is_named = self.pinned(&asked.host) == Some(address)
            || self.mirrors.contains(asked)
            || self.allows(&dialled)
            || (is_listed && self.covering(&dialled).next().is_some());
        match special_addresses::kind(address).filter(|_| !is_named) {
            None => Ok(()),
            Some(kind) => Err(refusal(asked, format!("it resolves to {kind} address, {address}"))
                .allowed_by(dialled.to_string())),
        }
    }

    fn allows(&self, destination: &Destination) -> bool {
        self.covering(destination)
            .any(|rule| rule.ports != Ports::Unwritten || WEB.contains(&destination.port))
    }

    fn covering(&self, destination: &Destination) -> impl Iterator<Item = &Rule> {
        let is_special =
            matches!(destination.host, Host::Address(a) if special_addresses::kind(a).is_some());
        self.allowed.iter().filter(move |rule| match &rule.hosts {
            Hosts::Range(range) if is_special && !special_addresses::is_meant_by(range) => false,
            _ => rule.covers(destination),
        })
    }

    /// The ports to listen on for a name. The web's are always among them, so that a connection
    /// there can be told why it is refused.
    pub(crate) fn ports(&self, host: &Host) -> Result<BTreeSet<u16>, Denial> {
        let refusal = |reason| Denial::new(host.bare(), None, reason);
        let is_whole = |rule: &Rule| !matches!(rule.ports, Ports::One(_));
        if self.denied.iter().any(|rule| rule.has_host(host) && is_whole(rule)) {
            return Err(refusal("`deny_network` has it"));
        }
        let mut ports = BTreeSet::new();
        for rule in self.allowed.iter().filter(|rule| rule.has_host(host)) {
            ports.extend(WEB);
            ports.extend(match rule.ports {
                Ports::Unwritten => None,
                Ports::One(port) => Some(port),
                Ports::Any => Some(SSH),
            });
        }
        match ports.is_empty() {
            true => Err(refusal("it is not on the allowlist").allowed_by(host.to_string())),
            false => Ok(ports),
        }
    }

    /// The host's loopback services that rules name exactly. They get the same address inside.
    pub(crate) fn loopback_services(&self) -> BTreeSet<SocketAddrV4> {
        let service = |rule: &Rule| match (&rule.hosts, rule.ports) {
            (Hosts::Range(ipnet::IpNet::V4(range)), ports)
                if range.prefix_len() == 32 && range.addr().is_loopback() =>
            {
                let ports = if let Ports::One(port) = ports { vec![port] } else { WEB.to_vec() };
                ports.into_iter().map(|port| SocketAddrV4::new(range.addr(), port)).collect()
            }
            _ => Vec::new(),
        };
        self.allowed.iter().flat_map(service).collect()
    }
}

fn pin(name: &str, address: &str) -> Result<(String, IpAddr)> {
    match (Host::parse(name.trim()), Host::parse(address.trim())) {
        (Some(Host::Name(name)), Some(Host::Address(address))) => Ok((name, address)),
        _ => Err(Error::config(
            format!("`pinned_hosts` cannot pin {} to {}", quoted(name), quoted(address)),
            "pin one host name to one IP address, with no port",
        )),
    }
}

#[cfg(test)]
mod tests;
