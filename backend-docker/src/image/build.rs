//! Runs `build_script` in an image, once.

use std::pin::pin;

use bollard::container::AttachContainerResults;
use bollard::errors::Error as ApiError;
use cagekit_core::text::inert;
use cagekit_core::{Error, Phase, Progress, Result};
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;

use crate::container::{self, Container};
use crate::daemon::Daemon;
use crate::errors::{failed, status, words};
use crate::image::cache_lock::Turn;
use crate::{Docker, cache_key, image};

/// The script comes on standard input, since an argument would stay in the image's settings with
/// any credential in it. It is read whole, so that none of its commands can swallow the rest.
const READER: &str = "while IFS= read -r cagekit_line; do cagekit_script=\"$cagekit_script\
                      $cagekit_line\n\"; done; eval \"$cagekit_script\"";

/// How much of the output an error shows, and the longest line that is reported whole.
const KEPT_BYTES: usize = 8192;

/// The id of the image that `script` makes of `base`.
pub(crate) async fn build(
    backend: &Docker,
    daemon: &Daemon,
    base: &str,
    script: &str,
    rebuild: bool,
) -> Result<String> {
    let tag = format!("build-{}", cache_key(&[base, script]));
    if !rebuild && let Some(id) = image::cached(daemon, &tag).await? {
        return Ok(id);
    }
    let _turn = Turn::take(&tag).await;
    if !rebuild && let Some(id) = image::cached(daemon, &tag).await? {
        return Ok(id);
    }
    let mut body = container::running(base, &["/bin/sh", "-ec", READER, "build_script"]);
    body.user = Some("0:0".to_owned());
    let container = Container::create(daemon, body).await.map_err(failed("preparing the build"))?;
    let built = async {
        run(backend, &container, script).await?;
        container.commit(&tag).await.map_err(failed("saving the built image"))
    };
    container.finish(built.await).await
}

async fn run(backend: &Docker, container: &Container, script: &str) -> Result<()> {
    let AttachContainerResults { mut output, mut input } =
        container.start().await.map_err(not_started)?;
    let send = async {
        input.write_all(format!("{script}\n").as_bytes()).await?;
        input.shutdown().await
    };
    let mut log = Log { backend, line: Vec::new(), tail: Vec::new() };
    let receive = async {
        while let Some(Ok(piece)) = output.next().await {
            log.add(piece.as_ref());
        }
        log.end_line();
    };
    let (sent, ()) = tokio::join!(send, receive);
    let running = failed("running `build_script`");
    match pin!(container.api.wait_container(&container.name, None)).next().await {
        Some(Ok(exit)) if exit.status_code == 0 => sent.map_err(|error| running(error.into())),
        Some(Ok(exit)) => Err(log.failure(exit.status_code)),
        Some(Err(ApiError::DockerContainerWaitError { code, .. })) => Err(log.failure(code)),
        Some(Err(error)) => Err(running(error)),
        None => Err(running(std::io::Error::other("the daemon hung up").into())),
    }
}

fn not_started(error: ApiError) -> Error {
    match words(&error) {
        why if status(&error).is_some() && why.contains("/bin/sh") => Error::config(
            format!("`build_script` cannot be started: {why}"),
            "use an image that has /bin/sh",
        ),
        _ => failed("starting `build_script`")(error),
    }
}

/// Reports the script's output by lines, and keeps its end.
struct Log<'a> {
    backend: &'a Docker,
    line: Vec<u8>,
    tail: Vec<u8>,
}

impl Log<'_> {
    fn add(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match byte {
                b'\n' | b'\r' => self.end_line(),
                _ => self.line.push(byte),
            }
            if self.line.len() >= KEPT_BYTES {
                self.end_line();
            }
        }
        self.tail.extend_from_slice(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(KEPT_BYTES));
    }

    fn end_line(&mut self) {
        if !self.line.is_empty() {
            let line = inert(&String::from_utf8_lossy(&self.line));
            self.backend.tell(&Progress::new(Phase::Build, line));
            self.line.clear();
        }
    }

    fn failure(&self, code: i64) -> Error {
        let output = match inert(String::from_utf8_lossy(&self.tail).trim()) {
            output if output.is_empty() => "no output".to_owned(),
            output => format!("this output:\n{output}\n"),
        };
        Error::config(
            format!("`build_script` exited with status {code} and {output}"),
            "correct the script, which runs as root under `/bin/sh -e`",
        )
    }
}
