//! Approvers of the user's own.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cagekit::{Approver, Call, Decision, async_trait, json};

use crate::support::{error_code, shell};

/// Keeps the calls that it sees, and judges them by their command.
#[derive(Clone, Default)]
struct Reviewer(Arc<Mutex<Vec<Call>>>);

#[async_trait]
impl Approver for Reviewer {
    async fn approve(&self, call: &Call) -> Result<Decision, Box<dyn Error + Send + Sync>> {
        self.0.lock().unwrap().push(call.clone());
        match call.arguments["command"].as_str() {
            Some("touch denied") => Ok(Decision::Denied { reason: "not today".to_owned() }),
            Some("touch failed") => Err("the reviewer is away".into()),
            _ => Ok(Decision::Allowed),
        }
    }
}

struct Silent;

#[async_trait]
impl Approver for Silent {
    async fn approve(&self, _call: &Call) -> Result<Decision, Box<dyn Error + Send + Sync>> {
        std::future::pending().await
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(10)
    }
}

#[tokio::test]
async fn an_approver_decides_on_each_call() {
    let reviewer = Reviewer::default();
    let sandbox = cagekit::builder().approver(reviewer.clone()).start().await.unwrap();
    let denied = sandbox.run("touch denied").await.unwrap_err();
    assert_eq!(denied.code(), "PolicyDenied");
    assert!(denied.to_string().contains("not today"));
    assert_eq!(error_code(sandbox.run("touch failed").await), "PolicyDenied");
    assert_eq!(shell(&sandbox, "touch allowed; ls").await, "allowed\n");
    sandbox.files().read("allowed").await.unwrap();
    sandbox.call_tool("file_list", json!({})).await.unwrap();

    let calls = reviewer.0.lock().unwrap().clone();
    let tools = Vec::from_iter(calls.iter().map(|call| call.tool.as_str()));
    assert_eq!(tools, ["run", "run", "run", "files.read", "file_list"]);
    assert_eq!(calls[3].sandbox, sandbox.id());
    assert_eq!(calls[3].arguments["path"], "allowed");
}

#[tokio::test]
async fn a_late_answer_denies_the_call() {
    let sandbox = cagekit::builder().approver(Silent).start().await.unwrap();
    assert_eq!(error_code(sandbox.run("true").await), "PolicyDenied");
}

#[tokio::test]
async fn an_approver_can_be_tried_without_a_sandbox() {
    let reviewer = Reviewer::default();
    let call = Call::new("demo", "run", json!({"command": "ls"}));
    assert_eq!((call.sandbox.as_str(), call.tool.as_str()), ("demo", "run"));
    assert_eq!(reviewer.approve(&call).await.unwrap(), Decision::Allowed);
    assert!(reviewer.timeout() > Duration::ZERO);
}
