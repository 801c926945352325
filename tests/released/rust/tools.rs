//! The built-in tools, as a program offers them to a model.

use cagekit::{SandboxHandle, ToolDefinition, ToolResult, Value, json};

use crate::support::{eventually, shell, start};

const ARGUMENTS: [(&str, &[&str]); 13] = [
    ("shell_exec", &["command", "cwd", "timeout"]),
    ("file_read", &["path", "start_line", "max_lines", "byte_offset"]),
    ("file_write", &["path", "content"]),
    ("file_list", &["path", "recursive", "skip"]),
    ("file_edit", &["path", "old", "new", "replace_all"]),
    ("file_search", &["pattern", "glob", "path", "ignore_case"]),
    ("code_run", &["code", "language", "timeout"]),
    ("package_install", &["packages", "manager"]),
    ("http_request", &["url", "method", "headers", "body"]),
    ("process_start", &["command", "cwd"]),
    ("process_list", &[]),
    ("process_read", &["id", "wait"]),
    ("process_kill", &["id"]),
];

/// Makes a call that must work, and returns its text.
async fn call(sandbox: &SandboxHandle, name: &str, arguments: Value) -> String {
    let result: ToolResult = sandbox.call_tool(name, arguments).await.unwrap();
    assert!(!result.is_error, "{name}: {}", result.text);
    result.text
}

#[tokio::test]
async fn each_tool_is_defined_with_its_arguments() {
    let definitions: Vec<ToolDefinition> = cagekit::builder().tool_definitions().unwrap();
    for (name, arguments) in ARGUMENTS {
        let definition = definitions.iter().find(|definition| definition.name == name).expect(name);
        assert!(!definition.description.is_empty());
        assert_eq!(json!(definition)["input_schema"]["type"], "object");
        for argument in arguments {
            assert!(definition.input_schema["properties"].get(argument).is_some(), "{argument}");
        }
    }
    assert_eq!(start().await.tool_definitions(), definitions);
}

#[tokio::test]
async fn the_policy_chooses_the_tools() {
    let sandbox = cagekit::builder().tools(["file_list"]).start().await.unwrap();
    let names = sandbox.tool_definitions().into_iter().map(|definition| definition.name);
    assert_eq!(Vec::from_iter(names), ["file_list"]);
    let refused = sandbox.call_tool("shell_exec", json!({"command": "touch a"})).await.unwrap();
    assert!(refused.is_error);
    assert_eq!(refused.details["error"], "PolicyDenied");
    assert_eq!(shell(&sandbox, "touch allowed; ls").await, "allowed\n");
    assert!(call(&sandbox, "file_list", json!({})).await.contains("allowed"));
}

#[tokio::test]
async fn commands_and_code_run() {
    let sandbox = start().await;
    let arguments = json!({"command": "echo in $PWD", "cwd": "/tmp", "timeout": 100});
    assert!(call(&sandbox, "shell_exec", arguments).await.contains("in /tmp"));
    let arguments = json!({"code": "echo $((6 * 7))", "language": "bash", "timeout": 100});
    assert!(call(&sandbox, "code_run", arguments).await.contains("42"));

    let failed = sandbox.call_tool("shell_exec", r#"{"command": "exit 3"}"#).await.unwrap();
    assert!(failed.is_error && failed.images.is_empty());
    assert_eq!(failed.details["exit_code"], 3);
}

#[tokio::test]
async fn the_file_tools_act_on_files() {
    let sandbox = start().await;
    call(&sandbox, "file_write", json!({"path": "src/note", "content": "old\nold\nlast\n"})).await;
    let edit = json!({"path": "src/note", "old": "old", "new": "fresh", "replace_all": true});
    call(&sandbox, "file_edit", edit).await;
    assert_eq!(shell(&sandbox, "cat src/note").await, "fresh\nfresh\nlast\n");

    let part = json!({"path": "src/note", "start_line": 3, "max_lines": 1});
    let text = call(&sandbox, "file_read", part).await;
    assert!(text.contains("last") && !text.contains("fresh"), "{text}");
    let text = call(&sandbox, "file_read", json!({"path": "src/note", "byte_offset": 12})).await;
    assert!(text.contains("last") && !text.contains("fresh"), "{text}");
    let list = json!({"path": ".", "recursive": true, "skip": 0});
    assert!(call(&sandbox, "file_list", list).await.contains("note"));
    let search = json!({"pattern": "LAST", "glob": "n*", "path": "src", "ignore_case": true});
    assert!(call(&sandbox, "file_search", search).await.contains("src/note"));
}

#[tokio::test]
async fn the_process_tools_share_the_handles_processes() {
    let sandbox = start().await;
    call(&sandbox, "process_start", json!({"command": "sleep 1000", "cwd": "/tmp"})).await;
    assert!(call(&sandbox, "process_list", json!({})).await.contains("sleep 1000"));
    call(&sandbox, "process_kill", json!({"id": 1})).await;
    eventually(async || sandbox.processes().list().await.unwrap()[0].exit.is_some()).await;

    let job = sandbox.processes().start("echo got $((6 * 7)); sleep 1000").await.unwrap();
    let read = async || call(&sandbox, "process_read", json!({"id": job.id, "wait": 1})).await;
    eventually(async || read().await.contains("got 42")).await;
}

#[tokio::test]
async fn a_models_mistake_is_a_result() {
    let sandbox = start().await;
    let mistakes = [
        ("no_such_tool", json!({})),
        ("file_read", json!({})),
        ("package_install", json!({"packages": ["--version"], "manager": "pip"})),
    ];
    for (name, arguments) in mistakes {
        let result = sandbox.call_tool(name, arguments).await.unwrap();
        assert!(result.is_error);
        assert_eq!(result.details["error"], "InvalidArgument");
    }
    sandbox.close().await.unwrap();
    assert_eq!(
        sandbox.call_tool("file_list", json!({})).await.unwrap_err().code(),
        "SandboxClosed"
    );
}
