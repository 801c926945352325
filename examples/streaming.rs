//! Watches a command's output as it comes, and talks to a process that keeps running.

use tokio::io::{AsyncBufReadExt, BufReader};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sandbox = cagekit::builder().start().await?;

    // This command never ends by itself, so the timeout stops it.
    let counting = sandbox
        .run("n=0; while :; do n=$((n + 1)); echo tick $n; sleep 0.2; done")
        .on_stdout(|text| print!("{text}"))
        .timeout("1s")
        .await?;
    println!("timed out: {}", counting.timed_out);

    // `sed` adds an exclamation mark to each line that it is sent.
    let mut sed = sandbox.spawn(["sed", "-u", "s/$/!/"]).await?;
    let mut replies = BufReader::new(sed.stdout.take().ok_or("no stdout")?).lines();
    for word in ["hello", "goodbye"] {
        sed.write(format!("{word}\n")).await?;
        println!("{}", replies.next_line().await?.ok_or("sed ended early")?);
    }
    sed.close_stdin();
    println!("exit code: {}", sed.wait().await?.exit_code);

    Ok(sandbox.close().await?)
}
