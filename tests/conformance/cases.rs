//! Runs `tests/cases.json`, the table of cases that the Python and Node packages run too.
//!
//! A case starts a sandbox with `options`, and runs its `steps`. A step makes a `call` with `args`,
//! and with the options under `with`. The result must have at least the members under `gives`. Or
//! the call `fails` with that error code, and its message contains the text under `says`.
//!
//! `{"hex": ..}` stands for bytes, and `{"has": ..}` for any text that contains the value. `diff`
//! and `restore` use the latest snapshot. The steps after a `fork` run in the fork.

use cagekit::{Builder, Edit, Manager, Policy, Result, SandboxHandle, Snapshot, Value, json};

use crate::support::*;

/// Converts a string or `{"hex": ..}` to bytes.
fn to_bytes(value: &Value) -> Vec<u8> {
    let Some(hex) = value["hex"].as_str() else { return text(value).into() };
    (0..hex.len())
        .step_by(2)
        .map(|index| u8::from_str_radix(&hex[index..index + 2], 16).unwrap())
        .collect()
}

fn result_to_json(result: &cagekit::RichResult) -> Value {
    let to_json = |data: &cagekit::MimeData| match data.as_bytes() {
        Some(bytes) => to_hex(bytes),
        None => data.as_json().cloned().unwrap_or_else(|| json!(data.as_text())),
    };
    result.iter().map(|(mime_type, data)| (mime_type.clone(), to_json(data))).collect()
}

fn to_hex(bytes: &[u8]) -> Value {
    let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    json!({ "hex": digits })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn strings(value: &Value) -> Vec<&str> {
    value.as_array().unwrap().iter().map(text).collect()
}

/// Whether a result matches a step's `gives`. Objects may have more members than are expected.
fn matches_expected(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::String(actual), Value::Object(_)) => actual.contains(text(&expected["has"])),
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(name, expected)| {
                actual.get(name).is_some_and(|member| matches_expected(member, expected))
            })
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual
                    .iter()
                    .zip(expected)
                    .all(|(item, expected_item)| matches_expected(item, expected_item))
        }
        _ => actual == expected,
    }
}

async fn run(sandbox: &SandboxHandle, command: &Value, options: &Value) -> Result<Value> {
    let mut run = match command {
        Value::Array(_) => sandbox.run(strings(command)),
        script => sandbox.run(text(script)),
    };
    for (name, value) in options.as_object().into_iter().flatten() {
        run = match &**name {
            "check" => run.check(value == true),
            "cwd" => run.cwd(text(value)),
            "env" => {
                for (variable, setting) in value.as_object().unwrap() {
                    run = run.env(variable, text(setting));
                }
                run
            }
            "max_output" => run.max_output(text(value)),
            "stdin" => run.stdin(to_bytes(value)),
            "timeout" => run.timeout(text(value)),
            "user" => run.user(text(value)),
            _ => panic!("{name}"),
        };
    }

    let output = run.await?;
    Ok(json!({
        "success": output.success(),
        "exit_code": output.exit_code,
        "signal": output.signal,
        "limit": output.limit,
        "stdout": output.stdout_text(),
        "stderr": output.stderr_text(),
        "stdout_bytes": to_hex(&output.stdout),
        "truncated": output.truncated,
        "timed_out": output.timed_out,
        "denials": output.denials,
    }))
}

