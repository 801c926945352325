//! One sandbox's gateway: what it is made of, and how it starts and stops.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Error, Files, OWN_FOLDER, Result, Sandbox};

use crate::denials::DenialWatch;
use crate::package_indexes::{Furnishing, PackageIndexes};
use crate::proxy::dns;
use crate::proxy::listener::{self, PROXY};
use crate::proxy::login::Login;
use crate::rules::Rules;
use crate::secrets::Secrets;
use crate::state::{Observer, Shared};
use crate::tls::trust::{self, Trust};
use crate::{HttpRequest, lock};

/// The variables through which clients find the roots to trust.
const BUNDLE_VARIABLES: [&str; 8] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// A sandbox's only way out.
pub struct Gateway {
    shared: Arc<Shared>,
    /// There is none without a `network` key. Lookups are still answered, with what to allow.
    furnishing: Option<Furnishing>,
    env: OnceLock<BTreeMap<String, String>>,
}

impl Gateway {
    /// Checks the policy's rules, and adds the hosts and logins of its package presets.
    pub fn new(
        policy: &ResolvedPolicy,
        indexes: PackageIndexes,
        observer: impl Observer,
    ) -> Result<Self> {
        let (mut rules, _) = Rules::new(policy)?;
        let mut secrets = Secrets::new(policy, &rules)?;
        let mut furnishing = None;
        if policy.network.is_some() {
            trust::check_settings(policy, !policy.secrets.is_empty())?;
            furnishing = Some(indexes.admit(policy, &mut rules, &mut secrets)?);
        }
        Ok(Self { shared: Shared::new(rules, secrets, observer), furnishing, env: OnceLock::new() })
    }

    /// One that has checked the policy's rules and asked no client. It is not for serving.
    pub fn unfurnished(policy: &ResolvedPolicy, observer: impl Observer) -> Result<Self> {
        let (rules, _) = Rules::new(policy)?;
        let secrets = Secrets::new(policy, &rules)?;
        Ok(Self {
            shared: Shared::new(rules, secrets, observer),
            furnishing: None,
            env: OnceLock::new(),
        })
    }

    /// Begins to serve a sandbox that has run nothing yet.
    pub async fn serve(&self, sandbox: &dyn Sandbox) -> Result<()> {
        let mut env = self.shared.secrets.placeholders();
        let loopback = sandbox.loopback();
        if let Some(loopback) = loopback.clone().filter(|loopback| loopback.is_private()) {
            match (loopback.datagrams(dns::ADDRESS).await, Arc::clone(&self.shared)) {
                (Ok(socket), shared) => {
                    self.shared.spawn(async move { dns::serve(&shared, &*loopback, socket).await });
                }
                // A backend may forbid low ports. With no network, lookups then only go unexplained.
                (Err(Error::Exhausted { .. }), _) if self.furnishing.is_none() => {}
                (Err(error), _) => return Err(error),
            }
        }
        if let Some(furnishing) = &self.furnishing {
            let unable = || Error::config("this backend has no network", "leave `network` out");
            let loopback = loopback.ok_or_else(unable)?;
            if !loopback.is_private() {
                let _ = self.shared.login.set(Login::new()?);
            }
            for address in self.shared.rules.loopback_services().into_iter().chain([PROXY]) {
                loopback.listen(address).await?;
            }
            self.shared.spawn(listener::accept_all(Arc::clone(&self.shared), loopback));
            env.extend(proxy_variables(self.shared.login.get()));
            env.extend(self.write_bundle(Files::new(sandbox)).await?);
            env.extend(furnishing.env.clone());
            for (path, content) in &furnishing.files {
                Files::new(sandbox).write(path, content).await?;
            }
        }
        self.env.get_or_init(|| env);
        Ok(())
    }

    /// What the host trusts, the sandbox should: it may be behind the same inspecting proxy.
    async fn write_bundle(&self, files: Files<'_>) -> Result<Vec<(String, String)>> {
        let unreadable = |error| Error::config(format!("TLS cannot start: {error}"), "try again");
        let trust = Trust::get().await.map_err(unreadable)?;
        let own = self.shared.secrets.authority().map_or("", |authority| &authority.certificate);
        if trust.bundle.is_empty() && own.is_empty() {
            return Ok(Vec::new());
        }
        let path = format!("{OWN_FOLDER}/roots.pem");
        files.write(&path, [own, &trust.bundle].concat()).await?;
        Ok(BUNDLE_VARIABLES.map(|name| (name.to_owned(), path.clone())).into())
    }

    /// The variables that every command needs.
    pub fn env(&self) -> impl Iterator<Item = (&String, &String)> {
        self.env.get().into_iter().flatten()
    }

    /// Begins to collect refusals.
    pub fn watch(&self) -> DenialWatch {
        lock(&self.shared.denials).watch()
    }

    /// The `http_request` tool.
    pub fn tool(&self) -> HttpRequest {
        HttpRequest(Arc::clone(&self.shared))
    }

    /// Begins to end every connection.
    pub fn stop(&self) {
        self.shared.is_stopping.send_replace(true);
        lock(&self.shared.denials).summarise(&*self.shared.observer);
    }

    /// After [`stop`](Self::stop), waits until every connection's outcome has been reported.
    pub async fn stopped(&self) {
        self.shared.is_stopping.closed().await;
    }
}

fn proxy_variables(login: Option<&Login>) -> impl Iterator<Item = (String, String)> + use<> {
    let proxy = format!("http://{}{PROXY}", login.map(Login::in_url).unwrap_or_default());
    let own = "localhost,127.0.0.1,::1,0.0.0.0,sandbox".to_owned();
    let variables = [("http_proxy", proxy.clone()), ("https_proxy", proxy), ("no_proxy", own)];
    variables
        .into_iter()
        .flat_map(|(name, value)| [(name.to_uppercase(), value.clone()), (name.to_owned(), value)])
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("rules", &self.shared.rules).finish_non_exhaustive()
    }
}
