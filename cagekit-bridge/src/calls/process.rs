//! The calls on a process that `spawn` started.

use super::target::Target;
use crate::arguments::{Arguments, Content};
use crate::process::{SharedProcess, StreamName};
use crate::task::{Work, work};
use crate::{Data, Result, runtime};

pub(super) fn pid(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    Ok(target.peek::<SharedProcess>()?.control().pid.into())
}

pub(super) fn has_exited(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    Ok(target.get::<SharedProcess>()?.control().has_exited().into())
}

pub(super) fn signal(target: Target<'_>, arguments: &mut Arguments) -> Result<Data> {
    let process = target.get::<SharedProcess>()?;
    let signal: u16 = arguments.required("signal")?;
    process.control().signal(signal.into())?;
    Ok(().into())
}

pub(super) fn kill(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    // A forked process that cleans up must leave its parent's processes alone.
    if !target.is_inherited() {
        target.get::<SharedProcess>()?.control().kill();
    }
    Ok(().into())
}

pub(super) fn resize(target: Target<'_>, arguments: &mut Arguments) -> Result<Data> {
    let process = target.get::<SharedProcess>()?;
    process.control().resize(arguments.required("columns")?, arguments.required("rows")?);
    Ok(().into())
}

/// Discards the rest of an output stream. That may have to wait for a read, so it is done in the
/// background.
pub(super) fn discard(target: Target<'_>, arguments: &mut Arguments) -> Result<Data> {
    // A forked process that cleans up must leave its parent's streams alone.
    if !target.is_inherited() {
        let process = target.get::<SharedProcess>()?.clone();
        let stream = take_stream_name(arguments)?;
        runtime::get()?.spawn(process.discard(stream));
    }
    Ok(().into())
}

pub(super) fn read(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let process = target.get::<SharedProcess>()?.clone();
    Ok(work(process.read(take_stream_name(arguments)?)))
}

pub(super) fn write(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let process = target.get::<SharedProcess>()?.clone();
    let Content(bytes) = arguments.required("data")?;
    Ok(work(process.write(bytes)))
}

pub(super) fn close_stdin(target: Target<'_>, _: &mut Arguments) -> Result<Work> {
    let process = target.get::<SharedProcess>()?.clone();
    Ok(work(process.close_stdin()))
}

pub(super) fn wait(target: Target<'_>, _: &mut Arguments) -> Result<Work> {
    let process = target.get::<SharedProcess>()?.clone();
    Ok(work(async move { process.control().wait().await }))
}

fn take_stream_name(arguments: &mut Arguments) -> Result<StreamName> {
    if arguments.flag("is_stderr")? { Ok(StreamName::Stderr) } else { Ok(StreamName::Stdout) }
}
