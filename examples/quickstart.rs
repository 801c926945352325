//! Runs some Python in a sandbox, then watches the sandbox refuse a host file and a connection.

use std::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sandbox = cagekit::builder().memory("512MiB").start().await?;

    sandbox.files().write("main.py", "print(6 * 7)").await?;
    let output = sandbox.run("python3 main.py").check(true).await?;
    println!("main.py printed: {}", output.stdout_text().trim());

    // This program can read its own file and reach its own server. The sandbox can do neither.
    let host_file = tempfile::NamedTempFile::new()?;
    let read = sandbox.run(["cat", &host_file.path().to_string_lossy()]).await?;
    assert!(!read.success());
    println!("reading a host file was refused: {}", last_line(&read));

    let server = TcpListener::bind("127.0.0.1:0")?;
    let port = server.local_addr()?.port();
    let script = format!("import socket; socket.create_connection(('127.0.0.1', {port}))");
    let connect = sandbox.run(["python3", "-c", &script]).await?;
    assert!(!connect.success());
    println!("connecting to the host was refused: {}", last_line(&connect));

    println!("\nEnforcement:\n{}", sandbox.enforcement());

    sandbox.close().await?;
    println!("Audit trail:");
    for record in sandbox.audit_log().await? {
        println!("{record}");
    }
    Ok(())
}

fn last_line(output: &cagekit::Output) -> String {
    output.stderr_text().lines().last().unwrap_or_default().to_owned()
}