/// Makes a step's call, and returns its result as JSON.
async fn call(
    sandbox: &mut SandboxHandle,
    last_snapshot: &mut Option<Snapshot>,
    step: &Value,
) -> Result<Value> {
    let args = &step["args"];
    let options = &step["with"];
    let files = sandbox.files();
    let first_argument = args[0].as_str().unwrap_or_default();
    let is_recursive = options["recursive"] == true;
    let id = args[0].as_u64().unwrap_or_default() as u32;
    Ok(match text(&step["call"]) {
        "id" => json!(sandbox.id()),
        "workdir" => json!(sandbox.workdir()),
        "enforcement" => json!(sandbox.enforcement()),
        "is_closed" => json!(sandbox.is_closed()),
        "pause" => json!(sandbox.pause().await?),
        "resume" => json!(sandbox.resume().await?),
        "is_paused" => json!(sandbox.is_paused()),
        "usage" => json!(sandbox.usage().await?),
        "run" => run(sandbox, &args[0], options).await?,
        "run_code" => {
            let language = options["language"].as_str().unwrap_or("python");
            let context = options["context"].as_str().unwrap_or("default");
            let cell = sandbox.run_code(first_argument).language(language).context(context).await?;
            let results: Vec<Value> = cell.results.iter().map(result_to_json).collect();
            json!({
                "value": cell.value, "stdout": cell.stdout, "results": results,
                "error": cell.error, "state_lost": cell.state_lost,
            })
        }
        "close_context" => json!(sandbox.close_context(first_argument).await?),
        "install" => sandbox.install(strings(&args[0]), Manager::Pip).await?.summary(),
        "files.write" => json!(files.write(first_argument, to_bytes(&args[1])).await?),
        "files.read" => to_hex(&files.read(first_argument).await?),
        "files.read_text" => match options["encoding"].as_str() {
            Some(encoding) => json!(files.read_text_as(first_argument, encoding).await?),
            None => json!(files.read_text(first_argument).await?),
        },
        "files.stat" => json!({ "size": files.stat(first_argument).await?.size }),
        "files.list" => {
            let listing = if is_recursive {
                files.list_recursive(first_argument).await
            } else {
                files.list(first_argument).await
            };
            let entries = listing?.into_iter();
            entries
                .map(|entry| json!({ "path": entry.path, "kind": entry.kind, "size": entry.size }))
                .collect()
        }
        "files.edit" => {
            let mut edit = Edit::new(text(&args[1]), text(&args[2]));
            edit.all = options["replace_all"] == true;
            edit.encoding = options["encoding"].as_str();
            json!(files.edit_with(first_argument, edit).await?)
        }
        "files.search" => {
            let ignore_case = options["ignore_case"] == true;
            json!(files.search(first_argument).ignore_case(ignore_case).await?.matches)
        }
        "files.remove" if is_recursive => json!(files.remove_recursive(first_argument).await?),
        "files.remove" => json!(files.remove(first_argument).await?),
        "processes.start" => json!(sandbox.processes().start(first_argument).await?),
        "processes.read" => json!(sandbox.processes().read(id, text(&options["wait"])).await?),
        "processes.kill" => json!(sandbox.processes().kill(id).await?),
        "snapshot" => {
            let taken = last_snapshot.insert(sandbox.snapshot().await?);
            json!({ "entries": taken.entries, "bytes": taken.bytes })
        }
        "diff" => json!(sandbox.diff(last_snapshot.as_ref().unwrap()).await?),
        "restore" => json!(sandbox.restore(last_snapshot.as_ref().unwrap()).await?),
        "fork" => {
            *sandbox = sandbox.fork().await?;
            Value::Null
        }
        "tool_definitions" => json!(sandbox.tool_definitions()),
        "call_tool" => json!(sandbox.call_tool(first_argument, args[1].clone()).await?),
        "audit_log" => json!(sandbox.audit_log().await?),
        "close" => json!(sandbox.close().await?),
        other => panic!("{other}"),
    })
}

/// Asserts that a result succeeded or failed as the step says. Returns the value of a success.
fn check_outcome<T>(result: Result<T>, step: &Value) -> Option<T> {
    match (result, step["fails"].as_str()) {
        (Ok(actual), None) => return Some(actual),
        (Err(error), Some(code)) if error.code() == code => {
            let expected_text = step["says"].as_str().unwrap_or_default();
            assert!(error.to_string().contains(expected_text), "{step}: {error}");
        }
        (result, _) => panic!("{step}: {:?}", result.err()),
    }
    None
}

/// Whether this sandbox has the capability that the step `needs`, if it names one. The sandboxes of
/// the Python and Node suites have them all.
fn can_run(step: &Value) -> bool {
    match step["needs"].as_str() {
        None => true,
        Some("OwnRoot") => has(OwnRoot),
        Some("TransparentRoute") => has(TransparentRoute),
        Some(unknown) => panic!("a step needs the unknown capability {unknown}"),
    }
}

#[tokio::test]
async fn every_case_in_the_shared_table_passes() {
    let store = tempfile::tempdir().unwrap();
    for case in serde_json::from_str::<Vec<Value>>(include_str!("../cases.json")).unwrap() {
        let starting = async {
            let policy = Policy::from_value(case["options"].clone())?;
            let names_backend = policy.backend.is_some();
            let builder = Builder::from(policy).snapshot_store(store.path());
            let builder = if names_backend { builder } else { with_test_backend(builder) };
            try_start(builder).await
        };
        let Some(mut sandbox) = check_outcome(starting.await, &case) else { continue };
        let mut last_snapshot = None;
        for step in case["steps"].as_array().unwrap() {
            if !can_run(step) {
                continue;
            }
            let actual = check_outcome(call(&mut sandbox, &mut last_snapshot, step).await, step);
            if let (Some(actual), Some(expected)) = (actual, step.get("gives")) {
                assert!(matches_expected(&actual, expected), "{step}: {actual}");
            }
        }
        sandbox.close().await.unwrap();
    }
}
