//! The state that all requests share, and the tokens that identify tenants.

use std::sync::Arc;

use cagekit::{Error, Result};

use super::metrics::Metrics;
use super::profiles::Profiles;
use super::settings::{Limits, Settings};
use super::tenant::Tenant;

/// The state that all requests share.
pub(crate) struct App {
    pub(crate) tenants: Vec<Arc<Tenant>>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) limits: Limits,
    /// The hash of each tenant's token, in the order of `tenants`. These hashes compare in constant
    /// time, so timing does not reveal how much of a guessed token is right.
    token_hashes: Vec<blake3::Hash>,
    /// Signs sandbox tokens. The key is not stored, because no sandbox outlives this process.
    signing_key: [u8; blake3::KEY_LEN],
}

impl App {
    pub(crate) async fn new(settings: Settings) -> Result<Self> {
        let profiles = Arc::new(Profiles::new(&settings).await?);
        let metrics = Arc::new(Metrics::new());

        let mut tenants: Vec<Arc<Tenant>> = Vec::new();
        let mut token_hashes = Vec::new();
        for tenant_settings in &settings.tenants {
            let token_hash = blake3::hash(tenant_settings.token.as_bytes());
            let tenant = Tenant::new(tenant_settings, &settings, &profiles, &metrics)?;
            let is_duplicate = token_hashes.contains(&token_hash)
                || tenants.iter().any(|other| other.name == tenant.name);
            if is_duplicate {
                let cause = format!("the tenant `{}` has another's token or name", tenant.name);
                return Err(Error::config(cause, "give each its own"));
            }
            tenants.push(Arc::new(tenant));
            token_hashes.push(token_hash);
        }

        let mut signing_key = [0; blake3::KEY_LEN];
        getrandom::fill(&mut signing_key)
            .map_err(|error| Error::config(format!("cannot make a key: {error}"), "try again"))?;

        Ok(Self {
            tenants,
            metrics,
            allowed_hosts: settings.allowed_hosts,
            limits: settings.limits,
            token_hashes,
            signing_key,
        })
    }

    pub(crate) fn tenant_for_token(&self, token: &str) -> Option<&Arc<Tenant>> {
        let token_hash = blake3::hash(token.as_bytes());
        let index = self.token_hashes.iter().position(|known| *known == token_hash)?;
        self.tenants.get(index)
    }

    /// Makes a token that gives access only to the commands and files of one sandbox.
    ///
    /// The token is signed rather than stored, so it still identifies its tenant after the sandbox
    /// has closed. Its holder is then told that the sandbox is gone, not that the token is wrong.
    pub(crate) fn sandbox_token(&self, tenant: &Tenant, sandbox_id: &str) -> String {
        format!("{}.{}", tenant.name, self.signature(&tenant.name, sandbox_id))
    }

    /// Returns the tenant that a sandbox token names, if the token was made for this sandbox.
    pub(crate) fn tenant_for_sandbox_token(
        &self,
        token: &str,
        sandbox_id: &str,
    ) -> Option<&Arc<Tenant>> {
        let (tenant_name, signature) = token.split_once('.')?;
        let signature = blake3::Hash::from_hex(signature).ok()?;
        if signature != self.signature(tenant_name, sandbox_id) {
            return None;
        }
        self.tenants.iter().find(|tenant| tenant.name == tenant_name)
    }

    fn signature(&self, tenant_name: &str, sandbox_id: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.signing_key, format!("{tenant_name}.{sandbox_id}").as_bytes())
    }
}
