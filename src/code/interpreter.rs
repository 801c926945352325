//! One interpreter for each language, kept running with a small driver in it.
//!
//! The driver reads a line with a random mark and a length from descriptor 7, and then that much
//! code. It answers in frames among the code's own output, on 8 and 9, which are its copies of
//! standard output and error. A frame is `0x1e`, the mark, a kind, four hex digits of length, and
//! that many bytes. The kinds are `v` for the value; `n`, `m` and `t` for an error's name, message
//! and traceback; `I` for a new image and `i` for its bytes; and `.` for the cell's end.

use std::hash::{BuildHasher, RandomState};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cagekit_core::tools::ToolContext;
use cagekit_core::{
    Error, MAX_COMMAND_BYTES, OutputStream, Process, ProcessControl, Result, deadline,
};
use cagekit_egress::Gateway;
use tokio::io::AsyncReadExt;
use tokio::sync::Mutex;

use super::frames::Splitter;
use super::{CodeError, CodeOutput, Language};

const SIGINT: i32 = 2;

/// How long interrupted code has to stop, before its interpreter is killed.
const GRACE: Duration = Duration::from_secs(3);

/// How much of a value, an error and images a cell may have together.
const MAX_ANSWER_BYTES: usize = 32 << 20;
const MAX_IMAGES: usize = 64;

pub(crate) struct Cell<'a> {
    pub(crate) language: Language,
    pub(crate) code: &'a str,
    pub(crate) timeout: Duration,
    pub(crate) max_output: u64,
}

pub(crate) struct Interpreters {
    slots: [Mutex<Slot>; 3],
    gateway: Arc<Gateway>,
}

#[derive(Default)]
struct Slot {
    /// It is taken out while it runs, so that a cancelled call ends it.
    idle: Option<Interpreter>,
    has_state_to_lose: bool,
}

struct Interpreter {
    process: Process,
    /// What came after the last cell's end, on each stream.
    unread: [Vec<u8>; 2],
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        self.process.kill();
    }
}

impl Interpreters {
    pub(crate) fn new(gateway: Arc<Gateway>) -> Self {
        Self { slots: Default::default(), gateway }
    }

    /// Cells of one language run in turn.
    pub(crate) async fn run(&self, sandbox: &ToolContext, cell: Cell<'_>) -> Result<CodeOutput> {
        if cell.code.len() > MAX_COMMAND_BYTES || cell.code.contains('\0') {
            let cause = "the code is larger than 4 MiB, or has a NUL character";
            return Err(Error::invalid_argument(cause, "put its data in a file"));
        }
        let mut slot = self.slots[cell.language as usize].lock().await;
        let (began, denials) = (Instant::now(), self.gateway.watch());
        let alive = slot.idle.take().filter(|idle| !idle.process.has_exited());
        let was_lost = alive.is_none() && slot.has_state_to_lose;
        let mut interpreter = match alive {
            Some(interpreter) => interpreter,
            None => Interpreter::start(sandbox, cell.language).await?,
        };
        slot.has_state_to_lose = true;
        let mut output = interpreter.run(&cell).await?;
        slot.has_state_to_lose = !output.state_lost;
        slot.idle = Some(interpreter).filter(|_| !output.state_lost);
        output.state_lost |= was_lost;
        Ok(CodeOutput { denials: denials.take(), duration: began.elapsed(), ..output })
    }
}

