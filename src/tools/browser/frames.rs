//! Takes a snapshot: reads each of a page's frames, and puts their text together.

use cagekit_core::text::inert;
use serde_json::{Value, json};

use super::failure::{Failure, Step};
use super::page::Browser;
use super::snapshot::{Frame, Snapshot};
use super::state::{World, brief, cut};

/// The most text in a snapshot. The script counts UTF-16 units, which can be three bytes each.
const MAX_SNAPSHOT_UNITS: usize = 4 << 20;
const MAX_SNAPSHOT_BYTES: usize = 12 << 20;
const MAX_LINES: usize = 250_000;
const MAX_FRAMES: usize = 32;
/// How many times the page is searched for closed shadow roots, which may lie in one another.
const SHADOW_ROOT_ROUNDS: usize = 4;
const MAX_SHADOW_ROOTS: usize = 500;

impl Browser {
    pub(super) async fn take_snapshot(&mut self) -> Step<Snapshot> {
        let mut snapshot = Snapshot {
            document: self.document()?,
            url: String::new(),
            title: String::new(),
            text: String::new(),
            is_cut: false,
            frames: Vec::new(),
            target_ref: None,
            received_bytes: 0,
        };
        let main = Frame { world: self.main_world().await?, outer: Vec::new() };
        self.read_frame(main, 0, &mut snapshot).await?;

        let last_line_end = memchr::memchr_iter(b'\n', snapshot.text.as_bytes()).nth(MAX_LINES);
        if let Some(end) = last_line_end {
            snapshot.text.truncate(end + 1);
            snapshot.is_cut = true;
        }
        // The browser would otherwise keep every element that was looked up.
        let release =
            self.command("Runtime.releaseObjectGroup", json!({ "objectGroup": "cagekit" }))?;
        self.connection().notify(release).await;
        Ok(snapshot)
    }

    /// Appends a frame's lines, each inner frame's in its place.
    async fn read_frame(&mut self, frame: Frame, depth: u64, snapshot: &mut Snapshot) -> Step<()> {
        let world = frame.world;
        let outer = frame.outer.clone();
        snapshot.frames.push(frame);
        let reading = self.run_snapshot_script(world, depth, snapshot.received_bytes).await?;
        snapshot.is_cut |= reading["isCut"] == true;
        if outer.is_empty() {
            snapshot.url = cut(reading["url"].as_str().unwrap_or_default(), 1000);
            snapshot.title = brief(&reading["title"]);
            snapshot.target_ref = reading["targetRef"].as_u64();
        }

        // Only the text and the frames' places are held while the inner frames are read.
        let mut parts = Vec::new();
        for part in reading["parts"].as_array().into_iter().flatten().take(MAX_FRAMES * 4) {
            let text = part.as_str().unwrap_or_default();
            let kept = text.floor_char_boundary(MAX_SNAPSHOT_BYTES - snapshot.received_bytes);
            snapshot.received_bytes += kept;
            snapshot.is_cut |= kept < text.len();
            parts.push((inert(&text[..kept]), part["ref"].as_u64().zip(part["depth"].as_u64())));
        }
        drop(reading);

        for (lines, inner_frame) in parts {
            snapshot.text += &lines;
            if inner_frame.is_some() && snapshot.frames.len() == MAX_FRAMES {
                snapshot.is_cut = true;
            } else if let Some((number, depth)) = inner_frame {
                let outer = [&[(world, number)], outer.as_slice()].concat();
                let read_inner = async {
                    let node = self.describe_node(world, number).await?;
                    let inner =
                        Frame { world: self.world_of(&brief(&node["frameId"])).await?, outer };
                    Box::pin(self.read_frame(inner, depth, snapshot)).await
                };
                match read_inner.await {
                    Err(Failure::Refused(_)) => {
                        snapshot.text += "- note: that frame cannot be read; navigate to its URL\n"
                    }
                    result => result?,
                }
            }
        }
        Ok(())
    }

    async fn run_snapshot_script(
        &mut self,
        world: World,
        depth: u64,
        used_bytes: usize,
    ) -> Step<Value> {
        let mut reading = Value::Null;
        for _ in 0..SHADOW_ROOT_ROUNDS {
            let max_units = MAX_SNAPSHOT_UNITS.saturating_sub(used_bytes);
            let max_milliseconds = self.answer_timeout.as_secs_f64() * 500.0;
            let arguments = json!([self.next_ref, depth, max_units, max_milliseconds]);
            reading = self.run(world, "snapshot", arguments).await?;
            let new_refs = reading["newRefs"].as_u64().unwrap_or_default();
            self.next_ref += new_refs.min(MAX_SNAPSHOT_UNITS as u64);
            if reading["hasSuspects"] != true || !self.open_closed_shadow_roots(world).await? {
                break;
            }
        }
        Ok(reading)
    }

    /// No script can reach a closed shadow root, but the debugger can. This hands the script those of
    /// the elements that it suspects, and returns whether there were any.
    async fn open_closed_shadow_roots(&self, world: World) -> Step<bool> {
        let options = json!({ "serializationOptions": {
            "serialization": "deep",
            "maxDepth": 1,
            "additionalParameters": { "includeShadowTree": "none", "maxNodeDepth": 0 },
        }});
        let suspects = match self.evaluate(world, "cagekit.takeSuspects()", options).await {
            Ok(suspects) => suspects,
            // The elements' attributes have made the answer too large.
            Err(Failure::Explained(_)) => return Ok(false),
            Err(failure) => return Err(failure),
        };

        let mut has_found = false;
        let elements = suspects["deepSerializedValue"]["value"].as_array().into_iter().flatten();
        for element in elements.take(MAX_SHADOW_ROOTS) {
            let Some(node_id) = element["value"]["shadowRoot"]["value"]["backendNodeId"].as_u64()
            else {
                continue;
            };
            let params = json!({ "backendNodeId": node_id, "executionContextId": world.0, "objectGroup": "cagekit" });
            let root = self.call("DOM.resolveNode", params).await?;
            let adopt = json!({
                "objectId": brief(&root["object"]["objectId"]),
                "functionDeclaration": "function () { cagekit.addShadowRoot(this) }",
            });
            self.call("Runtime.callFunctionOn", adopt).await?;
            has_found = true;
        }
        Ok(has_found)
    }
}
