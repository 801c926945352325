//! What the tasks of one gateway share.

use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;
use cagekit_core::{Denial, Result};
use serde_json::Value;
use tokio::sync::{Semaphore, watch};

use crate::denials::Denials;
use crate::lock;
use crate::proxy::dial::Failure;
use crate::proxy::dns::Names;
use crate::proxy::host_proxy::HostProxies;
use crate::proxy::login::Login;
use crate::rules::Rules;
use crate::secrets::Secrets;

const LOOKUPS_AT_ONCE: usize = 16;

/// Hears of every connection, to keep a record.
#[async_trait]
pub trait Observer: Send + Sync + 'static {
    /// A connection is about to be made, unless this fails. The function takes its outcome.
    async fn connecting(&self, arguments: Value) -> Result<Box<dyn FnOnce(Value) + Send + Sync>>;

    /// A connection or a lookup was refused.
    fn denied(&self, arguments: Value, reason: &str);
}

pub(crate) struct Shared {
    pub(crate) rules: Rules,
    pub(crate) secrets: Secrets,
    pub(crate) proxies: HostProxies,
    pub(crate) observer: Box<dyn Observer>,
    pub(crate) names: Mutex<Names>,
    pub(crate) lookups: Arc<Semaphore>,
    /// Set where the host's other users can reach the proxy, and with it the secrets.
    pub(crate) login: OnceLock<Login>,
    pub(crate) denials: Mutex<Denials>,
    /// Each task holds a receiver.
    pub(crate) is_stopping: watch::Sender<bool>,
}

impl Shared {
    pub(crate) fn new(rules: Rules, secrets: Secrets, observer: impl Observer) -> Arc<Self> {
        let (names, login, denials, is_stopping) = Default::default();
        let (proxies, observer) = (HostProxies::from_env(), Box::new(observer));
        let lookups = Arc::new(Semaphore::new(LOOKUPS_AT_ONCE));
        Arc::new(Self {
            rules,
            secrets,
            proxies,
            observer,
            names,
            lookups,
            login,
            denials,
            is_stopping,
        })
    }

    /// Puts a refusal on record. Call it before the client is told, so that its result has it.
    pub(crate) fn deny(&self, denial: Denial) -> Failure {
        lock(&self.denials).add(&denial, &*self.observer);
        Failure::Denied(denial)
    }

    /// Runs a task until it or the gateway ends.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut is_stopping = self.is_stopping.subscribe();
        let task = Box::pin(task);
        tokio::spawn(async move {
            tokio::select! {
                _ = is_stopping.wait_for(|&is_stopping| is_stopping) => {}
                () = task => {}
            }
        });
    }
}
