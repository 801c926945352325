//! Keeps a sandbox's interpreters: one for each context and language that has had a cell.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cagekit_core::sync::lock;
use cagekit_core::text::quoted;
use cagekit_core::tools::ToolContext;
use cagekit_core::{Error, MAX_COMMAND_BYTES, ProcessControl, Result};
use cagekit_egress::Gateway;

use super::cell::{Cell, Surroundings};
use super::interpreter::Interpreter;
use super::language::Language;
use super::output::CodeOutput;
use super::variables::{check_variables, set_and_restore};

const DEFAULT_CONTEXT: &str = "default";
/// The most contexts besides the default one.
const MAX_CONTEXTS: usize = 32;
const MAX_NAME_BYTES: usize = 128;
/// How long an interpreter gets to start, and to set or restore a cell's variables.
const VARIABLES_TIMEOUT: Duration = Duration::from_secs(60);

/// The interpreters of one sandbox.
pub(crate) struct Interpreters {
    slots: Mutex<Vec<Arc<Slot>>>,
    gateway: Arc<Gateway>,
}

/// The place of one context's interpreter for one language.
struct Slot {
    context: String,
    language: Language,
    /// A running cell holds this lock.
    state: tokio::sync::Mutex<SlotState>,
    /// The latest interpreter's process, which `close` can kill without that lock.
    process: Mutex<Option<Arc<dyn ProcessControl>>>,
}

#[derive(Default)]
struct SlotState {
    /// The interpreter, between cells. A running cell takes it out, so that cancelling the cell
    /// drops the interpreter, which kills it.
    idle: Option<Interpreter>,
    /// Whether the caller believes that earlier cells' variables exist. If the interpreter is gone,
    /// the next cell has to report `state_lost`.
    is_state_expected: bool,
}

impl Interpreters {
    pub(crate) fn new(gateway: Arc<Gateway>) -> Self {
        Self { slots: Mutex::default(), gateway }
    }

    /// Runs a cell, and starts its interpreter if need be. Cells of one interpreter run one at a time.
    pub(crate) async fn run(&self, sandbox: &ToolContext, cell: Cell<'_>) -> Result<CodeOutput> {
        if cell.code.len() > MAX_COMMAND_BYTES || cell.code.contains('\0') {
            let cause = "the code is larger than 4 MiB, or has a NUL character";
            return Err(Error::invalid_argument(cause, "put its data in a file"));
        }
        check_variables(&cell.surroundings.env)?;
        let slot = self.slot(cell.context.unwrap_or(DEFAULT_CONTEXT), cell.language)?;
        let mut state = slot.state.lock().await;
        // An interpreter that is running already would take the cell, and sit on it.
        if sandbox.is_paused() {
            return Err(Error::SandboxPaused);
        }
        let started = Instant::now();
        let denials = self.gateway.watch_denials();

        let alive = state.idle.take().filter(|idle| !idle.has_exited());
        let was_state_lost_earlier = alive.is_none() && state.is_state_expected;
        let mut interpreter = match alive {
            Some(interpreter) => interpreter,
            None => Interpreter::start(sandbox, &cell).await?,
        };
        *lock(&slot.process) = Some(interpreter.control());

        // This is set before the cell runs, so that the next cell reports a cancellation of this one.
        state.is_state_expected = true;
        let mut output = run_with_variables(&mut interpreter, cell).await?;
        if output.state_lost {
            state.is_state_expected = false;
        } else {
            state.idle = Some(interpreter);
        }

        output.state_lost |= was_state_lost_earlier;
        output.denials = denials.take();
        output.duration = started.elapsed();
        Ok(output)
    }

    /// Ends a context's interpreters, and forgets the context. An unknown one is no error.
    pub(crate) async fn close(&self, context: &str) -> Result<()> {
        let closed: Vec<Arc<Slot>> =
            lock(&self.slots).extract_if(.., |slot| slot.context == context).collect();
        for slot in closed {
            let process = lock(&slot.process).take();
            if let Some(process) = process {
                process.kill();
                process.wait().await?;
            }
        }
        Ok(())
    }

    fn slot(&self, context: &str, language: Language) -> Result<Arc<Slot>> {
        let mut slots = lock(&self.slots);
        let is_wanted = |slot: &&Arc<Slot>| slot.context == context && slot.language == language;
        if let Some(slot) = slots.iter().find(is_wanted) {
            return Ok(Arc::clone(slot));
        }

        if !(1..=MAX_NAME_BYTES).contains(&context.len()) || context.contains(char::is_control) {
            let cause = format!("{} is no name for a context", quoted(context));
            return Err(Error::invalid_argument(cause, "use 1 to 128 bytes of plain text"));
        }
        let mut names: BTreeSet<&str> = slots.iter().map(|slot| slot.context.as_str()).collect();
        names.extend([context, DEFAULT_CONTEXT]);
        if names.len() > MAX_CONTEXTS + 1 {
            let cause = format!("the sandbox has {MAX_CONTEXTS} named contexts, the most allowed");
            return Err(Error::exhausted(
                cause,
                "use one of those, or end one with `close_context`",
            ));
        }

        let context = context.to_owned();
        let slot = Arc::new(Slot {
            context,
            language,
            state: Default::default(),
            process: Mutex::default(),
        });
        slots.push(Arc::clone(&slot));
        Ok(slot)
    }
}

/// Runs a cell, between two that set and restore its environment variables if it has any.
async fn run_with_variables(interpreter: &mut Interpreter, cell: Cell<'_>) -> Result<CodeOutput> {
    if cell.surroundings.env.is_empty() {
        return interpreter.run(&cell).await;
    }
    let (set, restore) = set_and_restore(cell.language, &cell.surroundings.env);
    let surroundings = &Surroundings::default();
    let timeout = VARIABLES_TIMEOUT;

    let setting = interpreter.run(&Cell { code: &set, surroundings, timeout, ..cell }).await?;
    if !setting.success() {
        return Ok(setting);
    }
    let mut output = interpreter.run(&cell).await?;
    if !output.state_lost {
        let restoring = Cell { code: &restore, surroundings, timeout, ..cell };
        // An interpreter that still has the variables must not run another cell.
        output.state_lost = !interpreter.run(&restoring).await?.success();
    }
    Ok(output)
}
