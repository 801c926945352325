//! Takes part in the job control of the caller's shell: Ctrl-Z, `fg` and `bg`.
//!
//! This process stops only when the user has asked for that, and only after every process in the
//! sandbox has stopped. So a sandbox can neither stop its host at will, nor run on while the shell
//! says "Stopped".

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use cagekit::{ProcessControl, Result};
use cagekit_guest::job::{continue_after, ignore_terminal_stops, stop_this_process};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::keys::Keys;
use super::signals::Signals;
use super::terminal::{self, FOREGROUND_POLL_INTERVAL, RawTerminal};
use crate::host::host_error;

/// How long the sandbox gets to say whether it has stopped. The guest gives up sooner by itself.
const SUSPEND_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the command's last output gets to be written. Its reader may have stopped too.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// Long enough for output or a signal that has already arrived to be noticed.
const SETTLING_TIME: Duration = Duration::from_millis(20);

/// Something that [`Job::handle`] must answer.
pub(super) enum JobEvent {
    /// This signal has stopped the command.
    Stopped(i32),
    /// The user has typed something while the command was stopped.
    Typed,
    /// The shell has given this process the terminal back.
    InForeground,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// The command runs without the use of its terminal, after `bg`.
    InBackground,
    /// The command has stopped without being asked to, and this process has not.
    StoppedByItself,
}

/// Stops and continues the command and this process together.
pub(super) struct Job<'a> {
    control: &'a dyn ProcessControl,
    raw_terminal: Option<&'a RawTerminal>,
    keys: Keys,
    /// How many writes of the command's output are under way.
    pending_writes: &'a Cell<usize>,
    end_of_lifetime: Option<Instant>,
    state: State,
}

impl<'a> Job<'a> {
    pub(super) fn new(
        control: &'a dyn ProcessControl,
        raw_terminal: Option<&'a RawTerminal>,
        keys: Keys,
        pending_writes: &'a Cell<usize>,
        closes_at: Option<SystemTime>,
    ) -> Result<Self> {
        // These stops would reach only this process, and leave the sandbox running.
        ignore_terminal_stops();

        let mut end_of_lifetime = None;
        if let Some(closes_at) = closes_at {
            let remaining = closes_at.duration_since(SystemTime::now()).unwrap_or_default();
            end_of_lifetime = Instant::now().checked_add(remaining);
            // The timer that closes the sandbox is in this process, so it must be awake by then.
            continue_after(remaining + SETTLING_TIME).map_err(host_error("setting a timer"))?;
        }

        let state = State::Running;
        Ok(Self { control, raw_terminal, keys, pending_writes, end_of_lifetime, state })
    }

