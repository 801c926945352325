//! Lowers a policy at the request of somebody who is not trusted, such as a server's client.

use std::collections::BTreeMap;
use std::fmt;

use cagekit_core::policy::{FileContent, Policy, ResolvedPolicy, Size, Span, Storage};
use cagekit_core::text::quoted;
use cagekit_core::tools::ToolSelection;
use cagekit_core::{Error, Protection, Result};
use serde::Deserialize;

const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_COMMAND_PATTERNS: usize = 32;

/// A request to lower a policy's limits and permissions, and to add files, variables and labels.
///
/// Unlike a policy, it is safe to accept from an untrusted client, because no field can name
/// anything on the host.
#[cfg_attr(
    doc,
    doc = "\n[`Builder::narrow`](crate::Builder::narrow) applies it, and has an example."
)]
#[derive(Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Narrowing {
    /// A lower limit on memory.
    pub memory: Option<Size>,
    /// A lower limit on processor time, in cores.
    pub cpus: Option<f64>,
    /// A lower limit on the number of processes.
    pub processes: Option<u32>,
    /// A lower limit on the size of private files.
    pub disk: Option<Size>,
    /// A shorter timeout for each call.
    pub call_timeout: Option<Span>,
    /// A lower limit on the output that a call keeps.
    pub max_output: Option<Size>,
    /// A shorter lifetime.
    pub lifetime: Option<Span>,
    /// A shorter idle timeout.
    pub idle_timeout: Option<Span>,
    /// A subset of what the policy's `network` allows. An empty list allows nothing.
    pub network: Option<Vec<String>>,
    /// A subset of the policy's tools.
    pub tools: Option<Vec<String>>,
    /// More hosts to refuse.
    pub deny_network: Vec<String>,
    /// More commands to refuse: at most 32 patterns, with no `*`.
    pub deny_commands: Vec<String>,
    /// More system calls to refuse.
    pub deny_syscalls: Vec<String>,
    /// More protections that must be enforced.
    pub require: Vec<Protection>,
    /// Files to start with, by their path in the sandbox.
    pub files: BTreeMap<String, FileContent>,
    /// Environment variables.
    pub env: BTreeMap<String, String>,
    /// Labels, under names that the policy does not use.
    pub labels: BTreeMap<String, String>,
}

impl Narrowing {
    /// Bounds what the request costs the host, which keeps these strings in memory and matches
    /// every command against the patterns.
    pub(crate) fn check_size(&self) -> Result<()> {
        let lists = [
            self.network.as_deref().unwrap_or_default(),
            self.tools.as_deref().unwrap_or_default(),
            &self.deny_network,
            &self.deny_commands,
            &self.deny_syscalls,
        ];
        let list_bytes: usize = lists.into_iter().flatten().map(String::len).sum();
        let label_bytes: usize =
            self.labels.iter().map(|(name, value)| name.len() + value.len()).sum();
        if list_bytes + label_bytes > MAX_TEXT_BYTES {
            return Err(Error::config("the labels and lists take over 64KiB", "shorten them"));
        }

        // With a `*`, the time of a match grows with the pattern's length times the command's.
        let has_wildcard = self.deny_commands.iter().any(|pattern| pattern.contains('*'));
        if self.deny_commands.len() > MAX_COMMAND_PATTERNS || has_wildcard {
            let cure = format!("give at most {MAX_COMMAND_PATTERNS}, each the start of a command");
            return Err(Error::config("`deny_commands` has too many patterns, or a `*`", cure));
        }
        Ok(())
    }

    /// Refuses a tool, or a group of tools, that the policy does not allow.
    pub(crate) fn check_tools(&self, granted: &ToolSelection) -> Result<()> {
        if let Some(tool) = self.tools.iter().flatten().find(|tool| !granted.allows(tool)) {
            let cause = format!("the policy does not allow the tool {}", quoted(tool));
            return Err(Error::policy_denied(cause, "leave it out of `tools`"));
        }
        Ok(())
    }

