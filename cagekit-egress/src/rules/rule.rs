//! Parses and matches one rule: a set of hosts and a set of ports.

use std::net::IpAddr;

use cagekit_core::text::quoted;
use cagekit_core::{Error, Result};
use ipnet::IpNet;

use crate::rules::destination::{Destination, HTTP_PORT, HTTPS_PORT, Host};
use crate::rules::special_addresses;

/// The cure for text that is not a rule.
const SYNTAX_HELP: &str = "write a preset, `example.com`, `*.example.com`, `example.com:5432`, \
                     `192.0.2.0/24:443`, `[2001:db8::1]:443` or `public`";

/// The length of the prefix `::ffff:0:0/96`, which maps IPv4 addresses into IPv6.
const MAPPED_PREFIX_BITS: u8 = 96;

/// One entry of `network`, `deny_network` or a secret's `send_to`.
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
    /// Every name that ends with this suffix. The suffix starts with a dot.
    Subdomains(String),
    Range(IpNet),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ports {
    /// The rule has no port. That means 80 and 443 in the allowlist, and every port in other lists.
    Unspecified,
    One(u16),
    Any,
}

impl Rule {
    /// Parses a rule. `key` is the policy key that holds it, for error messages.
    pub(crate) fn parse(entry: &str, key: &str) -> Result<Self> {
        let text = entry.trim();
        if text.contains("://") {
            return Self::parse_url(entry, key);
        }

        let invalid = |problem: &str, cure: &str| invalid_rule(entry, key, problem, cure);
        let (hosts, ports) =
            split_port(text).ok_or_else(|| invalid("has a bad port", SYNTAX_HELP))?;
        match (parse_hosts(hosts), hosts.split_once('/')) {
            (Some(Hosts::Public), _) if ports == Ports::Unspecified => {
                Ok(Self { hosts: Hosts::Public, ports: Ports::Any })
            }
            (Some(hosts), _) => Ok(Self { hosts, ports }),
            (None, Some((host, _))) if matches!(Host::parse(host), Some(Host::Name(_))) => {
                let suggestion = format!("`{host}` for the whole host");
                Err(invalid_with_suggestion(entry, key, "has a path", &suggestion))
            }
            (None, _) => Err(invalid("is not a rule", SYNTAX_HELP)),
        }
    }

    /// Parses a rule that is written as a URL, such as `https://example.com`.
    fn parse_url(entry: &str, key: &str) -> Result<Self> {
        let invalid = |problem: &str, cure: &str| invalid_rule(entry, key, problem, cure);
        let url =
            url::Url::parse(entry.trim()).map_err(|_| invalid("is not a rule", SYNTAX_HELP))?;
        let host = url.host_str().unwrap_or_default();
        let rule = match url.port_or_known_default() {
            Some(HTTP_PORT | HTTPS_PORT) if url.port().is_none() => host.to_owned(),
            Some(port) => format!("{host}:{port}"),
            None => {
                let suggestion = format!("`{host}:PORT`");
                return Err(invalid_with_suggestion(entry, key, "has no port", &suggestion));
            }
        };

        let has_path_or_query = !["", "/"].contains(&url.path()) || url.query().is_some();
        if has_path_or_query || !url.username().is_empty() || url.password().is_some() {
            let problem = "has a path or a user, which no rule can hold a connection to";
            let suggestion = format!("`{rule}` for the whole host");
            return Err(invalid_with_suggestion(entry, key, problem, &suggestion));
        }

        match Self::parse(&rule, key) {
            // The error quotes `rule`, which may have been read from a login.
            Err(_) if has_ambiguous_host(entry) => Err(invalid("is not a rule", SYNTAX_HELP)),
            result => result,
        }
    }

    /// The rule that matches only this destination.
    pub(crate) fn exactly(destination: &Destination) -> Self {
        let hosts = match &destination.host {
            Host::Name(name) => Hosts::Name(name.clone()),
            Host::Address(address) => Hosts::Range((*address).into()),
        };
        Self { hosts, ports: Ports::One(destination.port) }
    }

