//! Keeps this process's *launcher*, which starts a sandbox faster than a spawned stage does.
//!
//! The launcher is a stage that has built a root file system, and stays in it. It serves sandboxes
//! that have exactly that root, for as long as this process's [`conditions`] stay the same.
//!
//! A launcher is started only for a sandbox that is like the one just before it. So a process that
//! starts one sandbox, or one now and then, never has one. If a launcher does not answer, for whatever
//! reason, the host spawns the stage as usual.

mod conditions;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use cagekit_core::sync::{PerProcess, lock};
use cagekit_guest::wire::packet;
use cagekit_guest::wire::plan::{BoundaryPlan, Ids, LAUNCHER_IDLE_TIMEOUT, LauncherPlan};
use rustix::net::Shutdown;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use self::conditions::Conditions;
use crate::executable::Executable;
use crate::stage::Control;

/// How long a request waits for room in the launcher's queue.
const SEND_TIMEOUT: Duration = Duration::from_secs(5);

/// After a launcher has failed to start, no other is tried for this long.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The thread that reaps a launcher does nothing else.
const REAPER_STACK_BYTES: usize = 64 << 10;

static STATE: PerProcess<Mutex<State>> = PerProcess::new();

#[derive(Default)]
struct State {
    launcher: Option<Arc<Launcher>>,
    /// The root of the last sandbox that was launched without a launcher, and when that was.
    last_launch: Option<(LauncherPlan, Instant)>,
    /// When a launcher last ended without having served a request.
    last_failure: Option<Instant>,
}

/// A sandbox that a launcher could start.
pub(crate) struct Candidate {
    plan: LauncherPlan,
}

impl Candidate {
    /// Returns `None` if no launcher could start this sandbox.
    pub(crate) fn of(plan: &BoundaryPlan) -> Option<Self> {
        let BoundaryPlan::Namespaced(plan) = plan else { return None };
        if !plan.suits_a_launcher() {
            return None;
        }
        Some(Self { plan: LauncherPlan { nodes: plan.nodes.clone(), privileged: plan.privileged } })
    }

    /// Returns the launcher to ask, or `None` if the caller has to spawn a stage.
    pub(crate) fn launcher(&self, executable: &Executable) -> Option<Arc<Launcher>> {
        // Reading the conditions takes time, which a start that gets no launcher should not spend.
        if !lock(STATE.get()).may_have_launcher_for(&self.plan) {
            return None;
        }
        let conditions = Conditions::now(&self.plan.nodes).ok()?;
        lock(STATE.get()).launcher_for(&self.plan, conditions, executable)
    }

    /// Records that this sandbox was launched with a spawned stage.
    pub(crate) fn note_launch(self) {
        lock(STATE.get()).last_launch = Some((self.plan, Instant::now()));
    }
}

impl State {
    fn may_have_launcher_for(&self, plan: &LauncherPlan) -> bool {
        self.launcher.as_ref().is_some_and(|launcher| launcher.plan == *plan)
            || self.is_new_launcher_worthwhile(plan)
    }

    fn is_new_launcher_worthwhile(&self, plan: &LauncherPlan) -> bool {
        let Some((previous, launched_at)) = &self.last_launch else { return false };
        let has_just_failed = self.last_failure.is_some_and(|time| time.elapsed() < RETRY_DELAY);
        previous == plan && launched_at.elapsed() <= LAUNCHER_IDLE_TIMEOUT && !has_just_failed
    }

    /// Returns the launcher for this root and these conditions, and starts one if that is worthwhile.
    fn launcher_for(
        &mut self,
        plan: &LauncherPlan,
        conditions: Conditions,
        executable: &Executable,
    ) -> Option<Arc<Launcher>> {
        if let Some(launcher) = &self.launcher
            && launcher.plan == *plan
            && launcher.conditions == conditions
        {
            self.last_launch = None;
            return Some(Arc::clone(launcher));
        }

        if !self.is_new_launcher_worthwhile(plan) {
            return None;
        }
        self.last_launch = None;
        self.launcher = Launcher::spawn(plan, conditions, executable).ok();
        self.launcher.clone()
    }
}

/// The host's connection to a launcher. Dropping it ends the launcher, but none of its sandboxes.
pub(crate) struct Launcher {
    control: Control,
    plan: LauncherPlan,
    conditions: Conditions,
    has_served: AtomicBool,
}

impl Launcher {
    /// Starts a launcher, and does not wait for it: its socket queues the requests meanwhile.
    fn spawn(
        plan: &LauncherPlan,
        conditions: Conditions,
        executable: &Executable,
    ) -> io::Result<Arc<Self>> {
        let (control, launchers_end) = Control::pair()?;
        set_socket_timeout(&control.0, Timeout::Send, Some(SEND_TIMEOUT))?;
        packet::ask_for_senders(&launchers_end)?;
        let launcher = Arc::new(Self {
            control,
            plan: plan.clone(),
            conditions,
            has_served: AtomicBool::new(false),
        });

        // The launcher exits by itself, perhaps long after the last tokio runtime has, so a thread
        // waits for it. That thread comes first, so that no launcher is ever left without one.
        let (to_reaper, from_spawner) = std::sync::mpsc::channel::<std::process::Child>();
        let weak_launcher = Arc::downgrade(&launcher);
        let reaper = thread::Builder::new().name("cagekit".into()).stack_size(REAPER_STACK_BYTES);
        reaper.spawn(move || {
            if let Ok(mut process) = from_spawner.recv() {
                let _ = process.wait();
            }
            if let Some(launcher) = weak_launcher.upgrade() {
                launcher.give_up();
            }
        })?;

        let mut command = executable.stage_command();
        command.stdin(Stdio::null()).stdout(launchers_end).stderr(Stdio::null());
        let _ = to_reaper.send(command.spawn()?);
        drop(command);
        launcher.control.send_plan(&BoundaryPlan::Launcher(plan.clone()), None);
        Ok(launcher)
    }

    /// Asks for a sandbox's first process, and returns the socket on which it will be reported. If the
    /// launcher ends instead, so does that socket.
    pub(crate) fn ask(&self, host_ids: Ids, guest_end: UnixStream) -> io::Result<Control> {
        let (control, guests_control) = Control::pair()?;
        packet::send(&self.control.0, &host_ids, &[guest_end.as_fd(), guests_control.as_fd()])?;
        Ok(control)
    }

    pub(crate) fn note_success(&self) {
        self.has_served.store(true, Ordering::Relaxed);
    }

    /// Lets go of a launcher that has ended, or through which a launch has failed.
    pub(crate) fn give_up(&self) {
        let mut state = lock(STATE.get());
        if !self.has_served.load(Ordering::Relaxed) {
            state.last_failure = Some(Instant::now());
        }
        state.launcher.take_if(|current| std::ptr::eq(&**current, self));
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // Closing the socket is not enough, because a forked child of the host may hold it open.
        let _ = rustix::net::shutdown(&self.control.0, Shutdown::Both);
    }
}
