//! Turns the options of a call to a server into a [`Connect`].

use cagekit::policy::Span;
use cagekit::{Connect, Narrowing};

use super::policy::{into_config_error, take_files};
use crate::arguments::{Arguments, StringList};
use crate::snapshot::SnapshotRef;
use crate::{Failure, Result};

/// Reads the options that say which server to call, and as whom.
pub(crate) fn take_server(arguments: &mut Arguments) -> Result<Connect> {
    let mut connect = cagekit::connect(arguments.required::<String>("url")?);
    if let Some(token) = arguments.optional::<String>("token")? {
        connect = connect.token(token);
    }
    if let Some(path) = arguments.optional::<String>("ca_file")? {
        connect = connect.ca_file(path);
    }
    Ok(connect)
}

/// Reads all the options of `connect`. Only those that are given are set, because the library
/// refuses `id` beside any option that describes a new sandbox.
pub(crate) fn take_connect(arguments: &mut Arguments) -> Result<Connect> {
    let mut connect = take_server(arguments)?;
    if let Some(id) = arguments.optional::<String>("id")? {
        connect = connect.id(id);
    }
    if let Some(profile) = arguments.optional::<String>("profile")? {
        connect = connect.profile(profile);
    }
    if let Some(snapshot) = arguments.optional::<SnapshotRef>("snapshot")? {
        connect = connect.snapshot(snapshot.id);
    }
    if arguments.flag("persistent")? {
        connect = connect.persistent(true);
    }

    let is_narrowed = arguments.has_unread_values();
    let narrowing = take_narrowing(arguments).map_err(into_config_error)?;
    if is_narrowed {
        connect = connect.narrow(narrowing);
    }
    Ok(connect)
}

fn take_narrowing(arguments: &mut Arguments) -> Result<Narrowing> {
    let mut narrowing = Narrowing::default();
    narrowing.memory = arguments.optional("memory")?;
    narrowing.cpus = arguments.optional("cpus")?;
    narrowing.processes = arguments.optional("processes")?;
    narrowing.disk = arguments.optional("disk")?;
    narrowing.max_output = arguments.optional("max_output")?;
    narrowing.call_timeout = arguments.duration("call_timeout")?.map(Span::from);
    narrowing.lifetime = arguments.duration("lifetime")?.map(Span::from);
    narrowing.idle_timeout = arguments.duration("idle_timeout")?.map(Span::from);

    narrowing.network = take_names(arguments, "network")?;
    narrowing.tools = take_names(arguments, "tools")?;
    narrowing.deny_network = take_names(arguments, "deny_network")?.unwrap_or_default();
    narrowing.deny_commands = take_names(arguments, "deny_commands")?.unwrap_or_default();
    narrowing.deny_syscalls = take_names(arguments, "deny_syscalls")?.unwrap_or_default();
    let protections = take_names(arguments, "require")?.unwrap_or_default();
    narrowing.require = serde_json::from_value(protections.into())
        .map_err(|error| Failure::Type(format!("`require`: {error}")))?;

    narrowing.files = take_files(arguments)?;
    narrowing.env = arguments.text_table("env")?.into_iter().collect();
    narrowing.labels = arguments.text_table("labels")?.into_iter().collect();
    Ok(narrowing)
}

fn take_names(arguments: &mut Arguments, key: &str) -> Result<Option<Vec<String>>> {
    Ok(arguments.optional(key)?.map(|StringList(names)| names))
}