impl Interpreter {
    async fn start(sandbox: &ToolContext, language: Language) -> Result<Self> {
        let driver: &[&str] = match language {
            Language::Python => &["python3", "-u", "-c", include_str!("driver.py")],
            Language::Node => &["node", "-e", include_str!("driver.js")],
            Language::Bash => &["bash", "-c", include_str!("driver.bash"), "bash"],
        };
        let shell = ["/bin/sh", "-c", r#"exec "$@" 7<&0 8>&1 9>&2 </dev/null"#, "sh"];
        Ok(Self {
            process: sandbox.spawn([&shell, driver].concat()).await?,
            unread: Default::default(),
        })
    }

    async fn run(&mut self, cell: &Cell<'_>) -> Result<CodeOutput> {
        let mark = format!("{:016x}", RandomState::new().hash_one(cell.code.len()));
        let request = format!("{mark} {}\n{}", cell.code.len(), cell.code);
        let unread = std::mem::take(&mut self.unread);
        let [mut out, mut err] = unread.map(|unread| Splitter::new(&mark, unread, cell.max_output));
        let mut answer = Answer::default();
        let control = self.process.control();
        let Process { stdin, stdout, stderr, .. } = &mut self.process;
        let timed_out = {
            let writing = async {
                if let Some(stdin) = stdin {
                    // If the interpreter has gone, its streams end.
                    let _ = tokio::io::AsyncWriteExt::write_all(stdin, request.as_bytes()).await;
                }
                Ok(())
            };
            let (reading_out, reading_err) = (
                read(stdout, &mut out, |kind, data| answer.add(kind, data)),
                read(stderr, &mut err, |_, _| {}),
            );
            let exchange =
                pin!(async { tokio::try_join!(writing, reading_out, reading_err).map(drop) });
            keep_time(exchange, &*control, cell.timeout, &mark).await?
        };

        let mut output = CodeOutput { timed_out, ..answer.finish(cell.max_output) };
        if !(out.has_ended && err.has_ended) {
            control.kill();
            let exit = control.wait().await?;
            let message = format!("the interpreter ended with {}", exit.exit_code);
            output.error =
                Some(CodeError { name: "InterpreterExit".into(), message, ..Default::default() });
            (output.state_lost, output.limit) = (true, exit.limit);
            for stream in [&mut out, &mut err] {
                stream.printed.keep(&stream.unread);
            }
        }
        self.unread = [out.unread, err.unread];
        let ((stdout, is_out_cut), (stderr, is_err_cut)) =
            (out.printed.into_text(), err.printed.into_text());
        Ok(CodeOutput {
            stdout,
            stderr,
            truncated: output.truncated || is_out_cut || is_err_cut,
            ..output
        })
    }
}

/// Sees a cell through. It is interrupted at its timeout, and killed if that does not stop it.
/// Returns whether it timed out.
async fn keep_time(
    mut exchange: Pin<&mut impl Future<Output = Result<()>>>,
    control: &dyn ProcessControl,
    timeout: Duration,
    mark: &str,
) -> Result<bool> {
    // The sandbox keeps the time if it can, so that a pause of the host changes nothing.
    let end_of_cell = format!("\x1e{mark}.");
    if control.set_alarm(timeout, end_of_cell.as_bytes()) {
        if let Some(done) = deadline::within(timeout.saturating_add(GRACE), &mut exchange).await {
            return done.map(|()| control.has_alarm_rung());
        }
    } else {
        if let Some(done) = deadline::within(timeout, &mut exchange).await {
            return done.map(|()| false);
        }
        control.signal(SIGINT);
        if let Some(done) = deadline::within(GRACE, &mut exchange).await {
            return done.map(|()| true);
        }
    }
    control.kill();
    deadline::within(GRACE, &mut exchange).await.unwrap_or(Ok(()))?;
    Ok(true)
}

/// Reads to the cell's end, or the stream's.
async fn read(
    stream: &mut Option<OutputStream>,
    splitter: &mut Splitter,
    mut on_frame: impl FnMut(u8, &[u8]),
) -> Result<()> {
    while let Some(stream) = stream.as_mut().filter(|_| !splitter.has_ended) {
        splitter.unread.reserve(8192);
        let read = stream.read_buf(&mut splitter.unread).await;
        if read.map_err(|error| error.downcast().unwrap_or(Error::SandboxClosed))? == 0 {
            break;
        }
        splitter.split(&mut on_frame);
    }
    Ok(())
}

#[derive(Default)]
struct Answer {
    /// The value, and the error's name, message and traceback.
    texts: [Option<Vec<u8>>; 4],
    images: Vec<Vec<u8>>,
    bytes: usize,
    is_cut: bool,
}

impl Answer {
    fn add(&mut self, kind: u8, data: &[u8]) {
        self.bytes = self.bytes.saturating_add(data.len());
        let is_full =
            self.bytes > MAX_ANSWER_BYTES || (kind == b'I' && self.images.len() == MAX_IMAGES);
        if is_full && !self.is_cut && kind == b'i' {
            self.images.pop();
        }
        self.is_cut |= is_full;
        match (kind, b"vnmt".iter().position(|&text| text == kind)) {
            _ if self.is_cut => {}
            (_, Some(index)) => self.texts[index].get_or_insert_default().extend(data),
            (b'I', _) => self.images.push(Vec::new()),
            (b'i', _) => self.images.last_mut().into_iter().for_each(|image| image.extend(data)),
            _ => {}
        }
    }

    fn finish(self, limit: u64) -> CodeOutput {
        let limit = limit.try_into().unwrap_or(usize::MAX);
        let truncated = self.is_cut || self.texts.iter().flatten().any(|text| text.len() > limit);
        let as_text =
            |bytes: Vec<u8>| cagekit_core::text::shorten(&String::from_utf8_lossy(&bytes), limit);
        let [value, name, message, traceback] = self.texts.map(|text| text.map(as_text));
        let (message, traceback) = (message.unwrap_or_default(), traceback.unwrap_or_default());
        let error = name.map(|name| CodeError { name, message, traceback });
        CodeOutput { value, error, images: self.images, truncated, ..Default::default() }
    }
}
