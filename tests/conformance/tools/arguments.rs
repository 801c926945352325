//! The schemas that a model sees, and the arguments that it sends in other agents' forms.

use cagekit::tools::schema_for;
use cagekit::{Narrowing, Value, json};

use super::ScriptTool;
use crate::support::*;

#[test]
fn schemas_have_nothing_of_rust() {
    for tool in builder().tools(["default", "browser"]).tool_definitions().unwrap() {
        let text = json!(tool).to_string();
        for leak in ["[`", "crate::", "](", "uint", "$ref", "oneOf", "anyOf"] {
            assert!(!text.contains(leak), "{leak} in {text}");
        }
    }

    /// Takes a [`Value`], as [`run`](cagekit::SandboxHandle::run) does. See [this](https://a.test/b) or a[0].
    #[derive(schemars::JsonSchema)]
    struct Documented {}
    assert_eq!(
        schema_for::<Documented>()["description"],
        "Takes a `Value`, as `run` does. See [this](https://a.test/b) or a[0]."
    );
}

#[tokio::test]
async fn an_argument_with_one_meaning_is_accepted() {
    let sandbox = start(builder().file("d/a.txt", "one\ntwo\nthree\n")).await;
    let cases = [
        ("shell_exec", json!({ "command": "echo ok", "timeout": "20" }), "ok\n"),
        ("shell_exec", json!({ "cmd": "ls", "workdir": "d", "timeout_ms": 90000 }), "a.txt\n"),
        (
            "shell_exec",
            json!({ "command": "echo ok", "timeout": "2m", "description": "x" }),
            "ok\n",
        ),
        ("file_read", json!({ "path": "d/a.txt", "start_line": 3.0 }), "three\n"),
        ("file_read", json!({ "filePath": "d/a.txt", "startLine": "3", "limit": 1 }), "three\n"),
        ("file_read", json!({ "path": "d/a.txt", "view_range": [3, -1] }), "three\n"),
        ("shell_exec", json!({ "command": ["bash", "-c", "echo 'a  b'"] }), "a  b\n"),
        ("file_list", json!({ "recursive": "true" }), "d/\nd/a.txt (14 bytes)\n"),
        ("file_search", json!({ "query": "TWO", "-i": "True" }), "d/a.txt:2: two\n"),
        ("code_run", json!({ "code": "6 * 7", "language": "Python3" }), "42"),
        (
            "file_edit",
            json!({ "file_path": "d/a.txt", "old_string": "one", "new_string": "1" }),
            "Made 1 replacement(s) in \"d/a.txt\", at line 1.",
        ),
        (
            "file_edit",
            json!({ "path": "d/a.txt", "edits": r#"[{"oldText": "two", "newText": "2"}]"# }),
            "Made 1 replacement(s) in \"d/a.txt\", at line 2.",
        ),
    ];
    for (tool, arguments, expected) in cases {
        assert_eq!(call_ok(&sandbox, tool, arguments).await, expected);
    }
    let slow = json!({ "command": "sleep 2000", "timeout_ms": "300" });
    assert_has(&call_error(&sandbox, "shell_exec", slow).await, &["Killed after 300ms"]);
}

#[tokio::test]
async fn an_argument_with_two_meanings_is_refused_with_no_wrong_hint() {
    let sandbox = start(builder().file("a", "one\n")).await;
    let cases = [
        // This is a line in one agent's tool, and a byte in another's.
        ("file_read", json!({ "path": "a", "offset": 1 }), "byte_offset, encoding"),
        ("file_read", json!({ "path": "a", "file_path": "b" }), "unknown argument \"file_path\""),
        ("file_read", json!({ "path": "a", "start_line": 1.5 }), "\"start_line\" is wrong"),
        ("file_list", json!({ "recursive": "maybe" }), "\"recursive\" is wrong"),
        ("file_write", json!({ "a": "x", "b": "y" }), "(arguments: content, path)"),
        ("process_read", json!({ "id": 1, "wait": "18446744073709551615s 1000ms" }), "is wrong"),
        ("process_kill", json!({ "id": "one" }), "\"id\" is wrong"),
    ];
    for (tool, arguments, expected) in cases {
        let text = call_error(&sandbox, tool, arguments).await;
        assert!(text.contains(expected) && !text.contains("did you mean"), "{text}");
    }
    let misspelt = call_error(&sandbox, "file_list", json!({ "recursiv": true })).await;
    assert_has(&misspelt, &["did you mean \"recursive\"?"]);
}

#[tokio::test]
async fn the_guard_and_the_log_see_the_corrected_arguments() {
    let sandbox = start(builder().deny_commands(["touch"])).await;
    call_ok(&sandbox, "process_start", json!({ "command": "bash" })).await;
    let cases = [
        ("shell_exec", json!({ "cmd": "touch ran" })),
        ("code_run", json!({ "source": "touch ran", "lang": "SH" })),
        ("code_run", json!({ "code": "x = 1\nnames = !touch ran" })),
        ("code_run", json!({ "code": "%%bash\ntouch ran" })),
        ("code_run", json!({ "code": "%time !touch ran" })),
        ("code_run", json!({ "code": "%%time\n%%bash\ntouch ran" })),
        ("code_run", json!({ "code": "!echo '\n!touch ran\n!echo '" })),
        ("process_write", json!({ "id": 1, "chars": "touch ran\n" })),
    ];
    for (tool, arguments) in cases {
        assert!(call_error(&sandbox, tool, arguments).await.starts_with("refused: "));
    }
    assert_eq!(sandbox.run_code("!touch ran").await.unwrap_err().code(), "PolicyDenied");
    assert!(sandbox.run_code("text = '''\n!touch ran\n'''").await.unwrap().success());
    assert_eq!(sh(&sandbox, "ls").await, "");
    assert_has(
        &json!(sandbox.audit_log().await.unwrap()).to_string(),
        &[r#""command":"touch ran""#],
    );
}

fn names_offered(builder: &cagekit::Builder) -> Vec<String> {
    builder.tool_definitions().unwrap().into_iter().map(|tool| tool.name).collect()
}

#[test]
fn the_browsers_tools_are_off_unless_they_are_named() {
    let is_browsers = |name: &String| name.starts_with("browser_");
    let by_default = names_offered(&builder());
    assert!(by_default.contains(&"process_write".into()) && !by_default.iter().any(is_browsers));
    assert_eq!(names_offered(&builder().tools(["default"])), by_default);

    let browsers = names_offered(&builder().tools(["browser"]));
    assert!(browsers.len() == 16 && browsers.iter().all(is_browsers), "{browsers:?}");
    assert_eq!(names_offered(&builder().tools(["browser_back"])), ["browser_back"]);

    let added = cagekit::Policy::from_toml("add.tools = ['browser']").unwrap();
    assert_eq!(names_offered(&added.into()), [by_default, browsers].concat());
}

#[test]
fn a_client_cannot_narrow_its_way_to_more_tools() {
    let can_narrow = |granted: Option<&[&str]>, wanted: Value| {
        let builder = granted.map_or(builder(), |names| builder().tools(names.iter().copied()));
        let request: Narrowing = serde_json::from_value(json!({ "tools": wanted })).unwrap();
        builder.narrow(request).is_ok()
    };
    assert!(can_narrow(None, json!(["default"])) && can_narrow(None, json!(["file_read"])));
    assert!(!can_narrow(None, json!(["browser"])) && !can_narrow(None, json!(["browser_back"])));
    assert!(can_narrow(Some(&["browser"]), json!(["browser_back"])));
    assert!(!can_narrow(Some(&["browser"]), json!(["default"])));
    assert!(!can_narrow(Some(&["browser_back", "default"]), json!(["browser"])));
}

#[tokio::test]
async fn a_users_tool_keeps_a_name_that_cagekit_took_later() {
    for name in ["process_write", "browser_click", "browser", "default"] {
        let with_tool = builder().custom_tool(ScriptTool(name));
        assert_eq!(names_offered(&with_tool).iter().filter(|found| *found == name).count(), 1);
        let sandbox = start(with_tool.tools([name])).await;
        assert_eq!(sandbox.tool_definitions().len(), 1);
        assert_eq!(call_ok(&sandbox, name, json!({ "script": "echo mine" })).await, "mine\n");
    }
}
