//! The calls under `processes`, for a sandbox's background processes.

use cagekit::Program;

use super::target::Target;
use crate::Result;
use crate::arguments::Arguments;
use crate::task::{Work, work};

pub(super) fn start(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let program: Program = arguments.required("cmd")?;
    Ok(work(async move { sandbox.processes().start(program).await }))
}

pub(super) fn list(target: Target<'_>, _: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    Ok(work(async move { sandbox.processes().list().await }))
}

pub(super) fn read(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let id = arguments.required("id")?;
    let wait = arguments.duration("wait")?.unwrap_or_default();
    Ok(work(async move { sandbox.processes().read(id, wait).await }))
}

pub(super) fn kill(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let id = arguments.required("id")?;
    Ok(work(async move { sandbox.processes().kill(id).await }))
}
