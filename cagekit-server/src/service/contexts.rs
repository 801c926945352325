//! A notebook's list of interpreters, each with its language and its folder.
//!
//! The library makes an interpreter when a cell first names its context. A notebook's client expects
//! to create one first, and to list them.

use std::sync::Mutex;
use std::time::Duration;

use cagekit::{CellEvent, CodeOutput, Error, Language, SandboxHandle, Surroundings};
use cagekit_core::sync::lock;
use cagekit_core::text::quoted;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::failure::{Failure, Result};

/// The library keeps no more named contexts than this.
const MAX_CONTEXTS: usize = 32;
const QUEUED_EVENTS: usize = 16;
/// A client ends a cell by leaving, so this timeout only stops one that nobody ever leaves.
const CELL_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) id: String,
    pub(crate) language: Language,
    /// `None` is the workspace.
    pub(crate) cwd: Option<String>,
    /// How many cells have been started since the interpreter was.
    pub(crate) cell_count: u64,
}

impl Context {
    /// The context that a cell in this language runs in, unless it names another.
    fn default_for(language: Language) -> Self {
        Self { id: format!("default-{language}"), language, cwd: None, cell_count: 0 }
    }
}

/// A cell that is running.
pub(crate) struct RunningCell {
    /// Dropping this interrupts the cell, and the interpreter keeps its state.
    pub(crate) events: mpsc::Receiver<CellEvent>,
    pub(crate) result: JoinHandle<cagekit::Result<CodeOutput>>,
    /// The cell's number in its context, counting from 1.
    pub(crate) number: u64,
}

/// The contexts of one sandbox.
pub(crate) struct Contexts(Mutex<Vec<Context>>);

impl Default for Contexts {
    fn default() -> Self {
        Self(Mutex::new([Language::Python, Language::Node].map(Context::default_for).into()))
    }
}

impl Contexts {
    pub(crate) fn list(&self) -> Vec<Context> {
        lock(&self.0).clone()
    }

    pub(crate) fn create(&self, language: Language, cwd: Option<String>) -> Result<Context> {
        let id = format!("{:016x}", getrandom::u64().map_err(Failure::internal)?);
        let context = Context { id, language, cwd, cell_count: 0 };
        add(&mut lock(&self.0), context.clone())?;
        Ok(context)
    }

    /// Returns the id of a language's default context, which is made if need be.
    pub(crate) fn default_id(&self, language: Language) -> Result<String> {
        let default = Context::default_for(language);
        let id = default.id.clone();
        let mut contexts = lock(&self.0);
        if !contexts.iter().any(|context| context.id == id) {
            add(&mut contexts, default)?;
        }
        Ok(id)
    }

    /// Starts a cell in a task of its own, which can therefore finish an interrupt after the client
    /// has left. The task holds `guard` until it ends.
    pub(crate) fn run(
        &self,
        sandbox: &SandboxHandle,
        id: &str,
        code: String,
        mut surroundings: Surroundings,
        guard: impl Send + 'static,
    ) -> Result<RunningCell> {
        let context = self.change(id, |context| context.cell_count += 1)?;
        let (sender, events) = mpsc::channel(QUEUED_EVENTS);
        surroundings.events = Some(sender);
        surroundings.cwd = context.cwd;

        let code = if context.language == Language::Python { unindent(&code) } else { code };
        let cell = sandbox.run_code(code).language(context.language).context(id);
        let cell = cell.timeout(CELL_TIMEOUT).surroundings(surroundings);
        let result = tokio::spawn(async move {
            let _guard = guard;
            cell.await
        });
        Ok(RunningCell { events, result, number: context.cell_count })
    }

    /// Ends a context's interpreter. Its next cell starts a new one.
    pub(crate) async fn restart(&self, sandbox: &SandboxHandle, id: &str) -> Result<()> {
        self.change(id, |context| context.cell_count = 0)?;
        Ok(sandbox.close_context(id).await?)
    }

    pub(crate) async fn remove(&self, sandbox: &SandboxHandle, id: &str) -> Result<()> {
        self.restart(sandbox, id).await?;
        lock(&self.0).retain(|context| context.id != id);
        Ok(())
    }

    fn change(&self, id: &str, change: impl FnOnce(&mut Context)) -> Result<Context> {
        let mut contexts = lock(&self.0);
        let Some(context) = contexts.iter_mut().find(|context| context.id == id) else {
            return Err(Failure::not_found(format!(
                "there is no context {}; list them",
                quoted(id)
            )));
        };
        change(context);
        Ok(context.clone())
    }
}

/// Removes the first statement's indentation from every line, as a notebook does. A cell is often
/// written as an indented string in the client's own code.
fn unindent(code: &str) -> String {
    let is_statement = |line: &&str| !line.trim().is_empty() && !line.trim().starts_with('#');
    let first = code.lines().find(is_statement).unwrap_or_default();
    let indent = first.strip_suffix(first.trim_start()).unwrap_or_default();
    code.split_inclusive('\n').map(|line| line.strip_prefix(indent).unwrap_or(line)).collect()
}

fn add(contexts: &mut Vec<Context>, context: Context) -> Result<()> {
    if contexts.len() == MAX_CONTEXTS {
        let cause = format!("the sandbox has {MAX_CONTEXTS} contexts, the most allowed");
        return Err(Error::exhausted(cause, "remove one first").into());
    }
    contexts.push(context);
    Ok(())
}
