//! One index, with its login kept apart from its address.

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit_core::Result;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use url::Url;

use super::downloads::Downloads;
use crate::http::Origin;
use crate::rules::destination::Host;
use crate::rules::{Rules, special_addresses};
use crate::secrets::login_paths::LoginPaths;
use crate::secrets::{Login, Secrets};

/// It has no `Debug`, so that nothing can print the login.
pub(super) struct Index {
    /// It has no user, password or query, and ends with a slash.
    pub(super) url: Url,
    pub(super) origin: Origin,
    pub(super) authorization: Option<HeaderValue>,
}

impl Index {
    /// Gives nothing for what is not an HTTP or HTTPS URL.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut url = Url::parse(text.trim()).ok()?;
        let origin = Origin::of_url(&url)?;
        let decoded = |text| Vec::from_iter(percent_decode_str(text));
        let (user, password) = (decoded(url.username()), decoded(url.password().unwrap_or("")));
        url.set_username("").and(url.set_password(None)).ok()?;
        url.set_query(None);
        url.set_fragment(None);
        url.path_segments_mut().ok()?.pop_if_empty().push("");
        let login = (!user.is_empty() || !password.is_empty()).then(|| basic(&user, &password));
        Some(Self { url, origin, authorization: None }.or_login(login))
    }

    /// Takes this `Authorization`, unless it has one.
    pub(super) fn or_login(mut self, authorization: Option<String>) -> Self {
        if self.authorization.is_none() {
            self.authorization = authorization.and_then(|text| text.trim().parse().ok());
            self.authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        }
        self
    }

    /// Opens the way to the index, and to the hosts that it points to.
    pub(super) fn admit(
        &self,
        downloads: &Downloads,
        rules: &mut Rules,
        secrets: &mut Secrets,
    ) -> Result<()> {
        rules.allow_mirror(self.origin.to.clone());
        for to in &downloads.hosts {
            match to.host {
                _ if to.host == self.origin.to.host => rules.allow_mirror(to.clone()),
                // A rule that names an address lifts the checks on it, and only the caller may.
                Host::Address(address) if special_addresses::kind(address).is_some() => {}
                _ => rules.allow(to),
            }
        }
        self.authorization.clone().map_or(Ok(()), |authorization| {
            secrets.add_login(Login {
                origin: self.origin.clone(),
                paths: LoginPaths::new(self.url.path(), downloads.paths.clone()),
                authorization,
            })
        })
    }
}

pub(super) fn basic(user: &[u8], password: &[u8]) -> String {
    format!("Basic {}", BASE64_STANDARD.encode([user, b":", password].concat()))
}

pub(super) fn not_on_the_web(setting: &str) -> String {
    format!("{setting} is not an HTTP or HTTPS URL")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_leave_the_url() {
        let index = Index::parse("https://me:p%40ss@index.example/a?token=t#f").unwrap();
        assert_eq!(index.url.as_str(), "https://index.example/a/");
        assert_eq!(index.authorization.unwrap(), basic(b"me", b"p@ss"));
        assert_eq!(Index::parse("http://a.example").unwrap().url.as_str(), "http://a.example/");
        assert!(["", "/srv/wheels", "file:///srv"].iter().all(|text| Index::parse(text).is_none()));
    }
}
