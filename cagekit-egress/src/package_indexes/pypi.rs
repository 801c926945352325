//! The preset `pypi`, which serves pip and uv.

use cagekit_core::{Error, Result};

use super::host_settings::HostSettings;
use super::pip_conf::PipConfig;
use super::uv::UvConfig;
use super::{Settings, netrc, pip, uv};

pub(super) async fn settings(host: &mut HostSettings<'_>) -> Result<Settings> {
    let pip_config = PipConfig::read(host)?;
    let mut uv_config = UvConfig::read(host)?;

    let main = match pip_config.get("index-url") {
        Some(main) => main.to_owned(),
        None => default_index(host, &uv_config).await?,
    };
    let mut settings = pip::settings(host, &pip_config, &main)?;

    uv_config.fall_back_on(&pip_config);
    uv_config.add_to(host, &mut settings)?;

    let netrc = netrc::read(host)?;
    settings.fill_in_logins(|index| netrc::login(&netrc, index.url.host_str()?));
    Ok(settings)
}

/// pip's default index, or uv's on a host that has uv and no pip.
async fn default_index(host: &HostSettings<'_>, uv_config: &UvConfig) -> Result<String> {
    let pip_error = match pip::ask_for_default(host).await {
        Err(error @ Error::Config { .. }) => error,
        result => return result,
    };
    if let Some(url) = uv_config.default_index() {
        return Ok(url.to_owned());
    }
    uv::ask_for_default(host).await?.ok_or(pip_error)
}
