//! Hosts and ports, normalised so that each has exactly one spelling.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

pub(crate) const HTTP_PORT: u16 = 80;
pub(crate) const HTTPS_PORT: u16 = 443;

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    /// A domain name in lower-case ASCII, without a trailing dot.
    Name(String),
    /// An IP address. An IPv4 address mapped into IPv6 is always stored as IPv4.
    Address(IpAddr),
}

impl Host {
    /// Parses a host as a browser would. Text that a resolver could read as an address, such as
    /// `0x7f.1`, becomes that address, so that it never matches a rule for names.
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
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        match name {
            "localhost" => Some(Self::Address(Ipv4Addr::LOCALHOST.into())),
            _ if name.len() > MAX_NAME_BYTES || !name.split('.').all(is_label) => None,
            _ => Some(Self::Name(name.to_owned())),
        }
    }

    /// The host as text, without the brackets that `Display` puts around an IPv6 address.
    pub(crate) fn without_brackets(&self) -> String {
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
            other => f.write_str(&other.without_brackets()),
        }
    }
}

/// The host and the port that a connection goes to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Destination {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

impl Destination {
    pub(crate) fn from_url(url: &url::Url) -> Option<Self> {
        Some(Self { host: Host::parse(url.host_str()?)?, port: url.port_or_known_default()? })
    }

    /// The narrowest rule that would allow this destination.
    pub(crate) fn as_rule(&self) -> String {
        // Without a port, a single word such as `public` would be read as a preset.
        let is_single_word = matches!(&self.host, Host::Name(name) if !name.contains('.'));
        if matches!(self.port, HTTP_PORT | HTTPS_PORT) && !is_single_word {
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