    /// Narrows `policy`. `granted` is the same policy, resolved, and is the upper bound.
    pub(crate) fn apply(self, policy: &mut Policy, granted: &ResolvedPolicy) -> Result<()> {
        // An entry that stayed in `add` would be added back on top of the narrowed key.
        policy.inline_additions()?;
        let with_profile = policy.with_profile()?;

        self.lower_limits(policy, granted, with_profile.disk)?;
        self.lower_permissions(policy, granted)?;
        self.extend_collections(policy, with_profile)
    }

    /// `stated_disk` is the `disk` that the policy or its profile sets, if either does.
    fn lower_limits(
        &self,
        policy: &mut Policy,
        granted: &ResolvedPolicy,
        stated_disk: Option<Size>,
    ) -> Result<()> {
        lower("memory", &mut policy.memory, self.memory, Some(granted.memory))?;
        lower("cpus", &mut policy.cpus, self.cpus, granted.cpus)?;
        lower("processes", &mut policy.processes, self.processes, Some(granted.processes))?;

        // The default storage depends on the two limits, and a client must not get the host's disk
        // by lowering `memory`. In memory, a `disk` above the new `memory` is lowered to fit.
        policy.storage = Some(granted.storage);
        let must_fit = |memory: &Size| {
            granted.storage == Storage::Memory && stated_disk.is_some_and(|disk| disk > *memory)
        };
        let fitting_disk = self.memory.filter(must_fit);
        lower("disk", &mut policy.disk, self.disk.or(fitting_disk), Some(granted.disk))?;

        let max_call_timeout = Some(granted.call_timeout);
        lower("call_timeout", &mut policy.call_timeout, self.call_timeout, max_call_timeout)?;
        lower("max_output", &mut policy.max_output, self.max_output, Some(granted.max_output))?;
        lower("lifetime", &mut policy.lifetime, self.lifetime, granted.lifetime)?;
        lower("idle_timeout", &mut policy.idle_timeout, self.idle_timeout, granted.idle_timeout)
    }

    fn lower_permissions(&self, policy: &mut Policy, granted: &ResolvedPolicy) -> Result<()> {
        if let Some(network) = &self.network {
            cagekit_egress::check_within(network, granted)?;
            // Even an empty list starts the proxy, so a policy with no `network` does not gain one.
            policy.network = if granted.network.is_some() { Some(network.clone()) } else { None };
        }
        if let Some(tools) = &self.tools {
            policy.tools = Some(tools.clone());
        }
        Ok(())
    }

    /// Setting a key replaces the profile's whole value, so each collection starts from
    /// `with_profile`. Only `deny_commands` adds to the profile's by itself.
    fn extend_collections(self, policy: &mut Policy, with_profile: Policy) -> Result<()> {
        if let Some(name) = self.labels.keys().find(|name| with_profile.labels.contains_key(*name))
        {
            let cause = format!("the policy sets the label {}", quoted(name));
            return Err(Error::policy_denied(cause, "use another name"));
        }
        policy.deny_commands.extend(self.deny_commands);
        policy.deny_network = concat(with_profile.deny_network, self.deny_network);
        policy.deny_syscalls = concat(with_profile.deny_syscalls, self.deny_syscalls);
        policy.require = concat(with_profile.require, self.require);
        policy.files = concat(with_profile.files, self.files);
        policy.untrusted_env.extend(self.env.keys().cloned());
        policy.env = concat(with_profile.env, self.env);
        policy.labels = concat(with_profile.labels, self.labels);
        Ok(())
    }
}

/// Sets a limit to the requested value, unless that is above `max`. With no `max`, any value will do.
fn lower<T: Copy + PartialOrd + fmt::Display>(
    key: &str,
    setting: &mut Option<T>,
    requested: Option<T>,
    max: Option<T>,
) -> Result<()> {
    let Some(requested) = requested else {
        return Ok(());
    };
    if let Some(max) = max
        && requested > max
    {
        let cause = format!("`{key}` is {requested}, and the policy allows {max}");
        return Err(Error::policy_denied(cause, "ask for no more than that"));
    }
    *setting = Some(requested);
    Ok(())
}

fn concat<C: IntoIterator + Extend<C::Item>>(mut first: C, second: C) -> C {
    first.extend(second);
    first
}

impl fmt::Debug for Narrowing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The other fields are left out, because values in `env` are often credentials.
        f.debug_struct("Narrowing").field("labels", &self.labels).finish_non_exhaustive()
    }
}
