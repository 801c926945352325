//! Gets the policy's image ready: found or pulled, and then built on.

mod build;
mod cache_lock;
pub(crate) mod guest_layer;
pub(crate) mod unpack;
mod untar;

use std::collections::BTreeMap;
use std::pin::pin;

use bollard::errors::Error as ApiError;
use bollard::models::CreateImageInfo;
use bollard::query_parameters::CreateImageOptionsBuilder;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::quoted;
use cagekit_core::{Error, Phase, Progress, Result};
use futures_util::StreamExt;

use crate::Docker;
use crate::daemon::{Daemon, foreign_platform};
use crate::errors::{failed, status, tame, unavailable, words};

const DEFAULT: &str = "python:3.12-slim";

/// The repository of every image that cagekit makes. Any of them may be removed.
pub(crate) const CACHE: &str = "cagekit-cache";

pub(crate) struct Image {
    pub(crate) id: String,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) volumes: Vec<String>,
}

pub(crate) fn name(policy: &ResolvedPolicy) -> &str {
    policy.image.as_deref().unwrap_or(DEFAULT)
}

pub(crate) async fn prepare(
    backend: &Docker,
    daemon: &Daemon,
    policy: &ResolvedPolicy,
) -> Result<Image> {
    let name = name(policy);
    let mut image = match find(daemon, name).await? {
        Some(image) => image,
        None => {
            pull(backend, daemon, name).await?;
            let gone = || unavailable(format!("{} was removed at once", quoted(name)), "try again");
            find(daemon, name).await?.ok_or_else(gone)?
        }
    };
    if let Some(script) = &policy.build_script {
        // A script changes files and nothing else.
        image.id = build::build(backend, daemon, &image.id, script, policy.rebuild).await?;
    }
    Ok(image)
}

/// The id of the image that cagekit made with this tag.
pub(crate) async fn cached(daemon: &Daemon, tag: &str) -> Result<Option<String>> {
    Ok(find(daemon, &format!("{CACHE}:{tag}")).await?.map(|image| image.id))
}

async fn find(daemon: &Daemon, name: &str) -> Result<Option<Image>> {
    let found = match daemon.api.inspect_image(name).await {
        Ok(found) => found,
        // A name that is not valid gets the better answer from a pull.
        Err(error) if matches!(status(&error), Some(400 | 404)) => return Ok(None),
        Err(error) => return Err(failed("looking for the image")(error)),
    };
    if let Some(platform) = foreign_platform(found.os.as_deref(), found.architecture.as_deref()) {
        let cause = format!("the image {} is for {platform}", quoted(name));
        return Err(Error::config(
            cause,
            "get it for this architecture, with `docker pull --platform`",
        ));
    }
    let config = found.config.unwrap_or_default();
    let settings = config.env.iter().flatten().filter_map(|setting| setting.split_once('='));
    let is_valid = |(name, value): &(&str, &str)| {
        !name.is_empty() && !name.contains('\0') && !value.contains('\0')
    };
    Ok(Some(Image {
        id: found.id.unwrap_or_else(|| name.to_owned()),
        env: settings.filter(is_valid).map(|(name, value)| (name.into(), value.into())).collect(),
        volumes: config.volumes.unwrap_or_default(),
    }))
}

async fn pull(backend: &Docker, daemon: &Daemon, name: &str) -> Result<()> {
    let mut options = CreateImageOptionsBuilder::new().from_image(name);
    // With no tag, the daemon would pull every one.
    if !name.rsplit('/').next().unwrap_or(name).contains([':', '@']) {
        options = options.tag("latest");
    }
    let mut steps = pin!(daemon.api.create_image(Some(options.build()), None, None));
    while let Some(step) = steps.next().await {
        backend.tell(&progress(step.map_err(|error| not_pulled(name, error))?));
    }
    Ok(())
}

fn progress(step: CreateImageInfo) -> Progress {
    let mut progress = Progress::new(Phase::Pull, tame(&step.status.unwrap_or_default()));
    if let Some(detail) = step.progress_detail {
        let count = |bytes: Option<i64>| u64::try_from(bytes?).ok();
        progress.layer = step.id.as_deref().map(tame);
        progress.bytes = count(detail.current).zip(count(detail.total));
    }
    progress
}

fn not_pulled(name: &str, error: ApiError) -> Error {
    if status(&error).is_none() && !matches!(error, ApiError::DockerStreamError { .. }) {
        return failed("pulling the image")(error);
    }
    Error::config(
        format!("the image {} is missing and cannot be pulled: {}", quoted(name), words(&error)),
        "check its name and the daemon's network; if it needs a login, fetch it with `docker pull`",
    )
}
