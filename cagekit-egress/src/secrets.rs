//! Puts real values into a request's headers, in place of what the sandbox knows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Error, Result};
use hyper::Method;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::http::request::Parts;
use memchr::memmem;

use crate::authority::Authority;
use crate::destination::{Destination, Host};
use crate::http::Origin;
use crate::presets;
use crate::rule::{Hosts, Rule};
use crate::rules::Rules;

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
    /// Tells apart the indexes of one origin.
    pub(crate) path: String,
    pub(crate) authorization: HeaderValue,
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
    ) -> std::result::Result<Vec<Vec<u8>>, String> {
        let mut to_mask = Vec::new();
        for secret in self.secrets.iter().filter(|secret| secret.goes_to(&origin.to)) {
            to_mask.push(secret.value.clone());
            for value in request.headers.values_mut() {
                let Some(filled) = secret.fill_in(value.as_bytes(), &mut to_mask) else { continue };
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
        let mut logins = Vec::from_iter(self.logins.iter().filter(|one| one.origin == *origin));
        let shared_names = |index: &str| {
            index.split('/').zip(request.uri.path().split('/')).take_while(|(a, b)| a == b).count()
        };
        logins.sort_by_key(|one| Reverse(shared_names(&one.path)));
        for login in logins {
            to_mask.push(credentials(&login.authorization));
            // The sandbox may fetch packages as the caller, and not publish them.
            if matches!(request.method, Method::GET | Method::HEAD) {
                let own = request.headers.entry(AUTHORIZATION).or_insert(crate::clients::STAND_IN);
                if *own == crate::clients::STAND_IN {
                    *own = login.authorization.clone();
                }
            }
        }
        Ok(to_mask)
    }
}

impl Secret {
    /// The header's new value, if it has the placeholder.
    fn fill_in(&self, value: &[u8], to_mask: &mut Vec<Vec<u8>>) -> Option<Vec<u8>> {
        self.replace_in(value).or_else(|| {
            let (scheme, encoded) = value.split_at_checked("Basic ".len())?;
            let decoded = BASE64_STANDARD.decode(encoded.trim_ascii()).ok();
            let decoded = decoded.filter(|_| scheme.eq_ignore_ascii_case(b"Basic "))?;
            let encoded = BASE64_STANDARD.encode(self.replace_in(&decoded)?).into_bytes();
            Some([scheme, to_mask.push_mut(encoded)].concat())
        })
    }

    /// Only the first is replaced, so that a header cannot grow without bound.
    fn replace_in(&self, text: &[u8]) -> Option<Vec<u8>> {
        let start = memmem::find(text, self.placeholder.as_bytes())?;
        Some([&text[..start], &self.value, &text[start + self.placeholder.len()..]].concat())
    }
}

/// An authorization without its scheme.
pub(crate) fn credentials(authorization: &HeaderValue) -> Vec<u8> {
    authorization.as_bytes().rsplit(|&byte| byte == b' ').next().unwrap_or_default().to_vec()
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
            .add_login(Login { origin: origin.clone(), path: path.into(), authorization })
            .unwrap();
    }
    for (path, login) in [("/b/package", "/b/simple/"), ("/a/package", "/a/"), ("/c", "/")] {
        let mut request = hyper::Request::get(path).body(()).unwrap().into_parts().0;
        secrets.fill_in(&mut request, &origin, false).unwrap();
        assert_eq!(request.headers[AUTHORIZATION], login);
    }
}
