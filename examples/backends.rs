//! Runs one program on every backend. Only the backend's name changes.
//!
//! The optional argument names the Docker image, which must have `python3`.

const PROGRAM: &str =
    "import os, platform; print(6 * 7, 'in', os.getcwd(), 'on', platform.release())";

#[tokio::main]
async fn main() -> cagekit::Result<()> {
    for backend in ["landlock", "docker", "gvisor"] {
        let mut builder = cagekit::builder().backend(backend).memory("256MiB");
        if backend == "docker"
            && let Some(image) = std::env::args().nth(1)
        {
            builder = builder.image(image);
        }
        let sandbox = builder.file("main.py", PROGRAM).start().await?;
        let output = sandbox.run("python3 main.py").check(true).await?;
        println!("{backend}: {}{}", output.stdout_text(), sandbox.enforcement());
        sandbox.close().await?;
    }
    Ok(())
}
