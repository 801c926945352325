//! The addresses at which the ports inside sandboxes are served.
//!
//! Each port of each sandbox has a host name of its own, `PORT-ID.DOMAIN`. So a browser keeps a
//! sandbox's pages apart from the API, and from those of other sandboxes.

use std::str::FromStr;

use cagekit::Error;

/// The query parameter of a link that has a port's token.
pub(crate) const TOKEN_PARAMETER: &str = "cagekit_token";

/// The scheme, the domain and the port below which sandboxes' ports are served.
///
/// ```
/// let origin: cagekit_server::PortOrigin = "https://sandboxes.example.com".parse()?;
/// # Ok::<(), cagekit::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct PortOrigin {
    pub(crate) is_https: bool,
    domain: String,
    port: Option<u16>,
}

/// The port that a host name stands for.
pub(crate) struct PortTarget {
    pub(crate) sandbox_id: String,
    pub(crate) port: u16,
    /// The label between the first and the domain, which may be a token.
    pub(crate) token: Option<String>,
}

/// How a client reaches one port.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub(crate) struct PortAddress {
    /// A link that opens the port, with `token` in its query. It is null for a client on another
    /// machine, unless the server has `--port-origin`.
    pub(crate) url: Option<String>,
    /// It opens this port of this sandbox, and nothing else. Send it as `Cagekit-Port-Token`.
    pub(crate) token: String,
}

impl PortOrigin {
    /// Browsers and curl take every name below `localhost` for this machine.
    pub(crate) fn local(is_https: bool, port: u16) -> Self {
        Self { is_https, domain: "localhost".to_owned(), port: Some(port) }
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.is_https { "https" } else { "http" }
    }

    /// Returns the domain, with the port if there is one.
    pub(crate) fn authority(&self) -> String {
        match self.port {
            Some(port) => format!("{}:{port}", self.domain),
            None => self.domain.clone(),
        }
    }

    pub(crate) fn link(&self, sandbox_id: &str, port: u16, token: &str) -> String {
        let host = format!("{port}-{sandbox_id}.{}", self.authority());
        format!("{}://{host}/?{TOKEN_PARAMETER}={token}", self.scheme())
    }

    /// Returns the port that a request's host stands for, if it stands for one.
    pub(crate) fn target_of(&self, host: &str) -> Option<PortTarget> {
        let name = host.rsplit_once(':').map_or(host, |(name, _)| name).to_ascii_lowercase();
        let labels = name.strip_suffix(&self.domain)?.strip_suffix('.')?;
        let (first, token) = match labels.split_once('.') {
            Some((first, token)) => (first, Some(token.to_owned())),
            None => (labels, None),
        };
        let (port, sandbox_id) = first.split_once('-')?;
        Some(PortTarget { sandbox_id: sandbox_id.to_owned(), port: port.parse().ok()?, token })
    }
}

impl FromStr for PortOrigin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = || {
            let cause = "it is not a scheme and a domain, perhaps with a port";
            Error::config(cause, "write one such as https://sandboxes.example.com")
        };
        let (is_https, authority) = match text.trim_end_matches('/').split_once("://") {
            Some(("https", authority)) => (true, authority),
            Some(("http", authority)) => (false, authority),
            _ => return Err(invalid()),
        };
        let (domain, port) = match authority.split_once(':') {
            Some((domain, port)) => (domain, Some(port.parse().map_err(|_| invalid())?)),
            None => (authority, None),
        };

        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        if !domain.split('.').all(is_label) || domain.parse::<std::net::Ipv4Addr>().is_ok() {
            return Err(invalid());
        }
        Ok(Self { is_https, domain: domain.to_ascii_lowercase(), port })
    }
}
