//! Calls of many kinds, each of which checks its own result.

use std::time::Duration;

use cagekit::{Result, SandboxHandle, json};
use fastrand::Rng;
use tokio::io::AsyncReadExt;

/// A wrong result is a panic. `job` tells this call's bytes and file from every other's.
pub(crate) async fn checked_call(
    sandbox: &SandboxHandle,
    job: usize,
    dice: &mut Rng,
) -> Result<()> {
    // One in 50 is larger than a window.
    let size = if dice.u32(..50) == 0 { dice.usize(..1 << 20) } else { dice.usize(..2000) };
    let mut bytes = vec![0; size];
    dice.fill(&mut bytes);
    match dice.u32(..100) {
        0..35 => {
            let code = dice.i32(0..100);
            let output =
                sandbox.run(format!("echo {job}; echo not {job} >&2; exit {code}")).await?;
            let expected = (format!("{job}\n").into(), format!("not {job}\n").into(), code);
            assert_eq!((output.stdout, output.stderr, output.exit_code), expected);
        }
        35..55 => assert!(sandbox.run(["cat"]).stdin(bytes.clone()).await?.stdout == bytes),
        55..75 => {
            let (files, name) = (sandbox.files(), job.to_string());
            files.write(&name, &bytes).await?;
            assert!(files.read(&name).await? == bytes);
            files.remove(&name).await?;
        }
        75..88 => {
            let command = json!({ "command": format!("echo =$(({job} + 1))=") });
            let result = sandbox.call_tool("shell_exec", command).await?;
            assert!(result.text.contains(&format!("={}=", job + 1)), "{result:?}");
        }
        88..98 => {
            let mut process = sandbox.spawn("read word; echo $word$word").await?;
            process.write(format!("{job}\n")).await?;
            let mut answer = String::new();
            let read = process.stdout.take().unwrap().read_to_string(&mut answer).await;
            assert_eq!(process.wait().await?.exit_code, 0);
            read.map_err(|error| error.downcast::<cagekit::Error>().unwrap())?;
            assert_eq!(answer, format!("{job}{job}\n"));
        }
        _ => {
            let run = sandbox.run("setsid sleep 2000 & sleep 2000");
            assert!(run.timeout(Duration::from_millis(dice.u64(1..30))).await?.timed_out);
        }
    }
    Ok(())
}
