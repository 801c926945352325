//! One package index, with its login kept apart from its URL.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit_core::Result;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use url::Url;

use super::downloads::Downloads;
use crate::http::Origin;
use crate::rules::destination::Host;
use crate::rules::{Rules, special_addresses};
use crate::secrets::login_paths::LoginPaths;
use crate::secrets::{IndexLogin, Secrets};

/// A package index. It does not implement `Debug`, so that nothing can print the login.
pub(super) struct Index {
    /// The URL without any user, password or query. Its path ends with a slash.
    pub(super) url: Url,
    pub(super) origin: Origin,
    pub(super) authorization: Option<HeaderValue>,
    /// False for a server that has nothing to download, such as Go's checksum database.
    pub(super) has_packages: bool,
}

impl Index {
    /// Parses an HTTP or HTTPS URL, and moves any user and password in it into `authorization`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut url = Url::parse(text.trim()).ok()?;
        let origin = Origin::from_url(&url)?;
        let user: Vec<u8> = percent_decode_str(url.username()).collect();
        let password: Vec<u8> = percent_decode_str(url.password().unwrap_or("")).collect();

        url.set_username("").ok()?;
        url.set_password(None).ok()?;
        url.set_query(None);
        url.set_fragment(None);
        url.path_segments_mut().ok()?.pop_if_empty().push("");

        let has_login = !user.is_empty() || !password.is_empty();
        let login = has_login.then(|| basic_authorization(&user, &password));
        Some(Self { url, origin, authorization: None, has_packages: true }.or_login(login))
    }

    /// The index that a `CONNECT` request line leads to.
    pub(super) fn from_connect_line(request: &str) -> Option<Self> {
        let (authority, _) = request.strip_prefix("CONNECT ")?.split_once(' ')?;
        Self::parse(&format!("https://{authority}/"))
    }

    /// An index's URL without its login, and with a final slash only if `text` has one. Some
    /// clients copy the URL into their lock files.
    pub(super) fn without_login(text: &str) -> Option<String> {
        let url = Self::parse(text)?.url;
        if text.trim_end().ends_with('/') {
            Some(url.into())
        } else {
            Some(url.as_str().trim_end_matches('/').to_owned())
        }
    }

    /// Uses this `Authorization` value, unless the index already has one.
    pub(super) fn or_login(mut self, authorization: Option<String>) -> Self {
        if self.authorization.is_none() {
            self.authorization = authorization.and_then(|text| text.trim().parse().ok());
            if let Some(value) = &mut self.authorization {
                value.set_sensitive(true);
            }
        }
        self
    }

    /// Returns those addresses from a lookup of the index's name that its download hosts may have
    /// too. The index's owner chooses the answer, so it must not lead to this machine's services.
    /// The loopback counts only if the index's port is open there.
    pub(super) async fn shareable_addresses(&self, answer: Vec<IpAddr>) -> Vec<IpAddr> {
        let port = self.origin.destination.port;
        let mut shareable = Vec::new();
        for address in answer {
            if !special_addresses::is_local(address)
                || (address.is_loopback() && TcpStream::connect((address, port)).await.is_ok())
            {
                shareable.push(address);
            }
        }
        shareable
    }

    /// Allows the index and its download hosts, and gives its login to `secrets`.
    pub(super) fn allow(
        &self,
        downloads: &Downloads,
        rules: &mut Rules,
        secrets: &mut Secrets,
    ) -> Result<()> {
        rules.allow_mirror(self.origin.destination.clone());
        for destination in &downloads.hosts {
            match destination.host {
                // An index opens no special address but its own. A rule that names an address lifts
                // the checks on that address, which only the caller may do.
                Host::Address(address)
                    if special_addresses::kind(address).is_some()
                        && !downloads.index_addresses.contains(&address) => {}
                _ => rules.allow_at(destination, &downloads.index_addresses),
            }
        }

        if let Some(authorization) = &self.authorization {
            secrets.add_login(IndexLogin {
                origin: self.origin.clone(),
                paths: LoginPaths::new(self.url.path(), downloads.paths.clone()),
                authorization: authorization.clone(),
            })?;
        }
        Ok(())
    }
}

pub(super) fn basic_authorization(user: &[u8], password: &[u8]) -> String {
    format!("Basic {}", BASE64_STANDARD.encode([user, b":", password].concat()))
}

pub(super) fn not_an_http_url(setting: &str) -> String {
    format!("{setting} is not an HTTP or HTTPS URL")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::destination::Destination;

    /// Whether an index whose name resolves to `address` can open that address for a download host.
    async fn opens(index_port: u16, download_host: &str, address: &str) -> bool {
        let index = Index::parse(&format!("http://index.test:{index_port}")).unwrap();
        let address = address.parse().unwrap();
        let download = Destination { host: Host::parse(download_host).unwrap(), port: 8080 };
        let downloads = Downloads {
            hosts: vec![download.clone()],
            index_addresses: index.shareable_addresses(vec![address]).await,
            paths: None,
        };
        let mut rules = Rules::default();
        index.allow(&downloads, &mut rules, &mut Secrets::default()).unwrap();
        rules.check(&download).is_ok() && rules.check_resolved(&download, address).is_ok()
    }

    #[tokio::test]
    async fn a_lookup_of_the_index_opens_the_loopback_only_if_the_index_is_there() {
        let index = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = index.local_addr().unwrap().port();
        assert!(opens(port, "files.test", "127.0.0.1").await);

        let private = "10.1.2.3 192.168.1.2 100.64.1.2 fd00::1";
        let local = "127.0.0.2 ::ffff:127.0.0.1 0.0.0.0 :: 169.254.1.1 fe80::1 \
                     64:ff9b::a9fe:101";
        for (addresses, expected) in [(private, true), (local, false)] {
            for address in addresses.split_whitespace() {
                for host in ["files.test", "index.test", address] {
                    assert_eq!(opens(port, host, address).await, expected, "{host} {address}");
                }
            }
        }
    }

    #[test]
    fn the_default_index_is_where_the_tunnel_would_go() {
        let index = Index::from_connect_line("CONNECT index.example:443 HTTP/1.1\r\n").unwrap();
        assert_eq!(index.url.as_str(), "https://index.example/");
        assert!(Index::from_connect_line("GET / HTTP/1.1\r\n").is_none());
        assert!(Index::from_connect_line("").is_none());
    }

    #[test]
    fn credentials_leave_the_url() {
        let index = Index::parse("https://me:p%40ss@index.example/a?token=t#f").unwrap();
        assert_eq!(index.url.as_str(), "https://index.example/a/");
        assert_eq!(index.authorization.unwrap(), basic_authorization(b"me", b"p@ss"));
        assert_eq!(Index::parse("http://a.example").unwrap().url.as_str(), "http://a.example/");
        assert!(["", "/srv/wheels", "file:///srv"].iter().all(|text| Index::parse(text).is_none()));
    }
}
