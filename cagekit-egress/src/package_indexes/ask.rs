//! Asks a package client a question, inside a sandbox of its own.
//!
//! A client loads code from many places: a venv's `.pth` file may name the project's `src`. So it
//! runs with no network, none of the caller's variables, and nothing that a sandbox could write.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::sync::PerProcess;
use cagekit_core::{
    Backend, Command, Error, Files, Level, Output, Protection, Result, RunRequest, Sandbox,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::cache::{self, Cache};
use super::host_settings::Host;
use crate::proxy::listener::PROXY;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const MAX_REQUEST_LINE_BYTES: u64 = 1024;
/// How many programs of one name are tried. A version manager's shim does not run in a sandbox.
const MAX_PROGRAMS: usize = 3;

static ANSWERS: PerProcess<Cache<String>> = PerProcess::new();

/// The backends on which a client can be asked.
pub struct AskingBackends {
    /// The quickest one that shows the host's system, if this build has one.
    pub for_host: Option<Arc<dyn Backend>>,
    /// The one that the policy uses.
    pub own: Arc<dyn Backend>,
}

impl fmt::Debug for AskingBackends {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AskingBackends").field("own", &self.own.name()).finish_non_exhaustive()
    }
}

#[derive(Default, Hash)]
pub(super) struct Question {
    /// The ways to start the client, best first. Each is a program's name and its first arguments.
    pub(super) programs: &'static [&'static [&'static str]],
    pub(super) arguments: &'static [&'static str],
    pub(super) env: Vec<(&'static str, String)>,
    /// Files to put in its working folder.
    pub(super) files: Vec<(String, String)>,
    /// If set, this variable names a proxy, and the answer is the first line that the client sends
    /// there. Otherwise the answer is what the client prints.
    pub(super) proxy_variable: Option<&'static str>,
}

/// One way to put a question.
#[derive(Hash)]
struct Attempt {
    /// The host's program to bring in. Without one, it is the one that the sandbox itself would run.
    host_program: Option<PathBuf>,
    words: &'static [&'static str],
}

impl Host<'_> {
    pub(super) async fn ask(&self, question: &Question) -> Result<Arc<String>> {
        let attempts = self.attempts(question)?;
        let image = (&self.policy.image, &self.policy.build_script, &self.policy.rootfs);
        let key = cache::key((question, &attempts, image));
        let asking = async {
            let mut first_failure = None;
            for attempt in &attempts {
                match self.try_to_ask(question, attempt).await {
                    Ok(answer) => return Ok((answer, cache::LIFE)),
                    Err(error @ Error::Exhausted { .. }) => return Err(error),
                    Err(error) => first_failure = first_failure.or(Some(error)),
                }
            }
            Err(first_failure.unwrap_or_else(|| {
                let name = question.programs.first().and_then(|words| words.first()).unwrap_or(&"");
                self.cannot_follow(&format!(
                    "there is no `{name}` on `PATH` that the sandbox cannot write to"
                ))
            }))
        };
        ANSWERS.get().get_or_find(key, asking).await
    }

    fn attempts(&self, question: &Question) -> Result<Vec<Attempt>> {
        let mut attempts = Vec::new();
        for &words in question.programs {
            let programs = self.policy.trusted_programs(words.first().unwrap_or(&""))?;
            for program in programs.into_iter().take(MAX_PROGRAMS) {
                attempts.push(Attempt { host_program: Some(program), words });
            }
        }
        if !attempts.is_empty() || !self.policy.shows_host_system() {
            let inside =
                question.programs.iter().map(|&words| Attempt { host_program: None, words });
            attempts.extend(inside);
        }
        Ok(attempts)
    }

    async fn try_to_ask(&self, question: &Question, attempt: &Attempt) -> Result<String> {
        let mut argv =
            Vec::from_iter(attempt.words.iter().chain(question.arguments).map(|it| it.to_string()));
        let shown = argv.join(" ");
        let failed = |error: Error| match error {
            Error::Exhausted { .. } => error,
            _ => self.cannot_follow(&format!("`{shown}` cannot run in a sandbox ({error})")),
        };
        let started = match &attempt.host_program {
            Some(program) => {
                argv.splice(..1, [program.to_string_lossy().into_owned()]);
                self.start_with_host_program(&self.policy.for_asking(program).map_err(failed)?)
                    .await
            }
            None => self.backends.own.start(&self.policy.for_asking_inside()?).await,
        };
        let sandbox = started.map_err(failed)?;
        let answer = put(question, Command::new(argv), &*sandbox).await;
        sandbox.close().await.map_err(failed)?;
        match answer.map_err(failed)? {
            Answer::Text(text) => Ok(text),
            Answer::Ended(output) if output.timed_out => {
                Err(self.cannot_follow(&format!("`{shown}` did not end within {TIMEOUT:?}")))
            }
            Answer::Ended(output) => Err(self.cannot_follow(&format!(
                "`{shown}` gave no answer in a sandbox with only its own files (exit code {})",
                output.exit_code
            ))),
        }
    }

    async fn start_with_host_program(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        let started = match &self.backends.for_host {
            Some(backend) => backend.start(policy).await,
            None => {
                Err(Error::backend_unavailable("landlock", "it is not built in", "use an image"))
            }
        };
        match started {
            Err(Error::BackendUnavailable { .. }) if self.policy.shows_host_system() => {
                self.backends.own.start(policy).await
            }
            started => started,
        }
    }
}

enum Answer {
    Text(String),
    /// The client ended without one.
    Ended(Output),
}

async fn put(question: &Question, mut command: Command, sandbox: &dyn Sandbox) -> Result<Answer> {
    for protection in [Protection::Filesystem, Protection::Network] {
        if sandbox.enforcement().get(protection).level == Level::Absent {
            return Err(Error::config(format!("`{protection}` is absent"), "use another backend"));
        }
    }
    for (name, content) in &question.files {
        Files::new(sandbox).write(name, content).await?;
    }
    command.env.extend(question.env.iter().map(|(name, value)| (name.to_string(), value.clone())));
    command
        .env
        .extend(question.proxy_variable.map(|name| (name.into(), format!("http://{PROXY}"))));
    let mut request = RunRequest::new(command);
    request.timeout = Some(TIMEOUT);
    request.max_output = Some(MAX_OUTPUT_BYTES);

    if question.proxy_variable.is_some() {
        return first_line_to_proxy(request, sandbox).await;
    }
    let output = sandbox.run(request).await?;
    if output.success() && !output.truncated {
        Ok(Answer::Text(output.stdout_text().into_owned()))
    } else {
        Ok(Answer::Ended(output))
    }
}

/// The proxy passes nothing on.
async fn first_line_to_proxy(request: RunRequest<'_>, sandbox: &dyn Sandbox) -> Result<Answer> {
    let no_loopback = || Error::config("this backend has no network", "use another backend");
    let loopback = sandbox.loopback().ok_or_else(no_loopback)?;
    loopback.listen(PROXY).await?;
    let reading = async {
        let (_, connection) = loopback.accept().await?;
        let mut line = String::new();
        // A request that is cut short is taken for no answer by whoever reads the line.
        let _ = BufReader::new(connection.take(MAX_REQUEST_LINE_BYTES)).read_line(&mut line).await;
        Ok(Answer::Text(line))
    };
    tokio::select! {
        biased;
        line = reading => line,
        output = sandbox.run(request) => output.map(Answer::Ended),
    }
}
