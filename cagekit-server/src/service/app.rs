//! What all requests share, and whose each token is.

use std::sync::Arc;

use cagekit::{Error, Result};

use crate::service::metrics::Metrics;
use crate::service::profiles::Profiles;
use crate::service::tenant::Tenant;
use crate::{Limits, Settings};

pub(crate) struct App {
    pub(crate) tenants: Vec<Arc<Tenant>>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) hosts: Vec<String>,
    pub(crate) limits: Limits,
    /// In the order of `tenants`. Hashes compare in the same time however much of a guess is right.
    tokens: Vec<blake3::Hash>,
    /// Signs the tokens of single sandboxes, which end with this process.
    key: [u8; blake3::KEY_LEN],
}

impl App {
    pub(crate) async fn new(settings: Settings) -> Result<Self> {
        let (profiles, metrics) =
            (Arc::new(Profiles::new(&settings).await?), Arc::new(Metrics::new()));
        let (mut tenants, mut tokens) = (Vec::<Arc<Tenant>>::new(), Vec::new());
        for own in &settings.tenants {
            let token = blake3::hash(own.token.as_bytes());
            let tenant = Tenant::new(own, &settings, &profiles, &metrics)?;
            if tokens.contains(&token) || tenants.iter().any(|other| other.name == tenant.name) {
                let cause = format!("the tenant `{}` has another's token or name", tenant.name);
                return Err(Error::config(cause, "give each its own"));
            }
            tenants.push(Arc::new(tenant));
            tokens.push(token);
        }
        let mut key = [0; blake3::KEY_LEN];
        getrandom::fill(&mut key)
            .map_err(|error| Error::config(format!("cannot make a key: {error}"), "try again"))?;
        Ok(Self { tenants, metrics, hosts: settings.hosts, limits: settings.limits, tokens, key })
    }

    pub(crate) fn owner_of(&self, token: &str) -> Option<&Arc<Tenant>> {
        let given = blake3::hash(token.as_bytes());
        self.tenants.get(self.tokens.iter().position(|known| *known == given)?)
    }

    /// A token for commands and files in one sandbox. It still names its tenant once the sandbox is
    /// gone, so that its holder can be told so.
    pub(crate) fn sandbox_token(&self, tenant: &Tenant, sandbox: &str) -> String {
        format!("{}.{}", tenant.name, self.signature(&tenant.name, sandbox))
    }

    pub(crate) fn owner_of_sandbox_token(&self, token: &str, id: &str) -> Option<&Arc<Tenant>> {
        let (name, signature) = token.split_once('.')?;
        let is_genuine = blake3::Hash::from_hex(signature).ok()? == self.signature(name, id);
        self.tenants.iter().find(|tenant| is_genuine && tenant.name == name)
    }

    fn signature(&self, tenant: &str, sandbox: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.key, format!("{tenant}.{sandbox}").as_bytes())
    }
}
