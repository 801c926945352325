//! Puts the real credentials into a request's headers, so that the sandbox never holds them.
//!
//! [`Secrets`] holds two kinds of credential:
//!
//! - A secret from the policy. The sandbox is given a placeholder, which is replaced in
//!   requests to the secret's `send_to` hosts.
//! - An [`IndexLogin`] from the settings of one of the caller's package clients. It is added to
//!   requests for the paths that [`login_paths`] allows.
//!
//! Filling a request in also yields the [`SensitiveValues`] to mask in its response.

pub(crate) mod login_paths;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Error, Result};
use hyper::Method;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue};
use hyper::http::request::Parts;
use memchr::memmem;

use crate::http::Origin;
use crate::package_indexes::LOGIN_PLACEHOLDER;
use crate::rules::destination::{Destination, Host};
use crate::rules::rule::{Hosts, Rule};
use crate::rules::{Rules, presets};
use crate::secrets::login_paths::LoginPaths;
use crate::tls::authority::CertificateAuthority;

const BASIC_PREFIX: &[u8] = b"Basic ";

/// A shorter password is not masked by itself, because it would match by chance and garble an
/// index's pages.
const MIN_PASSWORD_BYTES: usize = 6;

/// A user name of this length or more is masked too. Some indexes take a token as the user name,
/// with an empty or a fixed password.
const MIN_TOKEN_BYTES: usize = 20;

/// Every credential of one gateway. It does not implement `Debug`, so that nothing can print them.
#[derive(Default)]
pub(crate) struct Secrets {
    secrets: Vec<Secret>,
    logins: Vec<IndexLogin>,
    /// Created with the first credential that may have to be put into a TLS connection.
    authority: Option<CertificateAuthority>,
}

/// One entry of the policy's `secrets`.
struct Secret {
    name: String,
    placeholder: String,
    value: Vec<u8>,
    send_to: Vec<Rule>,
}

/// The login that one of the caller's package clients uses for its index.
pub(crate) struct IndexLogin {
    pub(crate) origin: Origin,
    pub(crate) paths: LoginPaths,
    pub(crate) authorization: HeaderValue,
}

