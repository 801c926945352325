//! The calls that decide when a sandbox closes itself.

use std::sync::Mutex;

use cagekit::{Busy, SandboxHandle};
use cagekit_core::sync::lock;

use super::target::Target;
use crate::arguments::Arguments;
use crate::object::ObjectValue;
use crate::task::{Work, work};
use crate::{Data, Object, Result};

/// A [`Busy`] guard that can be dropped without waiting for the garbage collector.
struct ReleasableBusy(Mutex<Option<Busy>>);

impl ObjectValue for ReleasableBusy {}

pub(super) fn close_after(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let delay = arguments.required_duration("delay")?;
    Ok(work(async move { sandbox.close_after(delay).await }))
}

pub(super) fn closes_at(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    // An inherited sandbox acts as a closed one, which has no deadline.
    if target.is_inherited() {
        return Ok(().into());
    }
    Ok(target.get::<SandboxHandle>()?.closes_at().into())
}

pub(super) fn keep_busy(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    let busy = target.get::<SandboxHandle>()?.keep_busy();
    Ok(Object::new(ReleasableBusy(Mutex::new(Some(busy)))).into())
}

pub(super) fn release_busy(target: Target<'_>, _: &mut Arguments) -> Result<Data> {
    // A forked process may leave a `with` block that its parent entered.
    if !target.is_inherited() {
        let ReleasableBusy(busy) = target.get()?;
        *lock(busy) = None;
    }
    Ok(().into())
}
