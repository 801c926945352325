//! The calls that reach a server, and the one that lets go of a sandbox there.

use super::target::Target;
use crate::arguments::Arguments;
use crate::options::{take_connect, take_server};
use crate::task::{Work, work};
use crate::{Data, Failure, Object, Result, dropped};

pub(super) fn connect(_: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let connect = take_connect(arguments)?;
    Ok(work(async move { connect.await.map(Object::new) }))
}

pub(super) fn list(_: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let server = take_server(arguments)?;
    Ok(work(async move { server.list().await }))
}

pub(super) fn snapshot_store(_: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let server = take_server(arguments)?;
    Ok(work(async move { server.snapshot_store().await.map(Object::new) }))
}

pub(super) fn detach(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    Ok(target.sandbox()?.detach()?.into())
}

pub(super) fn wait_for_dropped(_: Target<'_>, _: &mut Arguments) -> Result<Work> {
    Ok(work(async {
        dropped::wait_until_closed().await;
        Ok::<_, Failure>(())
    }))
}
