//! Runs the manual's Rust samples. Each is copied here word for word, and `every_sample_is_here`
//! fails if one is missing or differs. Those that need a server are in `remote/samples.rs` instead.
//!
//! The Python and Node packages' tests run the samples in other languages.

#![allow(unused_variables, unused_mut, reason = "a sample shows what a call gives")]

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use cagekit::audit::{Key, Verifier};
use cagekit::policy::Secret;
use cagekit::{Manager, SandboxHandle};

type Outcome = Result<(), Box<dyn Error>>;

const SECRET: &str = "a canary that is the key to a log";

mod readme {
    #[tokio::main]
    async fn main() -> cagekit::Result<()> {
        let sandbox = cagekit::builder().memory("512MiB").start().await?;
        println!("{}", sandbox.run("echo $((6 * 7))").await?.stdout_text());
        sandbox.close().await
    }

    pub(crate) const MAIN: fn() -> cagekit::Result<()> = main;
}

async fn first_calls() -> Outcome {
    let sandbox = cagekit::builder().memory("512MiB").start().await?;

    sandbox.files().write("main.py", "print(6 * 7)").await?;
    assert_eq!(sandbox.run("python3 main.py").await?.stdout_text(), "42\n");

    // A model calls tools by name, and reads the answer as text.
    let result = sandbox.call_tool("shell_exec", r#"{"command": "rm -rf /"}"#).await?;
    assert!(result.is_error);

    sandbox.close().await?;
    Ok(())
}

async fn commands(sandbox: &SandboxHandle) -> Outcome {
    let output = sandbox.run(["sort", "-r"]).stdin("a\nb\n").timeout("5s").await?;
    let mut server = sandbox.spawn("python3 -m http.server").await?;

    assert_eq!(output.stdout_text(), "b\na\n");
    Ok(())
}

async fn code(sandbox: &SandboxHandle) -> Outcome {
    sandbox.run_code("x = 6").await?;
    let python = sandbox.run_code("x * 7").await?;
    let node = sandbox.run_code("await Promise.resolve(1)").language("node").await?;
    sandbox.install(["numpy"], Manager::Pip).await?;

    assert_eq!((python.value, node.value), (Some("42".into()), Some("1".into())));
    Ok(())
}

async fn encodings(sandbox: &SandboxHandle) -> Outcome {
    let files = sandbox.files();
    files.write("menu", b"caf\xe9 2").await?;
    files.edit_with("menu", cagekit::Edit::new("2", "3 €").encoding("windows-1252")).await?;
    assert_eq!(files.read_text_as("menu", "windows-1252").await?, "café 3 €");
    Ok(())
}

async fn pausing(sandbox: &SandboxHandle) -> Outcome {
    sandbox.pause().await?;
    let snapshot = sandbox.snapshot().await?; // No file changes while this is taken.
    sandbox.resume().await?;

    let usage = sandbox.usage().await?;
    println!("{:.1} s, and at most {} bytes", usage.cpu_seconds, usage.peak_memory_bytes);
    Ok(())
}

async fn pools() -> Outcome {
    let pool = cagekit::builder().lifetime("10min").pool(4).await?.max_concurrent(16);
    let sandbox = pool.acquire().await?;

    assert!(sandbox.run("true").await?.success());
    Ok(())
}

async fn narrowing() -> Outcome {
    let request = serde_json::from_str(r#"{"memory": "256MiB", "network": ["api.github.com"]}"#)?;
    let sandbox = cagekit::builder().profile("coding-agent").narrow(request)?.start().await?;

    assert_eq!(sandbox.policy().memory.to_string(), "256MiB");
    Ok(())
}

async fn snapshots(sandbox: &SandboxHandle) -> Outcome {
    let snapshot = sandbox.snapshot().await?;
    sandbox.run("echo draft > notes.txt").await?;
    println!("{}", sandbox.diff(&snapshot).await?.patch);
    sandbox.restore(&snapshot).await?;

    let copy = sandbox.fork().await?;
    let later = cagekit::builder().snapshot(&snapshot).start().await?;

    assert!(copy.files().stat("notes.txt").await.is_err());
    Ok(())
}

async fn audit_file() -> Outcome {
    let sandbox = cagekit::builder()
        .audit("log.db")
        .audit_key(Secret::from_env("AUDIT_KEY")) // optional
        .start()
        .await?;
    sandbox.run("echo hello").await?;
    for record in sandbox.audit_log().await? {
        println!("{record}"); // one line, safe in a terminal
    }

    let secret = SECRET.as_bytes();
    sandbox.close().await?;
    let saved_head = Verifier::new().key(Key::new(secret)).file("log.db")?.head.ok_or("empty")?;

    let verified = Verifier::new().key(Key::new(secret)).head(saved_head).file("log.db")?;
    println!("{} records", verified.records);

    assert_eq!(verified.records, 4);
    Ok(())
}

async fn send_to_collector(line: &str) -> std::io::Result<()> {
    fs::write("collected", line)
}

async fn audit_callback() -> Outcome {
    let sink = cagekit::audit::from_fn(|record| async move {
        send_to_collector(record.as_json()).await?;
        Ok(())
    });

    cagekit::builder().audit_sink(sink).start().await?.close().await?;
    assert!(fs::read_to_string("collected")?.contains("closed"));
    Ok(())
}

#[tokio::main]
async fn run_fragments() -> Outcome {
    // The system has numpy, so pip needs no index.
    let sandbox = cagekit::builder().env("PIP_NO_INDEX", "1").start().await?;
    first_calls().await?;
    commands(&sandbox).await?;
    code(&sandbox).await?;
    encodings(&sandbox).await?;
    pausing(&sandbox).await?;
    snapshots(&sandbox).await?;
    pools().await?;
    narrowing().await?;
    audit_file().await?;
    audit_callback().await
}

#[test]
fn the_samples_run() -> Outcome {
    if env::var("AUDIT_KEY").is_ok_and(|key| key == SECRET) {
        readme::MAIN()?;
        return run_fragments();
    }

    // The samples write to the current folder and the snapshot store, so this test runs itself again
    // in a child process that has a temporary folder for both.
    let folder = tempfile::tempdir()?;
    let status = Command::new(env::current_exe()?)
        .arg("the_samples_run")
        .current_dir(&folder)
        .env("XDG_DATA_HOME", folder.path())
        .env("AUDIT_KEY", SECRET)
        .status()?;

    assert!(status.success());
    assert!(folder.path().join("collected").exists());
    Ok(())
}

/// The README, the reference pages and the guides.
fn manual_pages() -> std::io::Result<Vec<PathBuf>> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = vec![top.join("README.md")];
    for folder in ["docs", "docs/guides"] {
        for entry in fs::read_dir(top.join(folder))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "md") {
                pages.push(path);
            }
        }
    }
    Ok(pages)
}

fn without_whitespace(code: &str) -> String {
    code.split_whitespace().collect()
}

#[test]
fn every_sample_is_here() -> Outcome {
    let copies =
        without_whitespace(concat!(include_str!("samples.rs"), include_str!("remote/samples.rs")));
    let mut sample_count = 0;
    for page in manual_pages()? {
        let text = fs::read_to_string(page)?;
        for sample in text.split("```").filter_map(|block| block.strip_prefix("rust\n")) {
            let is_here = copies.contains(&without_whitespace(sample));
            assert!(is_here, "add this to {}:\n{sample}", file!());
            sample_count += 1;
        }
    }
    assert_ne!(sample_count, 0);
    Ok(())
}
