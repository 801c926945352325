//! Works the mouse and the keyboard. The page gets real input events, as it would from a person.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::failure::{Failure, Step};
use super::keys::Key;
use super::page::{Browser, Element};

/// How long an element may stay covered or hidden, as it is while a menu slides in.
const REACH_TIMEOUT: Duration = Duration::from_secs(1);
const REACH_INTERVAL: Duration = Duration::from_millis(100);
/// Text up to this length is typed key by key, which fields that act on each key need.
const MAX_TYPED_CHARACTERS: usize = 64;

impl Browser {
    /// Scrolls to an element, moves the mouse onto it, and returns the mouse's position.
    pub(super) async fn move_mouse_to(&self, element: &Element) -> Step<Value> {
        let started = Instant::now();
        let point = loop {
            match self.reachable_point(element).await {
                Err(Failure::Explained(_)) if started.elapsed() < REACH_TIMEOUT => {
                    tokio::time::sleep(REACH_INTERVAL).await;
                }
                result => break result?,
            }
        };
        let moved = json!({ "type": "mouseMoved", "x": point["x"], "y": point["y"] });
        self.call("Input.dispatchMouseEvent", moved).await?;
        Ok(point)
    }

    /// Finds a point in the window at which nothing covers the element, in any of its frames.
    async fn reachable_point(&self, element: &Element) -> Step<Value> {
        let mut point =
            self.run(element.world, "pointOn", json!([element.number, element.spot])).await?;
        for (world, frame) in &element.frames {
            let arguments = json!([frame, point["x"].as_f64(), point["y"].as_f64()]);
            point = self.run(*world, "pointThrough", arguments).await?;
        }
        Ok(json!({ "x": point["x"].as_f64(), "y": point["y"].as_f64() }))
    }

    pub(super) async fn click(&self, element: &Element, button: &str, count: u8) -> Step<()> {
        self.run(element.world, "checkEnabled", json!([element.number])).await?;
        let point = self.move_mouse_to(element).await?;
        for click_count in 1..=count {
            for kind in ["mousePressed", "mouseReleased"] {
                let event = json!({
                    "type": kind,
                    "x": point["x"],
                    "y": point["y"],
                    "button": button,
                    "clickCount": click_count,
                });
                self.call("Input.dispatchMouseEvent", event).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn press(&self, key: &Key) -> Step<()> {
        for event in key.events() {
            self.call("Input.dispatchKeyEvent", event).await?;
        }
        Ok(())
    }

    /// Types in place of what is selected in the field that has the focus.
    pub(super) async fn type_text(&self, text: &str) -> Step<()> {
        if text.is_empty() {
            return self.press(&Key::parse("Delete")?).await;
        }
        if text.len() > MAX_TYPED_CHARACTERS || !text.is_ascii() || text.contains(char::is_control)
        {
            // As with an input method, the page gets one key for the whole text.
            self.call("Input.dispatchKeyEvent", json!({ "type": "rawKeyDown", "key": "Process" }))
                .await?;
            self.call("Input.insertText", json!({ "text": text })).await?;
            let release = json!({ "type": "keyUp", "key": "Process" });
            return self.call("Input.dispatchKeyEvent", release).await.map(drop);
        }
        for character in text.chars() {
            self.press(&Key::typing(character)).await?;
        }
        Ok(())
    }
}