    /// Waits for the next event. Nothing is lost if the wait is cancelled.
    pub(super) async fn next_event(&mut self) -> JobEvent {
        let in_foreground = async {
            while terminal::is_background_job() {
                sleep(FOREGROUND_POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            Some(signal) = self.control.wait_for_stop() => JobEvent::Stopped(signal),
            true = self.keys.wait(), if self.state == State::StoppedByItself => JobEvent::Typed,
            // A shell sends no signal when it brings a running job to the foreground.
            () = in_foreground, if self.state == State::InBackground => JobEvent::InForeground,
            else => std::future::pending().await,
        }
    }

    pub(super) async fn handle(&mut self, event: JobEvent, signals: &mut Signals) {
        match event {
            JobEvent::Stopped(signal) => self.handle_stop(signal, signals).await,
            JobEvent::Typed if self.keys.take_request_to_suspend() => {
                self.suspend_group(Signal::TSTP, signals).await;
            }
            JobEvent::Typed | JobEvent::InForeground => self.resume(),
        }
    }

    /// Answers a `SIGTSTP` that this process has received.
    pub(super) async fn handle_stop_signal(&mut self, signals: &mut Signals) {
        self.control.signal(Signal::TSTP.as_raw());
        self.suspend(Signal::TSTP, false, signals).await;
    }

    /// Passes a signal on to the command. One that has stopped by itself is continued, or a hang-up
    /// would never end it.
    pub(super) fn forward(&mut self, signal: Signal) {
        self.control.signal(signal.as_raw());
        if self.state == State::StoppedByItself {
            self.resume();
        }
    }

    async fn handle_stop(&mut self, signal: i32, signals: &mut Signals) {
        let terminal_signal =
            [Signal::TTIN, Signal::TTOU].into_iter().find(|known| known.as_raw() == signal);

        if self.state == State::InBackground && terminal::is_background_job() {
            self.suspend_group(terminal_signal.unwrap_or(Signal::TSTP), signals).await;
        } else if terminal_signal.is_none() && self.keys.take_request_to_suspend() {
            self.suspend_group(Signal::TSTP, signals).await;
        } else if terminal_signal.is_none() && self.raw_terminal.is_some() {
            self.flush_output().await;
            self.note(
                "the command has stopped; Ctrl-Z suspends it, and any other key continues it",
            );
            self.state = State::StoppedByItself;
        } else if signal == Signal::STOP.as_raw() {
            // Another of the command's processes may be about to continue it.
            self.state = State::StoppedByItself;
        } else {
            // The pause keeps a command that stops again and again from keeping this process busy.
            sleep(SETTLING_TIME).await;
            self.resume();
        }
    }

    /// Stands in for the terminal, which sends no signals in raw mode. A script that started cagekit
    /// must stop too, or the shell would go on waiting.
    async fn suspend_group(&mut self, signal: Signal, signals: &mut Signals) {
        signals.note_request_to_stop();
        self.suspend(signal, true, signals).await;
    }

    /// Stops the whole sandbox and then this process, and continues both when the shell says so.
    async fn suspend(&mut self, signal: Signal, includes_group: bool, signals: &mut Signals) {
        if !signals.is_caught(Signal::TSTP) {
            // The caller has turned Ctrl-Z off.
            return self.resume();
        }

        let is_suspended = timeout(SUSPEND_TIMEOUT, self.control.suspend()).await == Ok(true);
        // The guest kills what a command leaves behind, so nothing runs after its exit either.
        if !is_suspended && !self.control.has_exited() {
            self.note(
                "the command was not suspended, because some of its processes would not stop",
            );
            return self.resume();
        }

        self.flush_output().await;
        if let Some(raw_terminal) = self.raw_terminal {
            raw_terminal.restore();
        }
        // If a script that started cagekit has stopped first, `fg` may have come already.
        if !signals.was_continued() {
            stop_this_process(signal.as_raw(), includes_group);
        }

        // `kill %1` sends its signal before `SIGCONT`, and the command must get them in that order.
        while let Ok(signal) = timeout(SETTLING_TIME, signals.next()).await {
            if signal != Signal::TSTP && signal != Signal::WINCH {
                self.control.signal(signal.as_raw());
            }
        }
        if self.end_of_lifetime.is_some_and(|end| end <= Instant::now()) {
            self.state = State::Running;
            return;
        }

        if signals.was_continued() || !terminal::is_background_job() {
            self.resume();
        } else {
            // The kernel discarded the stop, because the shell has gone. In the background the
            // command would only stop again.
            self.state = State::Running;
            self.control.resume(true);
        }
    }

    /// Continues the command, in the foreground if this process is there.
    fn resume(&mut self) {
        self.state = State::Running;
        if let Some(raw_terminal) = self.raw_terminal {
            if terminal::is_background_job() {
                self.state = State::InBackground;
            } else {
                raw_terminal.make_raw();
                let (columns, rows) = terminal::size();
                self.control.resize(columns, rows);
            }
        }
        self.control.resume(self.state == State::Running);
    }

    /// Waits until the output that has arrived is written, so that it comes before the prompt.
    async fn flush_output(&self) {
        let flushed = async {
            sleep(SETTLING_TIME).await;
            while self.pending_writes.get() > 0 {
                sleep(SETTLING_TIME).await;
            }
        };
        let _ = timeout(FLUSH_TIMEOUT, flushed).await;
    }

    fn note(&self, text: &str) {
        match self.raw_terminal {
            Some(raw_terminal) => raw_terminal.note(text),
            None => crate::output::note(text),
        }
    }
}
