//! Lets a sandbox use one server with a token that it cannot read, and shows a refusal.

use cagekit::Secret;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

/// Stands in for an API. It answers with the authorization that it got.
async fn serve(listener: TcpListener) -> std::io::Result<()> {
    loop {
        let mut client = BufReader::new(listener.accept().await?.0).lines();
        let mut login = String::new();
        while let Some(line) = client.next_line().await?.filter(|line| !line.is_empty()) {
            if line.starts_with("Authorization") {
                login = line;
            }
        }
        println!("the server got:   {login}");
        client.get_mut().write_all(format!("HTTP/1.0 200 OK\r\n\r\n{login}").as_bytes()).await?;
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
