//! Waits for a page to come to rest after an action.
//!
//! A fixed pause would be too long for most pages and too short for the rest. So this waits for the
//! things that can still change the page: its load, its requests, its short timers and animations.

use std::time::{Duration, Instant};

use serde_json::json;

use super::failure::{Failure, Step};
use super::page::{Browser, obstacle};
use super::state::{State, Tab, World};

/// How long to wait for a document's load, its requests and its downloads.
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for timers and animations, which some pages never stop.
const ACTIVITY_TIMEOUT: Duration = Duration::from_secs(2);
/// The most documents to wait for, if each sends the browser on to the next.
const MAX_DOCUMENTS: usize = 5;

impl Browser {
    /// `acted_in` is the world of the frame in which the action took place, if it was in one.
    pub(super) async fn settle(&self, acted_in: Option<World>) -> Step<()> {
        for _ in 0..MAX_DOCUMENTS {
            self.wait_for_document().await?;
            let document = self.document()?;
            let leaves = self.wait_in_tab(|_, tab| {
                tab.navigation_request.is_some() || (tab.number, tab.document_count) != document
            });
            tokio::select! {
                biased;
                left = leaves => left?,
                rested = self.wait_for_rest(acted_in) => return rested,
            }
        }
        self.note("The page keeps sending the browser on to another.".to_owned());
        self.stop_loading().await
    }

    /// Waits until the server has begun the next document, if the tab has asked for one.
    pub(super) async fn wait_for_document(&self) -> Step<()> {
        let arrives = self.wait_in_tab(|_, tab| tab.navigation_request.is_none());
        match self.connection().within(self.navigation_timeout, arrives).await {
            Some(result) => result,
            None => Err(self.give_up_navigation().await),
        }
    }

    pub(super) async fn give_up_navigation(&self) -> Failure {
        if let Err(failure) = self.stop_loading().await {
            return failure;
        }
        let seconds = self.navigation_timeout.as_secs_f64();
        let cause = format!("the server sent no page in {seconds:.0} s, so the load was stopped");
        Failure::explained(cause, "check that it is running, or navigate with a longer `timeout`")
    }

    pub(super) async fn stop_loading(&self) -> Step<()> {
        self.call("Page.stopLoading", json!({})).await.map(drop)
    }

    pub(super) async fn wait_in_tab(
        &self,
        condition: impl Fn(&State, &Tab) -> bool + Sync,
    ) -> Step<()> {
        let outcome = |state: &State| match obstacle(state, self.current_tab) {
            Some(failure) => Some(Err(failure)),
            None => condition(state, state.tab(self.current_tab)?).then_some(Ok(())),
        };
        self.connection().wait_for(outcome).await
    }

    async fn wait_for_rest(&self, acted_in: Option<World>) -> Step<()> {
        let started = Instant::now();
        let mut activity_time = ACTIVITY_TIMEOUT;
        let load_timeout = LOAD_TIMEOUT.min(self.answer_timeout);
        loop {
            let time_left = load_timeout.saturating_sub(started.elapsed());
            let loads = self.wait_in_tab(|state, tab| self.unfinished_load(state, tab).is_none());
            let has_loaded =
                self.connection().within(time_left, loads).await.transpose()?.is_some();

            if has_loaded {
                let waiting_since = Instant::now();
                self.wait_for_scripts(acted_in, activity_time).await?;
                activity_time = activity_time.saturating_sub(waiting_since.elapsed());
            }
            let state = self.connection().state().borrow();
            let unfinished =
                state.tab(self.current_tab).and_then(|tab| self.unfinished_load(&state, tab));
            drop(state);
            match unfinished {
                None => return Ok(()),
                Some(what) if started.elapsed() >= load_timeout => {
                    self.note(format!("{what} To wait longer, use browser_wait."));
                    return Ok(());
                }
                Some(_) => {}
            }
        }
    }

    async fn wait_for_scripts(&self, acted_in: Option<World>, limit: Duration) -> Step<()> {
        let arguments = json!([limit.as_secs_f64() * 1000.0]);
        let wait = async {
            let world = match acted_in {
                Some(world) => world,
                None => self.main_world().await?,
            };
            self.run(world, "waitForRest", arguments).await
        };
        match wait.await {
            // The frame has gone on to another document.
            Ok(_) | Err(Failure::Refused(_)) => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    /// Describes something that began to load during this call, and has not finished.
    fn unfinished_load(&self, state: &State, tab: &Tab) -> Option<String> {
        let is_new = |started: &Instant| *started >= self.call_started;
        if let Some(download) = state.downloads.values().find(|download| is_new(&download.started))
        {
            return Some(format!("{:?} is still downloading to ~/Downloads.", download.name));
        }
        if let Some(request) = tab.requests.values().find(|request| is_new(&request.started)) {
            return Some(format!("The page is still loading {:?}.", request.url));
        }
        tab.loading_since.filter(is_new).map(|_| "The page is still loading.".to_owned())
    }
}
