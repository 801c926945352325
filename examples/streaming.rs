//! Watches a command's output as it comes, and talks to a process that keeps running.

use tokio::io::{AsyncBufReadExt, BufReader};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sandbox = cagekit::builder().start().await?;

    let counting = sandbox
        .run("n=0; while :; do n=$((n + 1)); echo tick $n; sleep 0.2; done")
        .on_stdout(|text| print!("{text}"))
        .timeout("1s")
        .await?;
    println!("timed out: {}", counting.timed_out);

    let mut shouter = sandbox.spawn(["sed", "-u", "s/$/!/"]).await?;
    let mut replies = BufReader::new(shouter.stdout.take().ok_or("no stdout")?).lines();
    for word in ["hello", "goodbye"] {
        shouter.write(format!("{word}\n")).await?;
        println!("{}", replies.next_line().await?.ok_or("it ended early")?);
    }
    shouter.close_stdin();
    println!("exit code: {}", shouter.wait().await?.exit_code);

    Ok(sandbox.close().await?)
}
