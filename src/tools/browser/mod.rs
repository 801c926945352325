//! The `browser_*` tools: Chromium inside the sandbox, driven from the host over its debugging pipe.
//!
//! The browser starts at the first call, and one call uses it at a time. It runs hostile pages and
//! may itself be taken over, so everything that it sends is bounded, and every wait has a limit.
//!
//! - `tools/` has each tool's arguments and steps, and `slot` runs them.
//! - `launch` finds and starts Chromium. `connection` speaks the DevTools protocol with it, in the
//!   messages that `messages` reads. `events` keeps the `state` of its tabs up to date.
//! - `page` calls into the current tab, where the files in `scripts/` run. `input` and `keys` work
//!   the mouse and the keyboard, and `settle` waits for the page to come to rest.
//! - `frames` reads the page into a `snapshot`, and `report` says what has changed or gone wrong.

mod connection;
mod events;
mod failure;
mod frames;
mod input;
mod keys;
mod launch;
mod messages;
mod page;
mod report;
mod settle;
mod slot;
mod snapshot;
mod state;
mod tools;

pub(super) use tools::all as tools;