    pub(crate) fn matches_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::Public, Host::Name(_)) => true,
            (Hosts::Public, Host::Address(address)) => special_addresses::kind(*address).is_none(),
            (Hosts::Name(rule_name), Host::Name(name)) => rule_name == name,
            (Hosts::Subdomains(suffix), Host::Name(name)) => name.ends_with(suffix),
            (Hosts::Range(range), Host::Address(address)) => {
                range.contains(address) || range.contains(&special_addresses::effective(*address))
            }
            _ => false,
        }
    }

    /// Whether the rule matches the destination. Here a rule without a port matches every port.
    pub(crate) fn covers(&self, destination: &Destination) -> bool {
        self.matches_host(&destination.host)
            && !matches!(self.ports, Ports::One(port) if port != destination.port)
    }
}

fn invalid_rule(entry: &str, key: &str, problem: &str, cure: &str) -> Error {
    Error::config(format!("{} in `{key}` {problem}", quoted(without_credentials(entry))), cure)
}

/// Like [`invalid_rule`], with a cure that suggests what to write. `suggestion` repeats the entry's
/// host, so the general help takes its place if that host could be part of a login.
fn invalid_with_suggestion(entry: &str, key: &str, problem: &str, suggestion: &str) -> Error {
    if has_ambiguous_host(entry) {
        invalid_rule(entry, key, problem, SYNTAX_HELP)
    } else {
        invalid_rule(entry, key, problem, &format!("write {suggestion}"))
    }
}

/// Whether an `@` comes after a character that ends a URL's host. What was parsed as the host and
/// port may then be a user and the start of a password, as in `https://user:1234?x@example.com`.
fn has_ambiguous_host(entry: &str) -> bool {
    let after_scheme = entry.split_once("://").map_or(entry, |(_, rest)| rest);
    after_scheme.rsplit_once('@').is_some_and(|(login, _)| login.contains(['/', '\\', '?', '#']))
}

/// Leaves out the user, the query and the fragment, where a pasted URL may have a password or token.
pub(super) fn without_credentials(entry: &str) -> &str {
    let start = entry.rfind('@').map_or(0, |at_sign| at_sign + 1);
    let end = entry.find(['?', '#']).unwrap_or(entry.len());
    // If a `?` comes before the last `@`, the text on either side of it may be secret.
    entry.get(start..end).unwrap_or("…")
}

/// Splits a rule into its hosts and its ports. Returns `None` if the port is not valid.
fn split_port(text: &str) -> Option<(&str, Ports)> {
    // In an IPv6 address without brackets, the last group is not a port.
    let split = text.rsplit_once(':').filter(|(hosts, port)| {
        !port.contains([']', '/']) && (!hosts.contains(':') || hosts.contains([']', '/']))
    });
    match split {
        None => Some((text, Ports::Unspecified)),
        Some((hosts, "*")) => Some((hosts, Ports::Any)),
        Some((hosts, port)) => {
            let port = port.parse().ok().filter(|&port| port > 0)?;
            Some((hosts, Ports::One(port)))
        }
    }
}

fn parse_hosts(text: &str) -> Option<Hosts> {
    if text.eq_ignore_ascii_case("public") {
        return Some(Hosts::Public);
    }
    if text.contains('/') {
        let range: IpNet = text.replace(['[', ']'], "").parse().ok()?;
        let network = range.network().to_canonical();
        let is_mapped = matches!((range, network), (IpNet::V6(_), IpAddr::V4(_)));
        let prefix_length =
            range.prefix_len().checked_sub(if is_mapped { MAPPED_PREFIX_BITS } else { 0 })?;
        return IpNet::new(network, prefix_length).ok().map(Hosts::Range);
    }

    let wildcard_parent = text.strip_prefix("*.");
    match (Host::parse(wildcard_parent.unwrap_or(text))?, wildcard_parent) {
        (Host::Name(name), None) => Some(Hosts::Name(name)),
        (Host::Name(name), Some(_)) => Some(Hosts::Subdomains(format!(".{name}"))),
        // A bare number is far more likely a port without its host than an address.
        (Host::Address(_), _) if text.bytes().all(|byte| byte.is_ascii_digit()) => None,
        (Host::Address(address), None) => Some(Hosts::Range(address.into())),
        (Host::Address(_), Some(_)) => None,
    }
}
