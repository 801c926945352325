//! What somebody who is not trusted may ask of a policy.

use std::collections::BTreeMap;
use std::fmt;

use cagekit_core::policy::{FileContent, Policy, Size, Span};
use cagekit_core::text::quoted;
use cagekit_core::{Error, Protection, Result};
use serde::Deserialize;

use crate::Builder;

const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_PATTERNS: usize = 32;

/// A request to [narrow](Builder::narrow) a policy, and to add files, variables and labels.
///
/// Unlike a [`Policy`], it may come from a stranger: no field can name anything on the host.
#[derive(Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Narrowing {
    /// Less memory.
    pub memory: Option<Size>,
    /// Less processor time.
    pub cpus: Option<f64>,
    /// Fewer processes.
    pub processes: Option<u32>,
    /// Less room for private files.
    pub disk: Option<Size>,
    /// Less time for each call.
    pub call_timeout: Option<Span>,
    /// Less kept output.
    pub max_output: Option<Size>,
    /// A shorter life.
    pub lifetime: Option<Span>,
    /// A shorter wait for the next call.
    pub idle_timeout: Option<Span>,
    /// A part of what the policy's `network` allows. An empty list allows nothing.
    pub network: Option<Vec<String>>,
    /// Some of the policy's tools.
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
    /// Tags, under names that the policy does not use.
    pub labels: BTreeMap<String, String>,
}

impl Narrowing {
    /// The host keeps these, and matches each command against the patterns.
    fn check_size(&self) -> Result<()> {
        let lists = [&self.deny_network, &self.deny_commands, &self.deny_syscalls];
        let entries = lists.into_iter().chain(&self.network).chain(&self.tools).flatten();
        let texts = entries.chain(self.labels.keys()).chain(self.labels.values());
        if texts.map(String::len).sum::<usize>() > MAX_TEXT_BYTES {
            return Err(Error::config("the labels and lists take over 64KiB", "shorten them"));
        }
        // With a `*`, a match can take as long as the pattern's length times the command's.
        let patterns = &self.deny_commands;
        if patterns.len() > MAX_PATTERNS || patterns.iter().any(|pattern| pattern.contains('*')) {
            let cure = format!("give at most {MAX_PATTERNS}, each the start of a command");
            return Err(Error::config("`deny_commands` has too many patterns, or a `*`", cure));
        }
        Ok(())
    }
}

impl Builder {
    /// Applies a request that may only take away. One that asks for more than this builder allows
    /// is an [`Error::PolicyDenied`].
    pub fn narrow(mut self, asked: Narrowing) -> Result<Self> {
        asked.check_size()?;
        let granted = self.check()?;
        // Left in `add`, an entry would come back on top of the narrowed key.
        self.policy.inline_additions()?;
        // A key replaces its profile's whole value, so each collection starts from that.
        let whole = self.policy.with_profile()?;
        let policy = &mut self.policy;

        lower("memory", &mut policy.memory, asked.memory, Some(granted.memory))?;
        lower("cpus", &mut policy.cpus, asked.cpus, granted.cpus)?;
        lower("processes", &mut policy.processes, asked.processes, Some(granted.processes))?;
        // Private files live in memory, so less of that is less room for them too.
        let fitting_disk = asked.memory.filter(|&memory| whole.disk > Some(memory));
        lower("disk", &mut policy.disk, asked.disk.or(fitting_disk), Some(granted.disk))?;
        let Policy { call_timeout, max_output, lifetime, idle_timeout, .. } = policy;
        lower("call_timeout", call_timeout, asked.call_timeout, Some(granted.call_timeout))?;
        lower("max_output", max_output, asked.max_output, Some(granted.max_output))?;
        lower("lifetime", lifetime, asked.lifetime, granted.lifetime)?;
        lower("idle_timeout", idle_timeout, asked.idle_timeout, granted.idle_timeout)?;

        if let Some(network) = asked.network {
            cagekit_egress::check_within(&network, &granted)?;
            policy.network = granted.network.and(Some(network));
        }
        if let Some(tools) = asked.tools {
            let is_beyond =
                |tool: &&String| granted.tools.as_ref().is_some_and(|all| !all.contains(tool));
            if let Some(tool) = tools.iter().find(is_beyond) {
                let cause = format!("the policy does not allow the tool {}", quoted(tool));
                return Err(Error::policy_denied(cause, "leave it out of `tools`"));
            }
            policy.tools = Some(tools);
        }
        if let Some(name) = asked.labels.keys().find(|name| whole.labels.contains_key(*name)) {
            let cause = format!("the policy sets the label {}", quoted(name));
            return Err(Error::policy_denied(cause, "use another name"));
        }

        policy.deny_commands.extend(asked.deny_commands);
        policy.deny_network = joined(whole.deny_network, asked.deny_network);
        policy.deny_syscalls = joined(whole.deny_syscalls, asked.deny_syscalls);
        policy.require = joined(whole.require, asked.require);
        policy.files = joined(whole.files, asked.files);
        policy.guessed_env.extend(asked.env.keys().cloned());
        policy.env = joined(whole.env, asked.env);
        policy.labels = joined(whole.labels, asked.labels);
        Ok(self)
    }
}

/// With no `most` there is no limit, and any value narrows it.
fn lower<T: Copy + PartialOrd + fmt::Display>(
    key: &str,
    setting: &mut Option<T>,
    asked: Option<T>,
    most: Option<T>,
) -> Result<()> {
    if let (Some(asked), Some(most)) = (asked, most)
        && asked > most
    {
        let cause = format!("`{key}` is {asked}, and the policy allows {most}");
        return Err(Error::policy_denied(cause, "ask for no more than that"));
    }
    *setting = asked.or(*setting);
    Ok(())
}

fn joined<C: IntoIterator + Extend<C::Item>>(mut first: C, second: C) -> C {
    first.extend(second);
    first
}

impl fmt::Debug for Narrowing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Values in the environment are often credentials.
        f.debug_struct("Narrowing").field("labels", &self.labels).finish_non_exhaustive()
    }
}
