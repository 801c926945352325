//! Reads the file that `--tenants` names.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use cagekit::{Error, Result, Secret};
use cagekit_core::text::{quoted, shown};
use cagekit_server::TenantSettings;
use serde::Deserialize;

use crate::host::host_error;
use crate::token;

const FORMAT_VERSION: i64 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TenantsFile {
    #[serde(rename = "version")]
    _version: Option<i64>,
    tenants: BTreeMap<String, Tenant>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tenant {
    token: Secret,
    #[serde(default)]
    persistent_workspace: bool,
    #[serde(default)]
    metrics: bool,
    max_sandboxes: Option<u32>,
    profiles: Option<Vec<String>>,
}

pub(super) fn read(path: &Path) -> Result<Vec<TenantSettings>> {
    let file_name = shown(path);
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(host_error(&format!("reading {file_name}")))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        let cause = format!("{file_name} is larger than 1MiB");
        return Err(Error::config(cause, "list fewer tenants"));
    }

    // Check the version first. A file in a later format would otherwise fail on its unknown keys.
    let on_error = |error| parse_error(&error, &file_name, &text);
    let table: toml::Table = text.parse().map_err(on_error)?;
    if table.get("version").is_some_and(|version| version.as_integer() != Some(FORMAT_VERSION)) {
        let cause = format!("{file_name} is not of `version` {FORMAT_VERSION}");
        return Err(Error::config(cause, "write that number, or upgrade cagekit"));
    }

    let file: TenantsFile = toml::from_str(&text).map_err(on_error)?;
    if file.tenants.is_empty() {
        let cause = format!("{file_name} has no tenants");
        return Err(Error::config(cause, "add a `[tenants.NAME]`"));
    }
    file.tenants.into_iter().map(|(name, tenant)| tenant_settings(name, tenant)).collect()
}

/// Describes a TOML error by its line number. The line's text is left out, and so is any value that
/// the parser quotes, because either may be a token.
fn parse_error(error: &toml::de::Error, file_name: &str, text: &str) -> Error {
    let text_before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let line_number = text_before.matches('\n').count() + 1;

    let message = error.message();
    let redacted = match (message.split_once('"'), message.rsplit_once('"')) {
        (Some((before, _)), Some((_, after))) => format!("{}{after}", before.trim_end()),
        _ => message.to_owned(),
    };

    let cause = format!("{file_name}, line {line_number}: {redacted}");
    Error::config(cause, "write `[tenants.NAME]` with `token = { from_env = \"VARIABLE\" }`")
}

fn tenant_settings(name: String, tenant: Tenant) -> Result<TenantSettings> {
    let Tenant { token, persistent_workspace, metrics, max_sandboxes, profiles } = tenant;
    let token = token.resolve(&format!("tenants.{}.token", name.escape_debug()))?;
    let token = token::validate(&format!("the token of {}", quoted(&name)), token.expose())?;
    Ok(TenantSettings { name, token, persistent_workspace, metrics, max_sandboxes, profiles })
}
