//! Calls of many kinds, each of which checks its own result.

use std::time::Duration;

use cagekit::{Result, SandboxHandle, json};
use fastrand::Rng;
use tokio::io::AsyncReadExt;

/// Makes one random call, and panics if its result is wrong. `job` makes this call's output and
/// file name differ from those of every other call.
pub(crate) async fn checked_call(sandbox: &SandboxHandle, job: usize, rng: &mut Rng) -> Result<()> {
    // One call in 50 has up to 1 MiB of data, which can exceed the protocol's flow-control window.
    let size = if rng.u32(..50) == 0 { rng.usize(..1 << 20) } else { rng.usize(..2000) };
    let mut bytes = vec![0; size];
    rng.fill(&mut bytes);
    match rng.u32(..100) {
        0..35 => {
            let code = rng.i32(0..100);
            let output =
                sandbox.run(format!("echo {job}; echo not {job} >&2; exit {code}")).await?;
            let expected = (format!("{job}\n").into(), format!("not {job}\n").into(), code);
            assert_eq!((output.stdout, output.stderr, output.exit_code), expected);
        }
        35..55 => assert!(sandbox.run(["cat"]).stdin(bytes.clone()).await?.stdout == bytes),
        55..75 => {
            let files = sandbox.files();
            let name = job.to_string();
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
            let mut reply = String::new();
            let read = process.stdout.take().unwrap().read_to_string(&mut reply).await;
            assert_eq!(process.wait().await?.exit_code, 0);
            read.map_err(|error| error.downcast::<cagekit::Error>().unwrap())?;
            assert_eq!(reply, format!("{job}{job}\n"));
        }
        _ => {
            let run = sandbox.run("setsid sleep 2000 & sleep 2000");
            assert!(run.timeout(Duration::from_millis(rng.u64(1..30))).await?.timed_out);
        }
    }
    Ok(())
}
