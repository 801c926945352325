//! gem's sources.

use cagekit_core::OWN_FOLDER;
use serde_json::json;

use super::host::{self, Programs};
use super::index::Index;
use super::{Furnishing, Settings};
use crate::destination::{Destination, Host};

pub(super) fn settings(programs: &Programs) -> Result<Settings, String> {
    let listing = host::output(programs.command("gem")?.arg("sources"))?;
    let indexes = Vec::from_iter(listing.lines().filter_map(Index::parse));
    let (mut inside, path) = (Furnishing::default(), format!("{OWN_FOLDER}/gemrc"));
    match &indexes[..] {
        [] => return Err("`gem sources` lists no HTTP or HTTPS source".to_owned()),
        // Bundler takes its source from a Gemfile, and not from gem.
        [only] => inside.env.extend([("BUNDLE_MIRROR__ALL".to_owned(), only.url.to_string())]),
        _ => {}
    }
    let sources = indexes.iter().map(|index| format!("- {}\n", json!(index.url.as_str())));
    inside.files.insert(path.clone(), format!(":sources:\n{}", String::from_iter(sources)));
    inside.env.insert("GEMRC".to_owned(), path);
    Ok(Settings { indexes, inside })
}

/// For its default source, gem resolves against this name below it, and nothing points there.
pub(super) fn resolver_host(source: &Index) -> Option<Destination> {
    let Host::Name(name) = &source.origin.to.host else { return None };
    let may_be_default = source.url.as_str() == format!("https://{name}/");
    let host = Host::parse(&format!("index.{name}")).filter(|_| may_be_default)?;
    Some(Destination { host, port: source.origin.to.port })
}
