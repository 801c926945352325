//! A running browser, and the calls into its current tab.

use std::time::{Duration, Instant};

use cagekit_core::text::quoted;
use cagekit_egress::DenialWatch;
use serde_json::{Value, json};

use super::connection::{Connection, exited};
use super::events::{Command, describe_object};
use super::failure::{Failure, Step};
use super::launch::Launched;
use super::snapshot::Snapshot;
use super::state::{State, Tab, World, brief, cut};

/// The scripts that run in each frame. They have a world of their own, where the page's scripts can
/// neither see them nor change the functions that they use.
const FRAME_SCRIPTS: &str = concat!(
    "globalThis.cagekit = (() => {",
    include_str!("scripts/roles.js"),
    include_str!("scripts/snapshot.js"),
    include_str!("scripts/actions.js"),
    "return makeActions(makeSnapshots(makeRoles())); })();",
);

pub(super) struct Browser {
    pub(super) launched: Launched,
    pub(super) denials: DenialWatch,
    /// The number of the tab that the tools act on.
    pub(super) current_tab: u64,
    /// The number of the newest tab that the model has been told of.
    pub(super) last_reported_tab: u64,
    /// The page as the model last saw it.
    pub(super) snapshot: Option<Snapshot>,
    /// The number of the next ref. None is used twice, so a stale ref cannot name another element.
    pub(super) next_ref: u64,
    /// When the current call began. What a page was doing before then is not waited for.
    pub(super) call_started: Instant,
    /// How long the page may take to answer one command.
    pub(super) answer_timeout: Duration,
    /// How long a server may take to begin a document.
    pub(super) navigation_timeout: Duration,
    /// The tab whose script was last stopped for running too long.
    pub(super) stopped_tab: Option<u64>,
}

/// An element that the model has named by its ref.
pub(super) struct Element {
    pub(super) world: World,
    pub(super) number: u64,
    /// Its role and name, such as `button "Save"`.
    pub(super) description: String,
    /// Where on the element the mouse goes: a `text` in it, or an `x` and a `y`. Null is its middle.
    pub(super) spot: Value,
    /// The frames around it, as in [`Frame`](super::snapshot::Frame).
    pub(super) frames: Vec<(World, u64)>,
}

/// Finds a reason why the tab of this number will not answer.
pub(super) fn obstacle(state: &State, number: u64) -> Option<Failure> {
    match state.tab(number) {
        _ if state.has_exited => exited(state),
        None => Some(Failure::TabClosed),
        Some(tab) if tab.has_crashed => Some(Failure::TabCrashed),
        // Tabs can share a process, so a dialog in any of them may hold this one up.
        Some(_) if !state.dialogs.is_empty() => Some(Failure::Dialog),
        Some(_) => None,
    }
}

impl Browser {
    pub(super) fn connection(&self) -> &Connection {
        &self.launched.connection
    }

    /// Reads something from the current tab's state.
    pub(super) fn tab<T>(&self, read: impl FnOnce(&Tab) -> T) -> Step<T> {
        let state = self.connection().state().borrow();
        if let Some(failure) = exited(&state) {
            return Err(failure);
        }
        state.tab(self.current_tab).map(read).ok_or(Failure::TabClosed)
    }

    /// The number of the newest tab that is open.
    pub(super) fn newest_tab(&self) -> Option<u64> {
        self.connection().state().borrow().tabs.last().map(|tab| tab.number)
    }

    /// Whether the current tab waits for a server to begin its next document.
    pub(super) fn is_navigating(&self) -> bool {
        self.tab(|tab| tab.navigation_request.is_some()).unwrap_or(false)
    }

    pub(super) fn note(&self, note: String) {
        self.connection().state().send_modify(|state| state.note(note));
    }

    pub(super) fn command(&self, method: &'static str, params: Value) -> Step<Command> {
        Ok(Command { session: Some(self.tab(|tab| tab.session_id.clone())?), method, params })
    }

    /// Sends a command to the current tab.
    pub(super) async fn call(&self, method: &'static str, params: Value) -> Step<Value> {
        self.call_within(self.answer_timeout, method, params).await
    }

    pub(super) async fn call_within(
        &self,
        limit: Duration,
        method: &'static str,
        params: Value,
    ) -> Step<Value> {
        let find_obstacle = |state: &State| obstacle(state, self.current_tab);
        if let Some(failure) = find_obstacle(&self.connection().state().borrow()) {
            return Err(failure);
        }
        self.connection().call(self.command(method, params)?, limit, find_obstacle).await
    }

    /// Whether the current tab runs a trivial script promptly.
    pub(super) async fn is_responsive(&self) -> bool {
        let limit = self.answer_timeout.min(Duration::from_secs(2));
        self.call_within(limit, "Runtime.evaluate", json!({ "expression": "0" })).await.is_ok()
    }

    /// Opens an empty tab, and makes it the current one.
    pub(super) async fn open_tab(&mut self) -> Step<()> {
        let connection = self.connection();
        let target =
            connection.call_browser("Target.createTarget", json!({ "url": "about:blank" })).await?;
        let find_tab = |state: &State| {
            let tab = state.tabs.iter().find(|tab| target["targetId"] == tab.target_id);
            tab.map(|tab| tab.number)
        };
        let number = connection.within(self.answer_timeout, connection.wait_for(find_tab)).await;
        self.current_tab = number.ok_or(Failure::NoAnswer)?;
        self.last_reported_tab = self.current_tab;
        Ok(())
    }

