//! The state that all requests share, and the tokens that identify tenants.

use std::sync::{Arc, OnceLock};

use cagekit::{Error, Result};

use super::metrics::Metrics;
use super::ports::PortOrigin;
use super::profiles::Profiles;
use super::settings::{Limits, Settings};
use super::signing::{Access, Signer, are_equal};
use super::tenant::{Shared, Tenant, semaphore};

/// The state that all requests share.
pub(crate) struct App {
    pub(crate) tenants: Vec<Arc<Tenant>>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) limits: Limits,
    /// The hash of each tenant's token, in the order of `tenants`. These hashes compare in constant
    /// time, so timing does not reveal how much of a guessed token is right.
    token_hashes: Vec<blake3::Hash>,
}

impl App {
    pub(crate) async fn new(settings: Settings) -> Result<Self> {
        check_port_origin(&settings)?;
        let shared = Arc::new(Shared {
            profiles: Profiles::new(&settings).await?,
            metrics: Metrics::new(),
            signer: Signer::new()?,
            named_port_origin: settings.port_origin.clone(),
            local_port_origin: OnceLock::new(),
            memory_cap: settings.max_memory_bytes.map(|bytes| (bytes, semaphore(bytes >> 20))),
        });

        let mut tenants: Vec<Arc<Tenant>> = Vec::new();
        let mut token_hashes = Vec::new();
        for tenant_settings in &settings.tenants {
            let token_hash = blake3::hash(tenant_settings.token.as_bytes());
            let tenant = Tenant::new(tenant_settings, &settings, &shared)?;
            let is_duplicate = token_hashes.contains(&token_hash)
                || tenants.iter().any(|other| other.name == tenant.name);
            if is_duplicate {
                let cause = format!("the tenant `{}` has another's token or name", tenant.name);
                return Err(Error::config(cause, "give each its own"));
            }
            tenants.push(Arc::new(tenant));
            token_hashes.push(token_hash);
        }

        let Settings { allowed_hosts, limits, .. } = settings;
        Ok(Self { tenants, shared, allowed_hosts, limits, token_hashes })
    }

    pub(crate) fn tenant_for_token(&self, token: &str) -> Option<&Arc<Tenant>> {
        let token_hash = blake3::hash(token.as_bytes());
        let index = self.token_hashes.iter().position(|known| *known == token_hash)?;
        self.tenants.get(index)
    }

    /// Returns the tenant for whom a token was signed, if it gives this access to this sandbox.
    pub(crate) fn tenant_for_signed_token(
        &self,
        token: &str,
        sandbox_id: &str,
        access: Access,
    ) -> Option<&Arc<Tenant>> {
        self.tenants.iter().find(|tenant| are_equal(token, &tenant.sign(sandbox_id, access)))
    }
}

/// Refuses a name for the API at which a sandbox's pages would be served.
fn check_port_origin(settings: &Settings) -> Result<()> {
    let local = PortOrigin::local(false, 0);
    let origin = settings.port_origin.as_ref().unwrap_or(&local);
    if let Some(host) = settings.allowed_hosts.iter().find(|host| origin.target_of(host).is_some())
    {
        let cause = format!("the host {host} would stand for both the API and a sandbox's port");
        return Err(Error::config(cause, "give `--port-origin` a domain of its own"));
    }
    Ok(())
}
