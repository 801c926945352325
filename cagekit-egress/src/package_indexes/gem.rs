//! gem's sources.

use std::env;
use std::path::PathBuf;

use cagekit_core::{OWN_FOLDER, Result};
use serde_json::json;

use super::ask::Question;
use super::host_settings::{self, Host};
use super::index::Index;
use super::{Furnishing, Settings};
use crate::rules::destination::{self, Destination};

pub(super) async fn settings(host: &mut Host<'_>) -> Result<Settings> {
    // Only Ruby reads these files as gem does, so gem gets copies of them.
    let mut copies = Vec::new();
    for file in settings_files(host)? {
        if let Some(text) = host.read(&file)? {
            copies.push((format!("gemrc-{}", copies.len()), text));
        }
    }
    let names = Vec::from_iter(copies.iter().map(|(name, _)| name.as_str())).join(":");
    let question = Question {
        programs: &[&["gem"]],
        arguments: &["sources"],
        env: vec![("GEMRC", names)],
        files: copies,
        ..Question::default()
    };
    let listing = host.ask(&question).await?;
    let indexes = Vec::from_iter(listing.lines().filter_map(Index::parse));
    let (mut inside, path) = (Furnishing::default(), format!("{OWN_FOLDER}/gemrc"));
    match &indexes[..] {
        [] => return Err(host.cannot_follow("`gem sources` lists no HTTP or HTTPS source")),
        // Bundler takes its source from a Gemfile, and not from gem.
        [only] => inside.env.extend([("BUNDLE_MIRROR__ALL".to_owned(), only.url.to_string())]),
        _ => {}
    }
    let sources = indexes.iter().map(|index| format!("- {}\n", json!(index.url.as_str())));
    inside.files.insert(path.clone(), format!(":sources:\n{}", String::from_iter(sources)));
    inside.env.insert("GEMRC".to_owned(), path);
    Ok(Settings { indexes, inside })
}

/// A later one overrides an earlier one.
fn settings_files(host: &Host<'_>) -> Result<Vec<PathBuf>> {
    let mut files = vec![PathBuf::from("/etc/gemrc")];
    let program = host.program("gem")?;
    files.extend(
        program.as_deref().and_then(host_settings::prefix_of).map(|it| it.join("etc/gemrc")),
    );
    files.extend(
        host_settings::path_from("XDG_CONFIG_HOME", ".config").map(|it| it.join("gem/gemrc")),
    );
    files.extend(host_settings::in_home_folder(".gemrc"));
    let named = env::var_os("GEMRC").unwrap_or_default();
    files.extend(env::split_paths(&named).filter(|file| !file.as_os_str().is_empty()));
    Ok(files)
}

/// For its default source, gem resolves against this name below it, and nothing points there.
pub(super) fn resolver_host(source: &Index) -> Option<Destination> {
    let destination::Host::Name(name) = &source.origin.to.host else { return None };
    let may_be_default = source.url.as_str() == format!("https://{name}/");
    let host = destination::Host::parse(&format!("index.{name}")).filter(|_| may_be_default)?;
    Some(Destination { host, port: source.origin.to.port })
}
