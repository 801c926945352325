//! Asks an index for a well-known package, to see which hosts its downloads come from.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use cagekit_core::Result;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::sync::PerProcess;
use http_body_util::BodyExt;
use hyper::header::{ACCEPT, HeaderMap, HeaderValue, USER_AGENT};
use hyper::{Method, StatusCode};
use serde_json::Value;
use url::Url;

use super::cache::{self, Cache};
use super::index::Index;
use super::{Client, gem};
use crate::http::{self, Fetch, Origin};
use crate::proxy::dial::Failure;
use crate::rules::Rules;
use crate::rules::destination::{Destination, Host};
use crate::secrets::Secrets;
use crate::secrets::login_paths::DownloadPaths;
use crate::state::{Observer, Shared};

const PATIENCE: Duration = Duration::from_secs(10);
const MOST_HOSTS: usize = 6;
const MOST_PAGE_BYTES: usize = 2 << 20;

/// An index that did not answer may be back soon.
const LIFE_IF_UNANSWERED: Duration = Duration::from_secs(15);

static FOUND: PerProcess<Cache<Downloads>> = PerProcess::new();

/// Where an index's downloads come from.
pub(super) struct Downloads {
    pub(super) hosts: Vec<Destination>,
    /// Their paths, if they are on the index's own origin.
    pub(super) paths: Option<DownloadPaths>,
}

/// It never fails: an index that is down now may be up when the sandbox needs it.
pub(super) async fn find(client: Client, index: &Index, policy: &ResolvedPolicy) -> Arc<Downloads> {
    // The index is asked under the policy's rules.
    let rules = (&policy.network, &policy.deny_network, &policy.pinned_hosts);
    let key = cache::key((client, &index.url, &index.authorization, rules));
    let asking = async {
        let hosts = Vec::from_iter(gem::resolver_host(index).filter(|_| client == Client::Gem));
        let found = Downloads { hosts, paths: None };
        let mut asker = Asker { index, policy, found, was_answered: true };
        let is_in_time = tokio::time::timeout(PATIENCE, asker.ask(client)).await.is_ok();
        let life = if asker.was_answered && is_in_time { cache::LIFE } else { LIFE_IF_UNANSWERED };
        Ok::<_, Infallible>((asker.found, life))
    };
    let Ok(found) = FOUND.get().get_or_find(key, asking).await;
    found
}

struct Asker<'a> {
    index: &'a Index,
    policy: &'a ResolvedPolicy,
    found: Downloads,
    was_answered: bool,
}

impl Asker<'_> {
    async fn ask(&mut self, client: Client) -> Option<()> {
        let base = self.index.url.clone();
        let mut from_template = None;
        let file = match client {
            Client::Pip => {
                let (url, page) = match self.page(base.join("six/").ok()?, "text/html").await {
                    Some(found) => found,
                    None if !self.was_answered => return None,
                    // A private index has only its own projects.
                    None => {
                        let (url, projects) = self.page(base, "text/html").await?;
                        self.page(url.join(&last_link(&projects)?).ok()?, "text/html").await?
                    }
                };
                url.join(&last_link(&page)?)
            }
            Client::Npm => {
                let (url, page) = self.page(base.join("ms").ok()?, "application/json").await?;
                let package: Value = serde_json::from_str(&page).ok()?;
                let version = package["versions"].as_object()?.values().next_back()?;
                url.join(version["dist"]["tarball"].as_str()?)
            }
            Client::Cargo => {
                let (url, page) = self.page(base.join("config.json").ok()?, "*/*").await?;
                let config: Value = serde_json::from_str(&page).ok()?;
                let template = config["dl"].as_str()?;
                let full = url.join(template).ok()?;
                let path = full.path().replace("%7B", "{").replace("%7D", "}");
                from_template = DownloadPaths::of_template(&path);
                url.join(&crate_url(template))
            }
            Client::Gem => base.join("gems/rake-13.0.6.gem"),
        };
        let file = file.ok()?;
        if Origin::of_url(&file).as_ref() == Some(&self.index.origin) {
            let like_this_one = || DownloadPaths::like(file.path(), self.index.url.path());
            self.found.paths = Some(from_template.unwrap_or_else(like_this_one));
        }
        self.get(file, "*/*", 0).await.map(drop)
    }

    async fn page(&mut self, url: Url, accept: &'static str) -> Option<(Url, String)> {
        self.get(url, accept, MOST_PAGE_BYTES).await
    }

    /// Each host on the way is refused once, which is how it is learnt. So no request goes where
    /// the sandbox's own could not.
    async fn get(&mut self, url: Url, accept: &'static str, most: usize) -> Option<(Url, String)> {
        let headers = [(ACCEPT, accept), (USER_AGENT, "cagekit")];
        let headers = HeaderMap::from_iter(headers.map(|(k, v)| (k, HeaderValue::from_static(v))));
        loop {
            let (mut rules, mut secrets) = (Rules::new(self.policy).ok()?.0, Secrets::default());
            self.index.admit(&self.found, &mut rules, &mut secrets).ok()?;
            let mut client = http::Client::new(Shared::new(rules, secrets, Unrecorded));
            let (url, headers) = (url.clone(), headers.clone());
            let fetch = Fetch { method: Method::GET, url, headers, body: Bytes::new() };
            match client.fetch(fetch).await {
                Ok((url, response)) if response.status() == StatusCode::OK => {
                    let (mut body, mut page) = (response.into_body(), Vec::new());
                    while page.len() < most
                        && let Some(frame) = body.frame().await
                    {
                        self.was_answered &= frame.is_ok();
                        page.extend(frame.ok()?.into_data().unwrap_or_default());
                    }
                    return Some((url, String::from_utf8_lossy(&page).into_owned()));
                }
                Ok((_, response)) => self.was_answered &= !response.status().is_server_error(),
                Err(Failure::Broken(_)) => self.was_answered = false,
                Err(Failure::Denied(denial)) => {
                    let to = Destination { host: Host::parse(&denial.host)?, port: denial.port? };
                    if !self.found.hosts.contains(&to) && self.found.hosts.len() < MOST_HOSTS {
                        self.found.hosts.push(to);
                        continue;
                    }
                }
            }
            return None;
        }
    }
}

/// The last link of a project's page is to its newest file.
fn last_link(page: &str) -> Option<String> {
    page.rsplit("<a ").filter(|part| part.len() < page.len()).find_map(|anchor| {
        let value = anchor.split_once("href=")?.1.strip_prefix(['"', '\''])?;
        Some(value.split_once(['"', '\''])?.0.replace("&amp;", "&"))
    })
}

/// Fills in the `dl` of a registry's `config.json`.
fn crate_url(template: &str) -> String {
    if !template.contains('{') {
        return format!("{}/itoa/1.0.0/download", template.trim_end_matches('/'));
    }
    let named = template.replace("{crate}", "itoa").replace("{version}", "1.0.0");
    named.replace("{prefix}", "it/oa").replace("{lowerprefix}", "it/oa")
}

/// These requests are the host's own, and no sandbox exists yet.
struct Unrecorded;

#[async_trait]
impl Observer for Unrecorded {
    async fn connecting(&self, _: Value) -> Result<Box<dyn FnOnce(Value) + Send + Sync>> {
        Ok(Box::new(drop))
    }

    fn denied(&self, _: Value, _: &str) {}
}
