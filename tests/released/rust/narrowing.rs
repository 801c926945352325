//! Requests that may only take away from a policy.

use std::time::Duration;

use cagekit::policy::{Size, Span};
use cagekit::{Builder, Narrowing, Protection, json};

use crate::support::{error_code, shell};

fn granted() -> Builder {
    let builder = cagekit::builder().memory("1GiB").network(["*.example.test"]);
    builder.tools(["file_read", "file_list"])
}

#[test]
fn every_field_narrows_the_policy() {
    let (size, minute) = (Size::from_bytes(64 << 20), Span::from(Duration::from_secs(60)));
    let mut request = Narrowing::default();
    request.memory = Some(size);
    request.cpus = Some(0.5);
    request.processes = Some(16);
    request.disk = Some(Size::from_bytes(1 << 20));
    request.call_timeout = Some(minute);
    request.max_output = Some(Size::from_bytes(1000));
    request.lifetime = Some(minute);
    request.idle_timeout = Some(minute);
    request.network = Some(vec!["api.example.test".to_owned()]);
    request.tools = Some(vec!["file_read".to_owned()]);
    request.deny_network = vec!["admin.example.test".to_owned()];
    request.deny_commands = vec!["make".to_owned()];
    request.deny_syscalls = vec!["symlinkat".to_owned()];
    request.require = vec![Protection::Network];
    request.files.insert("note".to_owned(), "text".into());
    request.env.insert("WORD".to_owned(), "set".to_owned());
    request.labels.insert("team".to_owned(), "red".to_owned());

    let policy = granted().narrow(request.clone()).unwrap().check().unwrap();
    assert_eq!((policy.memory, policy.cpus, policy.processes), (size, Some(0.5), 16));
    assert_eq!((policy.disk.bytes(), policy.max_output.bytes()), (1 << 20, 1000));
    assert_eq!(policy.call_timeout, minute);
    assert_eq!((policy.lifetime, policy.idle_timeout), (Some(minute), Some(minute)));
    assert_eq!(policy.network, request.network);
    assert_eq!(policy.tools, request.tools);
    assert_eq!(policy.deny_network, request.deny_network);
    assert_eq!(policy.deny_commands, request.deny_commands);
    assert_eq!(policy.deny_syscalls, request.deny_syscalls);
    assert_eq!(policy.require, request.require);
    assert_eq!(policy.files, request.files);
    assert_eq!(policy.env["WORD"], "set");
    assert_eq!(policy.labels, request.labels);
}

#[tokio::test]
async fn a_request_in_json_cannot_ask_for_more() {
    let read = serde_json::from_value::<Narrowing>;
    let request = read(json!({"memory": "256MiB", "files": {"note": "text"}})).unwrap();
    let sandbox = granted().narrow(request).unwrap().start().await.unwrap();
    assert_eq!(shell(&sandbox, "cat note").await, "text");

    let wider = [
        json!({"memory": "2GiB"}),
        json!({"network": ["other.test"]}),
        json!({"tools": ["shell_exec"]}),
    ];
    for request in wider {
        assert_eq!(error_code(granted().narrow(read(request).unwrap())), "PolicyDenied");
    }
    assert!(read(json!({"workspace": "/tmp"})).is_err());
}
