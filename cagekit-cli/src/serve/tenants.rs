//! The file of tenants.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use cagekit::{Error, Result, Secret};
use cagekit_core::text::{quoted, shown};
use cagekit_server::TenantSettings;
use serde::Deserialize;

use crate::{failed, token};

const FORMAT_VERSION: i64 = 1;
const MAX_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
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
}

pub(super) fn read(path: &Path) -> Result<Vec<TenantSettings>> {
    let (name, mut text) = (shown(path), String::new());
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
        .map_err(failed(&format!("reading {name}")))?;
    if text.len() as u64 > MAX_BYTES {
        return Err(Error::config(format!("{name} is larger than 1MiB"), "list fewer tenants"));
    }
    let unreadable = |error: toml::de::Error| {
        let above = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        // The line may hold a token. So may a value that the message quotes.
        let why = match (error.message().split_once('"'), error.message().rsplit_once('"')) {
            (Some((before, _)), Some((_, after))) => format!("{}{after}", before.trim_end()),
            _ => error.message().to_owned(),
        };
        let cause = format!("{name}, line {}: {why}", above.matches('\n').count() + 1);
        Error::config(cause, "write `[tenants.NAME]` with `token = { from_env = \"VARIABLE\" }`")
    };
    // The version goes first, because it explains the unknown keys of a later format.
    let version = text.parse::<toml::Table>().map_err(unreadable)?.remove("version");
    if version.is_some_and(|version| version.as_integer() != Some(FORMAT_VERSION)) {
        let cause = format!("{name} is not of `version` {FORMAT_VERSION}");
        return Err(Error::config(cause, "write that number, or upgrade cagekit"));
    }
    let file: File = toml::from_str(&text).map_err(unreadable)?;
    if file.tenants.is_empty() {
        return Err(Error::config(format!("{name} has no tenants"), "add a `[tenants.NAME]`"));
    }
    file.tenants.into_iter().map(settings).collect()
}

fn settings((name, tenant): (String, Tenant)) -> Result<TenantSettings> {
    let Tenant { token, persistent_workspace, metrics, max_sandboxes } = tenant;
    let token = token.resolve(&format!("tenants.{}.token", name.escape_debug()))?;
    let token = token::checked(&format!("the token of {}", quoted(&name)), token.expose())?;
    Ok(TenantSettings { name, token, persistent_workspace, metrics, max_sandboxes })
}
