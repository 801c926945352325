//! Describes a policy to a server's client, and makes a [`ResolvedPolicy`] of that description.
//!
//! The description has no path of the server's machine, because the client would take it for one of
//! its own. Nor can it turn off git's guards, which protect the client's files from a download.

use serde_json::{Map, Value, json};

use crate::Result;
use crate::policy::{Policy, ResolvedPolicy};

/// The keys that mean the same on any machine, so that the client can resolve them again.
const PORTABLE_KEYS: [&str; 19] = [
    "id",
    "labels",
    "hide",
    "protect",
    "network",
    "deny_network",
    "memory",
    "cpus",
    "processes",
    "disk",
    "storage",
    "call_timeout",
    "max_output",
    "lifetime",
    "idle_timeout",
    "tools",
    "deny_commands",
    "deny_syscalls",
    "require",
];

/// The keys that the client only shows, because resolving them would involve its own machine.
const SHOWN_KEYS: [&str; 5] = ["backend", "image", "user", "workdir", "copy_on_write"];

impl ResolvedPolicy {
    /// Returns the JSON object that [`from_description`](Self::from_description) reads.
    #[doc(hidden)]
    pub fn description(&self) -> Value {
        let mut whole = json!(self);
        let keys = PORTABLE_KEYS.into_iter().chain(SHOWN_KEYS);
        let mut description: Value = keys.map(|key| (key, whole[key].take())).collect();
        description["home"] = json!(self.home_inside());
        description
    }

    /// Makes the policy of a sandbox on a server. It has no host folder, variable, file or secret.
    #[doc(hidden)]
    pub fn from_description(description: &Value) -> Result<Self> {
        let mut portable = Map::new();
        for key in PORTABLE_KEYS {
            if !description[key].is_null() {
                portable.insert(key.to_owned(), description[key].clone());
            }
        }
        let mut policy = Policy::from_value(portable.into())?.resolve()?;

        let text = |key: &str| description[key].as_str().unwrap_or_default();
        // A later server may have a backend that this client does not know.
        policy.backend = text("backend").parse().unwrap_or_default();
        policy.image = description["image"].as_str().map(str::to_owned);
        policy.user = text("user").parse()?;
        policy.workdir = text("workdir").to_owned();
        policy.copy_on_write = description["copy_on_write"] == true;
        if text("home") != policy.user.home() {
            policy.env.insert("HOME".to_owned(), text("home").to_owned());
        }
        Ok(policy)
    }
}