    pub(super) async fn close_tab(&self, number: u64) -> Step<()> {
        let connection = self.connection();
        let target_id = connection.state().borrow().tab(number).map(|tab| tab.target_id.clone());
        let Some(target_id) = target_id else { return Ok(()) };
        connection.call_browser("Target.closeTarget", json!({ "targetId": target_id })).await?;
        let is_gone = connection.wait_for(|state| state.tab(number).is_none().then_some(()));
        connection.within(self.answer_timeout, is_gone).await.ok_or(Failure::NoAnswer)
    }

    /// Closes the current tab, and opens an empty one in its place.
    pub(super) async fn replace_tab(&mut self) -> Step<()> {
        self.close_tab(self.current_tab).await?;
        self.open_tab().await
    }

    /// Returns the isolated world of a frame's present document.
    pub(super) async fn world_of(&self, frame_id: &str) -> Step<World> {
        let params = json!({ "frameId": frame_id, "worldName": "cagekit" });
        let created = self.call("Page.createIsolatedWorld", params).await?;
        let world = World(created["executionContextId"].as_u64().unwrap_or_default());
        if self.evaluate(world, "typeof cagekit.snapshot", json!({})).await.is_err() {
            self.evaluate(world, &format!("{FRAME_SCRIPTS} 0"), json!({})).await?;
        }
        Ok(world)
    }

    pub(super) async fn main_world(&self) -> Step<World> {
        self.world_of(&self.tab(|tab| tab.target_id.clone())?).await
    }

    /// Evaluates an expression, and returns the protocol's description of its value. `options` has
    /// further parameters of `Runtime.evaluate`.
    pub(super) async fn evaluate(
        &self,
        world: World,
        expression: &str,
        mut options: Value,
    ) -> Step<Value> {
        options["contextId"] = world.0.into();
        options["expression"] = expression.into();
        options["objectGroup"] = "cagekit".into();
        let mut answer = self.call("Runtime.evaluate", options).await?;
        if let Some(details) = answer.get("exceptionDetails") {
            return Err(Failure::Refused(describe_object(&details["exception"])));
        }
        Ok(answer.get_mut("result").map(Value::take).unwrap_or_default())
    }

    /// Calls a function of the frame's scripts with a list of arguments, and returns its value.
    /// The function can refuse, by returning a `cause` and a `cure`.
    pub(super) async fn run(&self, world: World, function: &str, arguments: Value) -> Step<Value> {
        let expression = format!("cagekit.{function}(...{arguments})");
        let options = json!({ "returnByValue": true, "awaitPromise": true });
        let mut result = self.evaluate(world, &expression, options).await?;
        let value = result.get_mut("value").map(Value::take).unwrap_or_default();
        if value["cause"].is_string() {
            let cure = value["cure"].as_str().unwrap_or_default();
            return Err(Failure::explained(brief(&value["cause"]), cut(cure, 2000)));
        }
        Ok(value)
    }

    /// Returns the browser's own description of an element's node, with its ids.
    pub(super) async fn describe_node(&self, world: World, number: u64) -> Step<Value> {
        let object = self.evaluate(world, &format!("cagekit.element({number})"), json!({})).await?;
        let params = json!({ "objectId": brief(&object["objectId"]) });
        let mut answer = self.call("DOM.describeNode", params).await?;
        Ok(answer.get_mut("node").map(Value::take).unwrap_or_default())
    }

    /// Finds the element of a ref such as `e12`, in whichever frame has it.
    pub(super) async fn find(&self, reference: &str) -> Step<Element> {
        let bare = reference.trim().trim_matches(['[', ']']).trim_start_matches("ref=");
        let number: Option<u64> = bare.strip_prefix('e').and_then(|digits| digits.parse().ok());
        let Some(number) = number.filter(|number| *number < self.next_ref) else {
            let cause = format!("{} is not a ref", quoted(reference));
            return Err(Failure::explained(cause, "use one from browser_snapshot, such as `e12`"));
        };

        let document = self.document()?;
        let snapshot = self.snapshot.as_ref().filter(|snapshot| snapshot.document == document);
        for frame in snapshot.iter().flat_map(|snapshot| &snapshot.frames) {
            match self.run(frame.world, "describe", json!([number])).await {
                Ok(description) if description.is_string() => {
                    let description = brief(&description);
                    return Ok(Element {
                        world: frame.world,
                        number,
                        description,
                        spot: Value::Null,
                        frames: frame.outer.clone(),
                    });
                }
                // A frame that has navigated since has lost its world.
                Ok(_) | Err(Failure::Refused(_)) => {}
                Err(failure) => return Err(failure),
            }
        }
        let cause =
            format!("the ref e{number} is stale, because its element is no longer on the page");
        Err(Failure::explained(cause, "call browser_snapshot, and use a ref from that"))
    }

    /// Identifies the document on show: the tab's number, and how many documents that tab has had.
    pub(super) fn document(&self) -> Step<(u64, u64)> {
        self.tab(|tab| (tab.number, tab.document_count))
    }
}
