//! A sandbox's properties, and its calls for tools, code, the network and the audit log.

use cagekit::policy::Size;
use cagekit::{DenialWatch, Manager, SandboxHandle};

use super::target::Target;
use crate::arguments::{Arguments, StringList};
use crate::task::{Work, work};
use crate::{Data, Input, Object, Result};

pub(super) fn id(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    Ok(target.peek::<SandboxHandle>()?.id().into())
}

pub(super) fn backend(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    Ok(target.peek::<SandboxHandle>()?.backend().into())
}

pub(super) fn workdir(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    match target.tool_call_context() {
        Some(tool_call) => Ok(tool_call.context.workdir().into()),
        None => Ok(target.peek::<SandboxHandle>()?.workdir().into()),
    }
}

pub(super) fn resolved_policy(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    match target.tool_call_context() {
        Some(tool_call) => Ok(tool_call.context.policy().into()),
        None => Ok(target.peek::<SandboxHandle>()?.policy().into()),
    }
}

/// The policy's `call_timeout`, for the adapters. The resolved policy has it only as text.
pub(super) fn call_timeout(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    Ok(target.peek::<SandboxHandle>()?.policy().call_timeout.duration().into())
}

/// The policy's `max_output` in bytes, for the adapters.
pub(super) fn max_output(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    Ok(target.peek::<SandboxHandle>()?.policy().max_output.bytes().into())
}

pub(super) fn image_config(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    Ok(cagekit::json!(target.peek::<SandboxHandle>()?.image_config()).into())
}

pub(super) fn enforcement(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    Ok(target.peek::<SandboxHandle>()?.enforcement().into())
}

pub(super) fn tool_definitions(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    Ok(target.peek::<SandboxHandle>()?.tool_definitions().into())
}

pub(super) fn call_tool(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let name: String = arguments.required("name")?;
    let tool_arguments = match arguments.required("arguments")? {
        Input::Nothing => cagekit::json!({}),
        given => given.into_json("arguments")?,
    };
    Ok(work(async move { sandbox.call_tool(&name, tool_arguments).await }))
}

pub(super) fn run_code(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let mut cell = sandbox.run_code(arguments.required::<String>("code")?);
    if let Some(language) = arguments.optional::<String>("language")? {
        cell = cell.language(language);
    }
    if let Some(context) = arguments.optional::<String>("context")? {
        cell = cell.context(context);
    }
    if let Some(timeout) = arguments.duration("timeout")? {
        cell = cell.timeout(timeout);
    }
    if let Some(size) = arguments.optional::<Size>("max_output")? {
        cell = cell.max_output(size);
    }
    Ok(work(cell.into_future()))
}

pub(super) fn close_context(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let name: String = arguments.required("name")?;
    Ok(work(async move { sandbox.close_context(&name).await }))
}

pub(super) fn install(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let StringList(packages) = arguments.required("packages")?;
    let manager = match arguments.optional::<String>("manager")? {
        Some(name) => name.parse()?,
        None => Manager::default(),
    };
    Ok(work(async move { sandbox.install(packages, manager).await }))
}

pub(super) fn forward(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let port = arguments.required("port")?;
    Ok(work(async move { sandbox.forward(port).await }))
}

pub(super) fn port_url(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let port = arguments.required("port")?;
    Ok(work(async move { sandbox.port_url(port).await }))
}

pub(super) fn usage(target: Target<'_>, _: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    Ok(work(async move { sandbox.usage().await }))
}

pub(super) fn audit_log(target: Target<'_>, _: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    Ok(work(async move { sandbox.audit_log().await }))
}

pub(super) fn audit_page(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let from_seq = arguments.required("from_seq")?;
    let max_records = arguments.required("max_records")?;
    Ok(work(async move { sandbox.audit_page(from_seq, max_records).await }))
}

pub(super) fn watch_denials(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    let watch = target.get::<SandboxHandle>()?.watch_denials();
    Ok(Object::new(watch).into())
}

pub(super) fn take_denials(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    Ok(target.get::<DenialWatch>()?.take().into())
}
