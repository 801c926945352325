//! Puts real values into a request's headers, in place of what the sandbox knows.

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
use crate::rules::destination::{Destination, Host};
use crate::rules::rule::{Hosts, Rule};
use crate::rules::{Rules, presets};
use crate::secrets::login_paths::LoginPaths;
use crate::tls::authority::Authority;

const BASIC: &[u8] = b"Basic ";

/// It has no `Debug`, so that nothing can print it.
#[derive(Default)]
pub(crate) struct Secrets {
    secrets: Vec<Secret>,
    logins: Vec<Login>,
    authority: Option<Authority>,
}

struct Secret {
    name: String,
    placeholder: String,
    value: Vec<u8>,
    send_to: Vec<Rule>,
}

/// What one of the caller's package clients sends to its index.
pub(crate) struct Login {
    pub(crate) origin: Origin,
    pub(crate) paths: LoginPaths,
    pub(crate) authorization: HeaderValue,
}

/// Some servers take a request's path or method from these, and not from its first line.
const OVERRIDING_HEADERS: [&str; 6] = [
    "x-forwarded-prefix",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// What to blank out of a reply.
#[derive(Default)]
pub(crate) struct ToMask {
    pub(crate) values: Vec<Vec<u8>>,
    /// The parts of a Basic login by themselves, which may be ordinary words.
    pub(crate) passwords: Vec<Vec<u8>>,
}

impl ToMask {
    /// Adds an `Authorization` as it is sent, and what a server finds when it decodes that.
    pub(crate) fn add_login(&mut self, authorization: &HeaderValue) {
        // A shorter password would match by chance, and garble an index's pages.
        const MIN_PASSWORD_BYTES: usize = 6;
        // Some indexes take a token as the user's name, with an empty or a fixed password.
        const MIN_TOKEN_BYTES: usize = 20;
        let sent = authorization.as_bytes();
        self.values.extend(sent.rsplit(|&byte| byte == b' ').next().map(<[u8]>::to_vec));
        let Some(pair) = basic_pair(sent) else { return };
        let mut parts = pair.splitn(2, |&byte| byte == b':');
        let (user, password) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        if password.len() >= MIN_PASSWORD_BYTES {
            self.passwords.push(password.to_vec());
        }
        if user.len() >= MIN_TOKEN_BYTES
            || (password.is_empty() && user.len() >= MIN_PASSWORD_BYTES)
        {
            self.passwords.push(user.to_vec());
        }
        self.passwords.push(pair);
    }
}

impl Secret {
    fn goes_to(&self, to: &Destination) -> bool {
        self.send_to.iter().any(|rule| rule.covers(to))
    }
}

impl Secrets {
    pub(crate) fn new(policy: &ResolvedPolicy, rules: &Rules) -> Result<Self> {
        let mut secrets = Self::default();
        for (name, secret) in &policy.secrets {
            let key = format!("secrets.{name}.send_to");
            let is_pinned = |name: &str| rules.pinned(&Host::Name(name.to_owned())).is_some();
            let send_to = presets::expand_plain(&secret.send_to, &key, is_pinned)?;
            if send_to.iter().any(|rule| rule.hosts == Hosts::Public) {
                return Err(Error::config(format!("`{key}` is `public`"), "name the hosts"));
            }
            let (placeholder, value) = (placeholder()?, secret.value.expose().to_vec());
            secrets.secrets.push(Secret { name: name.clone(), placeholder, value, send_to });
            secrets.make_authority()?;
        }
        Ok(secrets)
    }

    pub(crate) fn add_login(&mut self, login: Login) -> Result<()> {
        if login.origin.is_tls {
            self.make_authority()?;
        }
        self.logins.push(login);
        Ok(())
    }

    fn make_authority(&mut self) -> Result<()> {
        let failed =
            |error| Error::config(format!("secrets need TLS interception: {error}"), "turn it on");
        if self.authority.is_none() {
            self.authority = Some(Authority::new().map_err(failed)?);
        }
        Ok(())
    }

    pub(crate) fn authority(&self) -> Option<&Authority> {
        self.authority.as_ref()
    }

    pub(crate) fn placeholders(&self) -> BTreeMap<String, String> {
        self.secrets.iter().map(|one| (one.name.clone(), one.placeholder.clone())).collect()
    }

    /// Whether the gateway has to read the requests to this destination.
    pub(crate) fn go_to(&self, to: &Destination) -> bool {
        self.secrets.iter().any(|secret| secret.goes_to(to))
            || self.logins.iter().any(|login| login.origin.to == *to)
    }

    /// Fills in a request, and gives what to mask in its reply. If a secret would travel in the
    /// clear and `may_be_plain` is not set, it gives the reason to refuse.
    pub(crate) fn fill_in(
        &self,
        request: &mut Parts,
        origin: &Origin,
        may_be_plain: bool,
    ) -> std::result::Result<ToMask, String> {
        let mut to_mask = ToMask::default();
        for secret in self.secrets.iter().filter(|secret| secret.goes_to(&origin.to)) {
            to_mask.values.push(secret.value.clone());
            for value in request.headers.values_mut() {
                let Some(filled) = secret.fill_in(value.as_bytes(), &mut to_mask.values) else {
                    continue;
                };
                if !origin.is_tls && !may_be_plain {
                    let name = &secret.name;
                    return Err(format!(
                        "`{name}` would go without TLS to a host that is not pinned"
                    ));
                }
                // The policy has refused every byte that a header cannot hold.
                *value = HeaderValue::from_bytes(&filled).map_err(|error| error.to_string())?;
                value.set_sensitive(true);
            }
        }
        for login in self.logins.iter().filter(|login| login.origin == *origin) {
            to_mask.add_login(&login.authorization);
        }
        if let Some(login) = self.login_for(request, origin) {
            let own =
                request.headers.entry(AUTHORIZATION).or_insert(crate::package_indexes::STAND_IN);
            if *own == crate::package_indexes::STAND_IN {
                *own = login.authorization.clone();
                for name in OVERRIDING_HEADERS {
                    request.headers.remove(name);
                }
            }
        }
        Ok(to_mask)
    }

    /// The login of the index that a request is for. Of several, it is the one with the nearest path.
    fn login_for(&self, request: &Parts, origin: &Origin) -> Option<&Login> {
        // The sandbox may fetch packages as the caller, and not publish them.
        if !matches!(request.method, Method::GET | Method::HEAD)
            || names_another_site(request, origin)
        {
            return None;
        }
        let path = request.uri.path();
        let shared_names =
            |index: &str| index.split('/').zip(path.split('/')).take_while(|(a, b)| a == b).count();
        let logins = self.logins.iter().filter(|login| login.origin == *origin);
        let covering = logins.filter(|login| login.paths.covers(path));
        covering.min_by_key(|login| Reverse(shared_names(&login.paths.index)))
    }
}

/// One address may serve many sites. For a name, such a request has been refused already.
fn names_another_site(request: &Parts, origin: &Origin) -> bool {
    request.headers.get_all(HOST).iter().any(|value| {
        let authority = hyper::http::uri::Authority::try_from(value.as_bytes()).ok();
        authority.and_then(|it| Host::parse(it.host())).as_ref() != Some(&origin.to.host)
    })
}

impl Secret {
    /// The header's new value, if it has the placeholder.
    fn fill_in(&self, value: &[u8], to_mask: &mut Vec<Vec<u8>>) -> Option<Vec<u8>> {
        self.replace_in(value).or_else(|| {
            let encoded = BASE64_STANDARD.encode(self.replace_in(&basic_pair(value)?)?);
            Some([value.get(..BASIC.len())?, to_mask.push_mut(encoded.into_bytes())].concat())
        })
    }

    /// Only the first is replaced, so that a header cannot grow without bound.
    fn replace_in(&self, text: &[u8]) -> Option<Vec<u8>> {
        let start = memmem::find(text, self.placeholder.as_bytes())?;
        Some([&text[..start], &self.value, &text[start + self.placeholder.len()..]].concat())
    }
}

/// The `user:password` in a header, if that is a Basic authorization.
fn basic_pair(header: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.split_at_checked(BASIC.len())?;
    let decoded = BASE64_STANDARD.decode(encoded.trim_ascii()).ok();
    decoded.filter(|_| scheme.eq_ignore_ascii_case(BASIC))
}

fn placeholder() -> Result<String> {
    Ok(format!("cagekit-placeholder-{}", random_text()?))
}

pub(crate) fn random_text() -> Result<String> {
    let failed = |error| Error::config(format!("cannot get random numbers: {error}"), "try again");
    let [high, low] = [getrandom::u64().map_err(failed)?, getrandom::u64().map_err(failed)?];
    Ok(format!("{high:016x}{low:016x}"))
}

#[test]
fn each_index_of_one_origin_gets_its_own_login() {
    let origin = Origin::of_url(&"http://index.test".parse().unwrap()).unwrap();
    let mut secrets = Secrets::default();
    for path in ["/", "/a/", "/b/simple/"] {
        let authorization = HeaderValue::from_static(path);
        secrets
            .add_login(Login {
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
