//! Hosts and ports, each in one spelling.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    /// In lower-case ASCII, with no dot at its end.
    Name(String),
    /// Never an IPv4 address mapped into IPv6.
    Address(IpAddr),
}

impl Host {
    /// Reads a host as a browser would. What a resolver could take for an address, such as
    /// `0x7f.1`, becomes that address, so that no rule for names ever sees it.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(address.into());
        }
        match url::Host::parse(text).ok()? {
            url::Host::Ipv4(address) => Some(IpAddr::from(address).into()),
            url::Host::Ipv6(address) => Some(IpAddr::from(address).into()),
            url::Host::Domain(name) => Self::from_name(name.strip_suffix('.').unwrap_or(&name)),
        }
    }

    fn from_name(name: &str) -> Option<Self> {
        let is_label = |label: &str| {
            (1..=LONGEST_LABEL).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        match name {
            "localhost" => Some(Self::Address(Ipv4Addr::LOCALHOST.into())),
            _ if name.len() > LONGEST_NAME || !name.split('.').all(is_label) => None,
            _ => Some(Self::Name(name.to_owned())),
        }
    }

    /// With no brackets around an address.
    pub(crate) fn bare(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Address(address) => address.to_string(),
        }
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Address(address.to_canonical())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            other => f.write_str(&other.bare()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Destination {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

impl Destination {
    pub(crate) fn of_url(url: &url::Url) -> Option<Self> {
        Some(Self { host: Host::parse(url.host_str()?)?, port: url.port_or_known_default()? })
    }

    /// The narrowest rule that would allow it.
    pub(crate) fn as_rule(&self) -> String {
        // Alone, a word such as `public` would be read as a preset.
        let is_a_word = matches!(&self.host, Host::Name(name) if !name.contains('.'));
        if matches!(self.port, 80 | 443) && !is_a_word {
            self.host.to_string()
        } else {
            self.to_string()
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
