//! The calls that start and close sandboxes and pools.

use std::sync::Arc;

use cagekit::{Error, Pool, SandboxHandle};
use tokio::task::block_in_place;

use super::target::Target;
use crate::arguments::Arguments;
use crate::options::Options;
use crate::snapshot::take_scope;
use crate::task::{Work, work};
use crate::{Data, Failure, Object, Result};

pub(super) fn start(_: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let options = Options::take(arguments)?;
    Ok(work(async {
        let sandbox = options.into_builder().await?.start().await?;
        Ok::<_, Failure>(Object::new(sandbox))
    }))
}

pub(super) fn pool(_: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let options = Options::take(arguments)?;
    let size = arguments.required("size")?;
    let max_concurrent = arguments.optional("max_concurrent")?;
    if max_concurrent == Some(0) {
        let name = arguments.spelling.of("max_concurrent");
        return Err(Error::config(format!("`{name}` is 0"), "give 1 or more").into());
    }

    Ok(work(async move {
        let mut pool = options.into_builder().await?.pool(size).await?;
        if let Some(count) = max_concurrent {
            pool = pool.max_concurrent(count);
        }
        Ok::<_, Failure>(Object::new(Arc::new(pool)))
    }))
}

pub(super) fn check_options(_: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let options = Options::take(arguments)?;
    Ok(work(async {
        let builder = options.into_builder().await?;
        // Checking a policy searches its host folders, which may take a while.
        let policy = block_in_place(|| builder.check())?;
        Ok::<_, Failure>(Data::from(&policy))
    }))
}

pub(super) fn tool_definitions_for(_: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let options = Options::take(arguments)?;
    Ok(work(async {
        let builder = options.into_builder().await?;
        block_in_place(|| builder.tool_definitions()).map_err(Failure::from)
    }))
}

pub(super) fn acquire(target: Target<'_>, _: &mut Arguments) -> Result<Work> {
    let pool = Arc::clone(target.get::<Arc<Pool>>()?);
    Ok(work(async move { pool.acquire().await.map(Object::new) }))
}

pub(super) fn fork(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let scope = take_scope(arguments)?;
    Ok(work(async move { sandbox.fork_with(scope).await.map(Object::new) }))
}

/// Closes a sandbox or a pool. If changes to git's settings did not reach the host, the result is a
/// warning for the binding to show.
pub(super) fn close(target: Target<'_>, _: &mut Arguments) -> Result<Work> {
    // Leaving a `with` block in a forked process must leave the parent's sandbox alone.
    if target.is_inherited() {
        return Ok(work(async { Ok::<_, Failure>(()) }));
    }
    if let Ok(pool) = target.get::<Arc<Pool>>() {
        let pool = Arc::clone(pool);
        return Ok(work(async move { pool.close().await }));
    }
    let sandbox = target.sandbox()?;
    Ok(work(async move {
        sandbox.close().await?;
        let write_backs = sandbox.take_git_write_backs().into_iter();
        let notes: Vec<String> = write_backs.flat_map(|write_back| write_back.notes()).collect();
        Ok::<_, cagekit::Error>(if notes.is_empty() { None } else { Some(notes.join("\n")) })
    }))
}

/// Like [`close`], but leaves a sandbox running that was detached, or found by its id.
pub(super) fn close_at_exit(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    if target.sandbox().is_ok_and(|sandbox| !sandbox.closes_on_drop()) {
        return Ok(work(async { Ok::<_, Failure>(()) }));
    }
    close(target, arguments)
}

pub(super) fn is_closed(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    let is_closed = target.is_inherited() || target.get::<SandboxHandle>()?.is_closed();
    Ok(is_closed.into())
}

pub(super) fn pause(target: Target<'_>, _: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    Ok(work(async move { sandbox.pause().await }))
}

pub(super) fn resume(target: Target<'_>, _: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    Ok(work(async move { sandbox.resume().await }))
}

pub(super) fn is_paused(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    // An inherited sandbox acts as a closed one, which is not paused.
    Ok((!target.is_inherited() && target.sandbox()?.is_paused()).into())
}
