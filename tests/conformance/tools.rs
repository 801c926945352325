//! The tools that a model calls: their schemas, results, errors and size limits, and custom tools.

mod arguments;
mod project_files;
mod shown_output;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cagekit::{Approver, Call, Decision, Tool, ToolContext, ToolResult, Value, async_trait, json};

use crate::support::*;

/// A custom tool, with the given name, that runs its `script` argument in the sandbox.
pub(crate) struct ScriptTool(pub(crate) &'static str);

#[async_trait]
impl Tool for ScriptTool {
    fn name(&self) -> &str {
        self.0
    }

    fn description(&self) -> &str {
        "Runs a script."
    }

    fn input_schema(&self) -> Value {
        json!({ "type": "object" })
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> cagekit::Result<ToolResult> {
        let script =
            arguments["script"].as_str().ok_or(cagekit::Error::tool_failed("no script"))?;
        Ok(ToolResult::text(sandbox.run(script).await?.stdout_text()))
    }
}

#[tokio::test]
async fn each_tool_has_a_schema_and_does_its_job() {
    let sandbox = sandbox().await;
    let definitions = sandbox.tool_definitions();
    let required = |name: &str| {
        &definitions.iter().find(|tool| tool.name == name).unwrap().input_schema["required"]
    };
    assert_eq!(required("shell_exec"), &json!(["command"]));
    assert_eq!(required("file_read"), &json!(["path"]));
    assert_eq!(required("file_write"), &json!(["path", "content"]));
    assert_eq!(required("file_list"), &Value::Null);

    for tool in &definitions {
        assert!(tool.input_schema["type"] == "object" && tool.description.len() > 20, "{tool:?}");
    }

    assert_eq!(call_ok(&sandbox, "file_list", Value::Null).await, "[empty folder]");
    let written =
        call_ok(&sandbox, "file_write", json!({ "path": "src/a.txt", "content": "é\r\n" })).await;
    assert_eq!(written, "Wrote 4 bytes to \"src/a.txt\".");
    assert_eq!(call_ok(&sandbox, "file_read", json!(r#"{"path": "src/a.txt"}"#)).await, "é\r\n");
    assert_eq!(
        call_ok(&sandbox, "file_list", json!({ "recursive": true })).await,
        "src/\nsrc/a.txt (4 bytes)\n"
    );

    let bash = json!({ "command": "[[ -f a.txt ]] && echo found", "cwd": "src" });
    assert_eq!(call_ok(&sandbox, "shell_exec", bash).await, "found\n");
    let failing = json!({ "command": r"echo out; printf '\033[31merr' >&2; exit 3" });
    assert_eq!(call_error(&sandbox, "shell_exec", failing).await, "out\nerr\n[exit code 3]");
}

#[tokio::test]
async fn a_wrong_call_is_answered_with_what_to_do() {
    let sandbox = start(builder().file("binary", [1_u8, 0, 2].to_vec())).await;
    let nested = (0..500).fold(json!(1), |inner, _| Value::Array(vec![inner]));
    let cases = [
        ("shell_exce", json!({}), "did you mean `shell_exec`?"),
        ("shell_exec", json!({}), "missing field `command`"),
        ("shell_exec", json!({ "run": "ls" }), "did you mean \"command\""),
        ("shell_exec", json!({ "command": 5 }), "the argument \"command\" is wrong"),
        (
            "shell_exec",
            Value::Object([("command".to_owned(), nested)].into_iter().collect()),
            // A server gets the arguments as text, which is nested too deeply to be parsed.
            if has(InThisProcess) { "is wrong" } else { "not a JSON object" },
        ),
        ("shell_exec", json!({ "command": "ls", "timeout": -1 }), "above zero"),
        ("shell_exec", json!(["rm -rf /", null, null]), "not a JSON object"),
        ("shell_exec", json!("{broken"), "not a JSON object"),
        ("file_read", json!({ "path": "missing" }), "no such file"),
        ("file_read", json!({ "path": "a\0" }), "NUL"),
        ("file_read", json!({ "path": "binary" }), "is a binary file"),
        (
            "file_write",
            json!({ "path": "/etc/x", "content": "" }),
            if has(OwnRoot) { "only the workspace" } else { "in the workspace" },
        ),
    ];
    for (tool, arguments, expected) in cases {
        let text = call_error(&sandbox, tool, arguments).await;
        assert!(text.contains(expected), "{text}");
    }
}

#[tokio::test]
async fn a_model_cannot_exceed_the_call_timeout_and_is_told_of_limits() {
    let sandbox = start(builder().call_timeout("1s")).await;
    let slow =
        call_error(&sandbox, "shell_exec", json!({ "command": "sleep 2000", "timeout": 1e300 }))
            .await;
    assert!(slow.contains("Killed after 1s") && slow.contains("background"), "{slow}");
    let sandbox = start(builder().disk("8MiB")).await;
    let full =
        call_error(&sandbox, "shell_exec", json!({ "command": "head -c 9000000 /dev/zero > big" }))
            .await;
    assert!(full.contains("disk limit (8MiB)"), "{full}");
}

#[tokio::test]
async fn a_long_result_is_cut_and_its_advice_leads_to_the_rest() {
    let sandbox = sandbox().await;
    let flood = call_ok(&sandbox, "shell_exec", json!({ "command": "seq 100000" })).await;
    assert!(
        flood.starts_with("1\n2\n")
            && flood.contains("bytes cut")
            && flood.contains("100000\n[The output was cut")
    );

    let garbage =
        json!({ "command": r"head -c 99999 /dev/zero | tr '\0' '\377' | tee /dev/stderr" });
    call_ok(&sandbox, "shell_exec", garbage).await;

    let content = format!("{}{}\nlast", "a line\n".repeat(9000), "é€".repeat(20_000));
    sandbox.files().write("long", &content).await.unwrap();
    let mut arguments = json!({ "path": "long" });
    let mut collected = String::new();
    loop {
        let page = call_ok(&sandbox, "file_read", arguments).await;
        let Some((text, advice)) = page.rsplit_once("[Cut at byte ") else {
            collected += &page;
            break;
        };
        // The advice starts with the offset of the cut, and ends with the argument to pass next.
        let next_argument = advice.trim_end_matches(".]").rsplit(' ').next().unwrap();
        let (name, value) = next_argument.split_once('=').unwrap();
        collected += text;
        collected.truncate(advice.split(' ').next().unwrap().parse().unwrap());
        arguments = json!({ "path": "long", name: value.parse::<u64>().unwrap() });
    }
    assert!(collected == content);

    let two_lines =
        call_ok(&sandbox, "file_read", json!({ "path": "long", "start_line": 5, "max_lines": 2 }))
            .await;
    assert!(
        two_lines.starts_with("a line\na line\n[Cut") && two_lines.ends_with("start_line=7.]"),
        "{two_lines}"
    );

    sh(&sandbox, "mkdir many; cd many; seq 10000 13999 | xargs touch").await;
    let first = call_ok(&sandbox, "file_list", json!({ "path": "many" })).await;
    let skip: u32 = first.trim_end_matches(".]").rsplit_once("skip=").unwrap().1.parse().unwrap();
    let next = call_ok(&sandbox, "file_list", json!({ "path": "many", "skip": skip })).await;
    assert!(next.starts_with(&format!("{} (0 bytes)\n", 10_000 + skip)));
}

#[tokio::test]
async fn the_allowlist_decides_which_tools_exist_for_the_model() {
    let sandbox =
        start(builder().custom_tool(ScriptTool("mine")).tools(["file_list", "mine"])).await;
    assert_eq!(
        sandbox.tool_definitions().into_iter().map(|tool| tool.name).collect::<Vec<_>>(),
        ["file_list", "mine"]
    );
    let refusal = call_error(&sandbox, "shell_exec", json!({ "command": ": > ran" })).await;
    assert!(refusal.contains("does not allow") && refusal.contains("file_list, mine"), "{refusal}");
    assert_eq!(sh(&sandbox, "ls").await, "");
}

#[tokio::test]
async fn denied_commands_are_refused_on_every_route() {
    let sandbox = start(builder().deny_commands(["touch"]).custom_tool(ScriptTool("mine"))).await;
    // The dangerous commands come after `exit`, so they would do nothing even if they were allowed.
    for command in ["touch ran", "exit; rm -rf /", "exit; :(){ :|:& };:", "exit; sudo shutdown now"]
    {
        assert_eq!(sandbox.run(command).await.unwrap_err().code(), "PolicyDenied");
        assert_eq!(sandbox.spawn(command).await.unwrap_err().code(), "PolicyDenied");
        let refusal = call_error(&sandbox, "shell_exec", json!({ "command": command })).await;
        assert!(refusal.starts_with("refused: "));
        let refusal = call_error(&sandbox, "mine", json!({ "script": command })).await;
        assert!(refusal.starts_with("refused: "));
    }
    assert_eq!(sandbox.run(["/usr/bin/touch", "ran"]).await.unwrap_err().code(), "PolicyDenied");
    assert_eq!(sh(&sandbox, "rm -rf /tmp/x; echo 'rm -rf /'; ls").await, "rm -rf /");
}

#[tokio::test]
async fn a_custom_tool_is_called_and_bounded_like_the_others() {
    let sandbox = start(builder().custom_tool(ScriptTool("mine"))).await;
    assert_eq!(call_ok(&sandbox, "mine", json!({ "script": "echo $USER" })).await, "agent\n");
    assert_eq!(call_error(&sandbox, "mine", json!({})).await, "no script");
    assert!(
        call_ok(&sandbox, "mine", json!({ "script": "seq 100000" })).await.contains("ask for less")
    );

    for name in ["file_read", "run", "has space", ""] {
        assert_eq!(
            builder().custom_tool(ScriptTool(name)).start().await.unwrap_err().code(),
            "ConfigError"
        );
    }
}

/// Records each call's name. Denies, fails or hangs if the call's arguments contain `deny`, `fail`
/// or `hang`, and otherwise allows the call.
struct KeywordApprover(Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Approver for KeywordApprover {
    async fn approve(
        &self,
        call: &Call,
    ) -> Result<Decision, Box<dyn std::error::Error + Send + Sync>> {
        self.0.lock().unwrap().push(call.tool.clone());
        match call.arguments.to_string() {
            text if text.contains("deny") => Ok(Decision::Denied { reason: "not today".into() }),
            text if text.contains("fail") => Err("no line to the desk".into()),
            text if text.contains("hang") => std::future::pending().await,
            _ => Ok(Decision::Allowed),
        }
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(50)
    }
}

#[tokio::test]
async fn the_approver_sees_each_allowed_call_once_and_anything_but_yes_denies() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sandbox =
        start(builder().approver(KeywordApprover(seen.clone())).custom_tool(ScriptTool("mine")))
            .await;
    for (word, reason) in [("deny", "not today"), ("fail", "no line"), ("hang", "did not answer")] {
        let error = sandbox.files().write(word, "").await.unwrap_err();
        assert!(error.code() == "PolicyDenied" && error.to_string().contains(reason), "{error}");
    }

    call_error(&sandbox, "shell_exec", json!({ "command": "exit; reboot" })).await;
    assert_eq!(call_ok(&sandbox, "mine", json!({ "script": "ls" })).await, "");
    assert_eq!(*seen.lock().unwrap(), ["files.write", "files.write", "files.write", "mine"]);
}
