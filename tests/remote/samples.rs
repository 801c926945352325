//! The manual's Rust samples that need a server. Each is copied here word for word.

use crate::support::{Server, TOKEN};

#[tokio::test]
async fn connecting() -> cagekit::Result<()> {
    let running = Server::start(&[]);
    let (url, token) = (&running.url, TOKEN);

    let server = cagekit::connect(url).token(token);
    let sandbox = server.clone().profile("default").await?;
    sandbox.run_code("x = 6").await?;
    sandbox.detach()?;

    let again = server.id(sandbox.id()).await?;
    assert_eq!(again.run_code("x * 7").await?.value.as_deref(), Some("42"));
    again.close().await?;
    Ok(())
}