/// Some servers take a request's path or method from these headers instead of its request line.
/// They are removed when a login is added, since the login was allowed by the request line.
const OVERRIDING_HEADERS: [&str; 6] = [
    "x-forwarded-prefix",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// The values to mask in a response.
#[derive(Default)]
pub(crate) struct SensitiveValues {
    /// Credentials in the form in which they were sent.
    pub(crate) values: Vec<Vec<u8>>,
    /// The decoded parts of Basic logins. They are kept apart because they may be ordinary words.
    pub(crate) passwords: Vec<Vec<u8>>,
}

impl SensitiveValues {
    /// Adds the credential in an `Authorization` header, both as it is sent and as a server decodes
    /// it.
    pub(crate) fn add_login(&mut self, authorization: &HeaderValue) {
        let header = authorization.as_bytes();
        if let Some(credential) = header.rsplit(|&byte| byte == b' ').next() {
            self.values.push(credential.to_vec());
        }

        let Some(pair) = decode_basic(header) else { return };
        let mut parts = pair.splitn(2, |&byte| byte == b':');
        let user = parts.next().unwrap_or_default();
        let password = parts.next().unwrap_or_default();
        if password.len() >= MIN_PASSWORD_BYTES {
            self.passwords.push(password.to_vec());
        }
        let user_may_be_token = user.len() >= MIN_TOKEN_BYTES
            || (password.is_empty() && user.len() >= MIN_PASSWORD_BYTES);
        if user_may_be_token {
            self.passwords.push(user.to_vec());
        }
        self.passwords.push(pair);
    }
}

impl Secret {
    fn applies_to(&self, destination: &Destination) -> bool {
        self.send_to.iter().any(|rule| rule.covers(destination))
    }

    /// Returns a header's new value, if it has the placeholder as plain text or inside Basic
    /// authentication. In the second case, the new Base64 text is added to `to_mask`.
    fn fill_in(&self, header: &[u8], to_mask: &mut Vec<Vec<u8>>) -> Option<Vec<u8>> {
        if let Some(filled) = self.replace_placeholder(header) {
            return Some(filled);
        }
        let pair = self.replace_placeholder(&decode_basic(header)?)?;
        let encoded = BASE64_STANDARD.encode(pair).into_bytes();
        let filled = [header.get(..BASIC_PREFIX.len())?, &encoded].concat();
        to_mask.push(encoded);
        Some(filled)
    }

    /// Replaces only the first placeholder, so that a header cannot grow without bound.
    fn replace_placeholder(&self, text: &[u8]) -> Option<Vec<u8>> {
        let start = memmem::find(text, self.placeholder.as_bytes())?;
        Some([&text[..start], &self.value, &text[start + self.placeholder.len()..]].concat())
    }
}

impl Secrets {
    pub(crate) fn new(policy: &ResolvedPolicy, rules: &Rules) -> Result<Self> {
        let mut secrets = Self::default();
        for (name, secret) in &policy.secrets {
            let key = format!("secrets.{name}.send_to");
            let is_pinned = |name: &str| rules.pinned(&Host::Name(name.to_owned())).is_some();
            let send_to = presets::expand_without_packages(&secret.send_to, &key, is_pinned)?;
            if send_to.iter().any(|rule| rule.hosts == Hosts::Public) {
                return Err(Error::config(format!("`{key}` is `public`"), "name the hosts"));
            }

            secrets.secrets.push(Secret {
                name: name.clone(),
                placeholder: new_placeholder(name, policy)?,
                value: secret.value.expose().to_vec(),
                send_to,
            });
            secrets.ensure_authority()?;
        }
        Ok(secrets)
    }

    pub(crate) fn add_login(&mut self, login: IndexLogin) -> Result<()> {
        if login.origin.is_tls {
            self.ensure_authority()?;
        }
        self.logins.push(login);
        Ok(())
    }

    fn ensure_authority(&mut self) -> Result<()> {
        let failed =
            |error| Error::config(format!("secrets need TLS interception: {error}"), "turn it on");
        if self.authority.is_none() {
            self.authority = Some(CertificateAuthority::new().map_err(failed)?);
        }
        Ok(())
    }

    pub(crate) fn authority(&self) -> Option<&CertificateAuthority> {
        self.authority.as_ref()
    }

    /// Each secret's environment variable, with the placeholder that the sandbox sees in it.
    pub(crate) fn placeholders(&self) -> BTreeMap<String, String> {
        self.secrets
            .iter()
            .map(|secret| (secret.name.clone(), secret.placeholder.clone()))
            .collect()
    }

    /// Whether a credential may go to this destination, so that the gateway has to read its
    /// requests.
    pub(crate) fn applies_to(&self, destination: &Destination) -> bool {
        self.secrets.iter().any(|secret| secret.applies_to(destination))
            || self.logins.iter().any(|login| login.origin.destination == *destination)
    }

    /// Puts the credentials into a request, and returns the values to mask in its response.
    ///
    /// # Errors
    ///
    /// Returns the reason to refuse the request if a secret would travel without TLS and
    /// `allow_plain_http` is not set.
    pub(crate) fn fill_in(
        &self,
        request: &mut Parts,
        origin: &Origin,
        allow_plain_http: bool,
    ) -> std::result::Result<SensitiveValues, String> {
        let mut sensitive = SensitiveValues::default();
        for secret in self.secrets.iter().filter(|secret| secret.applies_to(&origin.destination)) {
            sensitive.values.push(secret.value.clone());
            for value in request.headers.values_mut() {
                let Some(filled) = secret.fill_in(value.as_bytes(), &mut sensitive.values) else {
                    continue;
                };
                if !origin.is_tls && !allow_plain_http {
                    let name = &secret.name;
                    return Err(format!(
                        "`{name}` would go without TLS to a host that is not pinned"
                    ));
                }
                // This should not fail: the policy rejects a secret that a header cannot hold.
                *value = HeaderValue::from_bytes(&filled).map_err(|error| error.to_string())?;
                value.set_sensitive(true);
            }
        }

        for login in self.logins.iter().filter(|login| login.origin == *origin) {
            sensitive.add_login(&login.authorization);
        }
        if let Some(login) = self.login_for(request, origin) {
            // An `Authorization` that the client chose itself is left alone.
            let authorization = request.headers.entry(AUTHORIZATION).or_insert(LOGIN_PLACEHOLDER);
            if *authorization == LOGIN_PLACEHOLDER {
                *authorization = login.authorization.clone();
                for name in OVERRIDING_HEADERS {
                    request.headers.remove(name);
                }
            }
        }
        Ok(sensitive)
    }

    /// The login to add to a request, if any. Where several apply, it is that of the index whose
    /// path shares the longest prefix with the request's.
    fn login_for(&self, request: &Parts, origin: &Origin) -> Option<&IndexLogin> {
        // The sandbox may download packages as the caller, but must not publish them.
        let is_read_only = matches!(request.method, Method::GET | Method::HEAD);
        if !is_read_only || names_another_site(request, origin) {
            return None;
        }

        let path = request.uri.path();
        let common_segments =
            |index: &str| index.split('/').zip(path.split('/')).take_while(|(a, b)| a == b).count();
        // On a tie the first index wins. `max_by_key` would pick the last.
        self.logins
            .iter()
            .filter(|login| login.origin == *origin && login.paths.covers(path))
            .min_by_key(|login| Reverse(common_segments(&login.paths.index)))
    }
}

/// Whether a `Host` header names anything but the origin. This matters when the origin is an IP
/// address, which may serve many sites. When it is a name, such a request has been refused already.
fn names_another_site(request: &Parts, origin: &Origin) -> bool {
    request.headers.get_all(HOST).iter().any(|value| {
        let authority = hyper::http::uri::Authority::try_from(value.as_bytes()).ok();
        let host = authority.and_then(|authority| Host::parse(authority.host()));
        host.as_ref() != Some(&origin.destination.host)
    })
}

/// The `user:password` in a header, if the header is a Basic authorization.
fn decode_basic(header: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.split_at_checked(BASIC_PREFIX.len())?;
    if !scheme.eq_ignore_ascii_case(BASIC_PREFIX) {
        return None;
    }
    BASE64_STANDARD.decode(encoded.trim_ascii()).ok()
}

/// Makes the placeholder of the secret called `name`. It never depends on the secret's value.
fn new_placeholder(name: &str, policy: &ResolvedPolicy) -> Result<String> {
    let digits = match policy.lasting_placeholder_digits(name) {
        Some(digits) => digits,
        None => random_hex()?,
    };
    Ok(format!("cagekit-placeholder-{digits}"))
}

/// 128 random bits, in hexadecimal.
pub(crate) fn random_hex() -> Result<String> {
    let failed = |error| Error::config(format!("cannot get random numbers: {error}"), "try again");
    let high = getrandom::u64().map_err(failed)?;
    let low = getrandom::u64().map_err(failed)?;
    Ok(format!("{high:016x}{low:016x}"))
}

#[test]
fn each_index_of_one_origin_gets_its_own_login() {
    let origin = Origin::from_url(&"http://index.test".parse().unwrap()).unwrap();
    let mut secrets = Secrets::default();
    for path in ["/", "/a/", "/b/simple/"] {
        let authorization = HeaderValue::from_static(path);
        secrets
            .add_login(IndexLogin {
                origin: origin.clone(),
                paths: LoginPaths::new(path, None),
                authorization,
            })
            .unwrap();
    }
    for (path, login) in [("/b/package.whl", "/b/simple/"), ("/a/package", "/a/"), ("/c", "/")] {
        let mut request = hyper::Request::get(path).body(()).unwrap().into_parts().0;
        secrets.fill_in(&mut request, &origin, false).unwrap();
        assert_eq!(request.headers[AUTHORIZATION], login);
    }
}
