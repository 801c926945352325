//! One rule: which hosts, and which ports.

use std::net::IpAddr;

use cagekit_core::text::quoted;
use cagekit_core::{Error, Result};
use ipnet::IpNet;

use crate::rules::destination::{Destination, Host};
use crate::rules::special_addresses;

const FORMS: &str = "write a preset, `example.com`, `*.example.com`, `example.com:5432`, \
                     `192.0.2.0/24:443`, `[2001:db8::1]:443` or `public`";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Rule {
    pub(crate) hosts: Hosts,
    pub(crate) ports: Ports,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Hosts {
    /// Every name, and every address that is not special.
    Public,
    Name(String),
    /// The names that end with this, which starts with a dot.
    Below(String),
    Range(IpNet),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ports {
    /// 80 and 443 in the allowlist, and every port elsewhere.
    Unwritten,
    One(u16),
    Any,
}

impl Rule {
    /// `key` is the policy's key, for the error.
    pub(crate) fn parse(written: &str, key: &str) -> Result<Self> {
        let refusal = |why: &str, cure: &str| {
            // A pasted URL may have a password or a token in it.
            let shown = written.rsplit('@').next().and_then(|rest| rest.split('?').next());
            Error::config(format!("{} in `{key}` {why}", quoted(shown.unwrap_or_default())), cure)
        };
        let text = written.trim();
        if text.contains("://") {
            let url = url::Url::parse(text).map_err(|_| refusal("is not a rule", FORMS))?;
            let host = url.host_str().unwrap_or_default();
            let rule = match url.port_or_known_default() {
                Some(80 | 443) if url.port().is_none() => host.to_owned(),
                Some(port) => format!("{host}:{port}"),
                None => return Err(refusal("has no port", &format!("write `{host}:PORT`"))),
            };
            let has_more = !["", "/"].contains(&url.path()) || url.query().is_some();
            if has_more || !url.username().is_empty() || url.password().is_some() {
                let why = "has a path or a user, which no rule can hold a connection to";
                return Err(refusal(why, &format!("write `{rule}` for the whole host")));
            }
            return Self::parse(&rule, key);
        }
        let (hosts, ports) = split_port(text).ok_or_else(|| refusal("has a bad port", FORMS))?;
        match (parse_hosts(hosts), hosts.split_once('/')) {
            (Some(Hosts::Public), _) if ports == Ports::Unwritten => {
                Ok(Self { hosts: Hosts::Public, ports: Ports::Any })
            }
            (Some(hosts), _) => Ok(Self { hosts, ports }),
            (None, Some((host, _))) if matches!(Host::parse(host), Some(Host::Name(_))) => {
                Err(refusal("has a path", &format!("write `{host}` for the whole host")))
            }
            (None, _) => Err(refusal("is not a rule", FORMS)),
        }
    }

    pub(crate) fn exactly(destination: &Destination) -> Self {
        let hosts = match &destination.host {
            Host::Name(name) => Hosts::Name(name.clone()),
            Host::Address(address) => Hosts::Range((*address).into()),
        };
        Self { hosts, ports: Ports::One(destination.port) }
    }

    pub(crate) fn has_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::Public, Host::Name(_)) => true,
            (Hosts::Public, Host::Address(address)) => special_addresses::kind(*address).is_none(),
            (Hosts::Name(own), Host::Name(name)) => own == name,
            (Hosts::Below(suffix), Host::Name(name)) => name.ends_with(suffix),
            (Hosts::Range(range), Host::Address(address)) => {
                range.contains(address) || range.contains(&special_addresses::effective(*address))
            }
            _ => false,
        }
    }

    /// Whether it has the destination, taking no port to mean every port.
    pub(crate) fn covers(&self, destination: &Destination) -> bool {
        self.has_host(&destination.host)
            && !matches!(self.ports, Ports::One(port) if port != destination.port)
    }
}

fn split_port(text: &str) -> Option<(&str, Ports)> {
    // The last group of a bare IPv6 address is no port.
    let split = text.rsplit_once(':').filter(|(hosts, port)| {
        !port.contains([']', '/']) && (!hosts.contains(':') || hosts.contains([']', '/']))
    });
    match split {
        None => Some((text, Ports::Unwritten)),
        Some((hosts, "*")) => Some((hosts, Ports::Any)),
        Some((hosts, port)) => Some((hosts, Ports::One(port.parse().ok().filter(|&p| p > 0)?))),
    }
}

fn parse_hosts(text: &str) -> Option<Hosts> {
    if text.eq_ignore_ascii_case("public") {
        return Some(Hosts::Public);
    }
    if text.contains('/') {
        let range: IpNet = text.replace(['[', ']'], "").parse().ok()?;
        let first = range.network().to_canonical();
        let mapped = matches!((range, first), (IpNet::V6(_), IpAddr::V4(_)));
        let length = range.prefix_len().checked_sub(if mapped { 96 } else { 0 })?;
        return IpNet::new(first, length).ok().map(Hosts::Range);
    }
    let below = text.strip_prefix("*.");
    match (Host::parse(below.unwrap_or(text))?, below) {
        (Host::Name(name), None) => Some(Hosts::Name(name)),
        (Host::Name(name), Some(_)) => Some(Hosts::Below(format!(".{name}"))),
        // A bare number is a port that has lost its host, not an address.
        (Host::Address(_), _) if text.bytes().all(|byte| byte.is_ascii_digit()) => None,
        (Host::Address(address), None) => Some(Hosts::Range(address.into())),
        (Host::Address(_), Some(_)) => None,
    }
}
