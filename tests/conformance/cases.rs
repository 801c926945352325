//! `tests/cases.json`, the table that Python and Node run too.
//!
//! A step makes a `call` with `args`, and options under `with`. It `gives` at least those members,
//! or `fails` with a code and `says` some words. `{"hex": ..}` is bytes, and `{"has": ..}` is text
//! with that in it. `diff` and `restore` take the last snapshot, and steps after `fork` use the fork.

use cagekit::{Builder, Edit, Manager, Policy, Result, SandboxHandle, Snapshot, Value, json};

use crate::support::*;

fn bytes(value: &Value) -> Vec<u8> {
    let Some(hex) = value["hex"].as_str() else { return text(value).into() };
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn hex(bytes: &[u8]) -> Value {
    json!({ "hex": bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>() })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn words(value: &Value) -> Vec<&str> {
    value.as_array().unwrap().iter().map(text).collect()
}

fn fits(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (Value::String(found), Value::Object(_)) => found.contains(text(&wanted["has"])),
        (Value::Object(found), Value::Object(wanted)) => {
            wanted.iter().all(|(name, wanted)| found.get(name).is_some_and(|it| fits(it, wanted)))
        }
        (Value::Array(found), Value::Array(wanted)) => {
            found.len() == wanted.len() && found.iter().zip(wanted).all(|(a, b)| fits(a, b))
        }
        _ => found == wanted,
    }
}

async fn run(sandbox: &SandboxHandle, command: &Value, with: &Value) -> Result<Value> {
    let mut run = match command {
        Value::Array(_) => sandbox.run(words(command)),
        script => sandbox.run(text(script)),
    };
    for (name, value) in with.as_object().into_iter().flatten() {
        run = match &**name {
            "check" => run.check(value == true),
            "cwd" => run.cwd(text(value)),
            "env" => value.as_object().unwrap().iter().fold(run, |it, (a, b)| it.env(a, text(b))),
            "max_output" => run.max_output(text(value)),
            "stdin" => run.stdin(bytes(value)),
            "timeout" => run.timeout(text(value)),
            _ => panic!("{name}"),
        };
    }
    let it = run.await?;
    Ok(json!({
        "success": it.success(), "exit_code": it.exit_code, "signal": it.signal, "limit": it.limit,
        "stdout": it.stdout_text(), "stderr": it.stderr_text(), "stdout_bytes": hex(&it.stdout),
        "truncated": it.truncated, "timed_out": it.timed_out, "denials": it.denials,
    }))
}

async fn call(it: &mut SandboxHandle, kept: &mut Option<Snapshot>, step: &Value) -> Result<Value> {
    let args = &step["args"];
    let with = &step["with"];
    let files = it.files();
    let first = args[0].as_str().unwrap_or_default();
    let is_recursive = with["recursive"] == true;
    let id = args[0].as_u64().unwrap_or_default() as u32;
    Ok(match text(&step["call"]) {
        "id" => json!(it.id()),
        "workdir" => json!(it.workdir()),
        "enforcement" => json!(it.enforcement()),
        "is_closed" => json!(it.is_closed()),
        "run" => run(it, &args[0], with).await?,
        "run_code" => {
            let language = with["language"].as_str().unwrap_or("python");
            let cell = it.run_code(first).language(language).await?;
            json!({
                "value": cell.value, "stdout": cell.stdout,
                "error": cell.error, "state_lost": cell.state_lost,
            })
        }
        "install" => it.install(words(&args[0]), Manager::Pip).await?.summary(),
        "files.write" => json!(files.write(first, bytes(&args[1])).await?),
        "files.read" => hex(&files.read(first).await?),
        "files.read_text" => match with["encoding"].as_str() {
            Some(encoding) => json!(files.read_text_as(first, encoding).await?),
            None => json!(files.read_text(first).await?),
        },
        "files.stat" => json!({ "size": files.stat(first).await?.size }),
        "files.list" => {
            let listing = if is_recursive {
                files.list_recursive(first).await
            } else {
                files.list(first).await
            };
            let entries = listing?.into_iter();
            entries.map(|it| json!({ "path": it.path, "kind": it.kind, "size": it.size })).collect()
        }
        "files.edit" => {
            let mut edit = Edit::new(text(&args[1]), text(&args[2]));
            edit.all = with["replace_all"] == true;
            edit.encoding = with["encoding"].as_str();
            json!(files.edit_with(first, edit).await?)
        }
        "files.search" => {
            json!(files.search(first).ignore_case(with["ignore_case"] == true).await?.matches)
        }
        "files.remove" if is_recursive => json!(files.remove_recursive(first).await?),
        "files.remove" => json!(files.remove(first).await?),
        "processes.start" => json!(it.processes().start(first).await?),
        "processes.read" => json!(it.processes().read(id, text(&with["wait"])).await?),
        "processes.kill" => json!(it.processes().kill(id).await?),
        "snapshot" => {
            let taken = kept.insert(it.snapshot().await?);
            json!({ "entries": taken.entries, "bytes": taken.bytes })
        }
        "diff" => json!(it.diff(kept.as_ref().unwrap()).await?),
        "restore" => json!(it.restore(kept.as_ref().unwrap()).await?),
        "fork" => {
            *it = it.fork().await?;
            Value::Null
        }
        "tool_definitions" => json!(it.tool_definitions()),
        "call_tool" => json!(it.call_tool(first, args[1].clone()).await?),
        "audit_log" => json!(it.audit_log().await?),
        "close" => json!(it.close().await?),
        other => panic!("{other}"),
    })
}

fn check<T>(result: Result<T>, step: &Value) -> Option<T> {
    match (result, step["fails"].as_str()) {
        (Ok(found), None) => return Some(found),
        (Err(error), Some(code)) if error.code() == code => {
            let words = step["says"].as_str().unwrap_or_default();
            assert!(error.to_string().contains(words), "{step}: {error}");
        }
        (result, _) => panic!("{step}: {:?}", result.err()),
    }
    None
}

/// A step may name a capability that it needs. The other languages' sandboxes have them all.
fn can_run(step: &Value) -> bool {
    match step["needs"].as_str() {
        None => true,
        Some("OwnRoot") => has(OwnRoot),
        Some("TransparentRoute") => has(TransparentRoute),
        Some(unknown) => panic!("a step needs the unknown capability {unknown}"),
    }
}

#[tokio::test]
async fn the_table_that_every_language_runs() {
    let store = tempfile::tempdir().unwrap();
    for case in serde_json::from_str::<Vec<Value>>(include_str!("../cases.json")).unwrap() {
        let starting = async {
            let policy = Policy::from_value(case["options"].clone())?;
            let chosen = policy.backend.is_some();
            let builder = Builder::from(policy).snapshot_store(store.path());
            if chosen { builder } else { for_the_backend(builder) }.start().await
        };
        let (Some(mut sandbox), mut kept) = (check(starting.await, &case), None) else { continue };
        for step in case["steps"].as_array().unwrap() {
            if !can_run(step) {
                continue;
            }
            let found = check(call(&mut sandbox, &mut kept, step).await, step);
            if let (Some(found), Some(wanted)) = (found, step.get("gives")) {
                assert!(fits(&found, wanted), "{step}: {found}");
            }
        }
        sandbox.close().await.unwrap();
    }
}
