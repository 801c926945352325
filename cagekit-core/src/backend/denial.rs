//! A connection or a lookup that the network policy refused.

use std::fmt;

/// A connection or a lookup that the network policy refused.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Denial {
    /// The host name or the address that the sandbox asked for.
    pub host: String,
    /// The port of a connection. A DNS lookup has none.
    pub port: Option<u16>,
    /// Why the request was refused.
    pub reason: String,
    /// The entry of `network` that would allow the request, if any would.
    pub rule: Option<String>,
}

impl Denial {
    /// Creates a denial of a request that no entry of `network` would allow.
    pub fn new(host: String, port: Option<u16>, reason: impl Into<String>) -> Self {
        Self { host, port, reason: reason.into(), rule: None }
    }

    /// Sets the entry of `network` that would allow the request.
    #[must_use]
    pub fn allowed_by(self, rule: String) -> Self {
        Self { rule: Some(rule), ..self }
    }

    /// Describes the denial to a model, and tells the model not to retry.
    pub fn advice(&self) -> String {
        format!("[Network: {self}. Only the user can change that, so do not retry.]")
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.host)?;
        if let Some(port) = self.port {
            write!(f, " port {port}")?;
        }
        write!(f, " was refused because {}", self.reason)?;
        if let Some(rule) = &self.rule {
            write!(f, "; to allow it, add `{rule}` to `network`")?;
        }
        Ok(())
    }
}
