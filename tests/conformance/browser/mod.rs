//! The `browser_*` tools, with real Chromium on pages that a server in the sandbox serves.
//!
//! With `CAGEKIT_TEST_SCREENSHOTS` set to a folder, the tests save their screenshots there.
//! `CAGEKIT_TEST_BROWSER` names another Chromium than the one that cagekit would choose.

mod acting;
mod hostile;
mod network;
mod reading;
mod starting;

use cagekit::{Builder, SandboxHandle, Value, json};

use crate::support::*;

/// A sandbox with a browser and a web server.
struct Site {
    sandbox: SandboxHandle,
    port: u16,
}

impl Site {
    async fn start() -> Self {
        Self::start_with(builder()).await
    }

    async fn start_with(mut builder: Builder) -> Self {
        if let Ok(program) = std::env::var("CAGEKIT_TEST_BROWSER") {
            builder = builder.env("CHROME_BIN", program);
        }
        let builder =
            builder.tools(["default", "browser"]).file("server.py", include_str!("server.py"));
        let sandbox = start(builder).await;
        let server = sandbox.processes().start("python3 server.py").await.unwrap();
        let mut output = String::new();
        while !output.ends_with('\n') {
            output += &sandbox.processes().read(server.id, HANG_TIMEOUT).await.unwrap().text;
        }
        Self { port: output.trim().parse().expect(&output), sandbox }
    }

    fn url(&self, path: &str) -> String {
        format!("http://localhost:{}/{path}", self.port)
    }

    async fn put(&self, name: &str, html: &str) {
        let page = format!("<!doctype html><meta charset=utf-8>{html}");
        self.sandbox.files().write(name, page).await.unwrap();
    }

    /// Serves `html` under a new name, opens it, and returns the result's text.
    async fn open(&self, html: &str) -> String {
        let name = format!("{}.html", fastrand::u64(..));
        self.put(&name, html).await;
        self.ok("navigate", json!({ "url": self.url(&name) })).await
    }

    async fn ok(&self, tool: &str, arguments: Value) -> String {
        call_ok(&self.sandbox, &format!("browser_{tool}"), arguments).await
    }

    async fn error(&self, tool: &str, arguments: Value) -> String {
        call_error(&self.sandbox, &format!("browser_{tool}"), arguments).await
    }

    async fn click(&self, snapshot: &str, line: &str) -> String {
        self.ok("click", json!({ "ref": ref_of(snapshot, line) })).await
    }

    async fn evaluate(&self, script: &str) -> String {
        self.ok("evaluate", json!({ "script": script })).await
    }

    async fn screenshot(&self, name: &str, arguments: Value) -> Vec<u8> {
        let mut result = self.sandbox.call_tool("browser_screenshot", arguments).await.unwrap();
        assert!(!result.is_error && result.images.len() == 1, "{}", result.text);
        if let Ok(folder) = std::env::var("CAGEKIT_TEST_SCREENSHOTS") {
            std::fs::write(format!("{folder}/{name}.png"), &result.images[0]).unwrap();
        }
        result.images.remove(0)
    }
}

/// Returns the ref on the first line of `snapshot` that has `part`.
#[track_caller]
fn ref_of(snapshot: &str, part: &str) -> String {
    let line = snapshot.lines().find(|line| line.contains(part) && line.contains("[ref="));
    let line = line.unwrap_or_else(|| panic!("no {part:?} in:\n{snapshot}"));
    line.split_once("[ref=").unwrap().1.split_once(']').unwrap().0.to_owned()
}
