//! Lets a sandbox use one server with a token that it cannot read, and shows a refusal.

use cagekit::Secret;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

/// A stand-in for an API, which replies with the `Authorization` header that it received.
async fn serve(listener: TcpListener) -> std::io::Result<()> {
    loop {
        let mut client = BufReader::new(listener.accept().await?.0).lines();
        let mut authorization = String::new();
        while let Some(line) = client.next_line().await?.filter(|line| !line.is_empty()) {
            if line.starts_with("Authorization") {
                authorization = line;
            }
        }
        println!("the server got:   {authorization}");
        client
            .get_mut()
            .write_all(format!("HTTP/1.0 200 OK\r\n\r\n{authorization}").as_bytes())
            .await?;
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let api = format!("api.test:{}", listener.local_addr()?.port());
    tokio::spawn(serve(listener));

    let sandbox = cagekit::builder()
        .network([&api])
        .pinned_host("api.test", "127.0.0.1")
        .secret("TOKEN", Secret::value("the-real-token"), ["api.test"])
        .start()
        .await?;

    print!("the sandbox has:  {}", sandbox.run("echo $TOKEN").await?.stdout_text());
    let request = format!("curl -sS -H \"Authorization: Bearer $TOKEN\" http://{api}/");
    println!("the reply inside: {}", sandbox.run(request).check(true).await?.stdout_text());
    for denial in sandbox.run("curl http://elsewhere.test/").await?.denials {
        println!("{denial}");
    }
    Ok(sandbox.close().await?)
}
