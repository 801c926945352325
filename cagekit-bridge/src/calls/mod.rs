//! The table of calls, and the two entry points that look a call up in it.
//!
//! Each call is a function in one of this folder's files. The function gets the object that the
//! call is made on, and the arguments. It checks them, and returns the work to do or, if the call
//! never waits, the result.

mod commands;
mod files;
mod jobs;
mod lifecycle;
mod process;
mod remote;
mod sandbox;
mod snapshots;
mod target;
mod timers;

use cagekit_core::text::quoted;

use self::target::Target;
use crate::arguments::Arguments;
use crate::task::{FirstThread, Work};
use crate::{Data, Failure, Input, Object, Result, Spelling, Task};

type WorkFn = fn(Target<'_>, &mut Arguments) -> Result<Work>;
type QueryFn = fn(Target<'_>, &mut Arguments) -> Result<Data>;

/// The function that implements a call.
enum Handler {
    /// The call may wait, so the binding makes it with [`begin`].
    Waits(WorkFn),
    /// Like `Waits`, and all that it does before it first waits is to be admitted and to send a request.
    Sends(WorkFn),
    /// Like `Waits`, and the arguments are a sandbox's options. A wrong one is a `ConfigError` too.
    TakesOptions(WorkFn),
    /// The call never waits, so the binding makes it with [`query`].
    Query(QueryFn),
}

/// Every call that a binding can make.
fn find_handler(name: &str) -> Option<Handler> {
    use Handler::{Query, Sends, TakesOptions, Waits};

    Some(match name {
        "start" => TakesOptions(lifecycle::start),
        "pool" => TakesOptions(lifecycle::pool),
        "check_options" => TakesOptions(lifecycle::check_options),
        "tool_definitions_for" => TakesOptions(lifecycle::tool_definitions_for),
        "acquire" => Waits(lifecycle::acquire),
        "fork" => Waits(lifecycle::fork),
        "close" => Waits(lifecycle::close),
        "close_at_exit" => Waits(lifecycle::close_at_exit),
        "image_config" => Query(sandbox::image_config),
        "is_closed" => Query(lifecycle::is_closed),

        "connect" => TakesOptions(remote::connect),
        "list" => TakesOptions(remote::list),
        "snapshots.connect" => TakesOptions(remote::snapshot_store),
        "detach" => Query(remote::detach),
        "wait_for_dropped" => Waits(remote::wait_for_dropped),

        "pause" => Waits(lifecycle::pause),
        "resume" => Waits(lifecycle::resume),
        "is_paused" => Query(lifecycle::is_paused),
        "usage" => Waits(sandbox::usage),

        "close_after" => Waits(timers::close_after),
        "closes_at" => Query(timers::closes_at),
        "keep_busy" => Query(timers::keep_busy),
        "busy.release" => Query(timers::release_busy),

        "id" => Query(sandbox::id),
        "backend" => Query(sandbox::backend),
        "workdir" => Query(sandbox::workdir),
        "resolved_policy" => Query(sandbox::resolved_policy),
        "call_timeout" => Query(sandbox::call_timeout),
        "max_output" => Query(sandbox::max_output),
        "enforcement" => Query(sandbox::enforcement),
        "tool_definitions" => Query(sandbox::tool_definitions),
        "call_tool" => Waits(sandbox::call_tool),
        "run_code" => Waits(sandbox::run_code),
        "close_context" => Waits(sandbox::close_context),
        "install" => Waits(sandbox::install),
        "forward" => Waits(sandbox::forward),
        "port_url" => Waits(sandbox::port_url),
        "audit_log" => Waits(sandbox::audit_log),
        "audit_page" => Waits(sandbox::audit_page),
        "watch_denials" => Query(sandbox::watch_denials),
        "denials.take" => Query(sandbox::take_denials),

        "run" => Sends(commands::run),
        "spawn" => Waits(commands::spawn),

        "process.pid" => Query(process::pid),
        "process.has_exited" => Query(process::has_exited),
        "process.signal" => Query(process::signal),
        "process.kill" => Query(process::kill),
        "process.resize" => Query(process::resize),
        "process.discard" => Query(process::discard),
        "process.read" => Waits(process::read),
        "process.write" => Waits(process::write),
        "process.close_stdin" => Waits(process::close_stdin),
        "process.wait" => Waits(process::wait),

        "processes.start" => Waits(jobs::start),
        "processes.list" => Waits(jobs::list),
        "processes.read" => Waits(jobs::read),
        "processes.kill" => Waits(jobs::kill),

        "files.read" => Waits(files::read),
        "files.read_text" => Waits(files::read_text),
        "files.write" => Waits(files::write),
        "files.list" => Waits(files::list),
        "files.stat" => Waits(files::stat),
        "files.remove" => Waits(files::remove),
        "files.rename" => Waits(files::rename),
        "files.make_dir" => Waits(files::make_dir),
        "files.edit" => Waits(files::edit),
        "files.search" => Waits(files::search),
        "files.upload" => Waits(files::upload),
        "files.download" => Waits(files::download),

        "snapshot" => Waits(snapshots::snapshot),
        "restore" => Waits(snapshots::restore),
        "diff" => Waits(snapshots::diff),
        "snapshots.list" => Waits(snapshots::list),
        "snapshots.get" => Waits(snapshots::get),
        "snapshots.verify" => Waits(snapshots::verify),
        "snapshots.export" => Waits(snapshots::export),
        "snapshots.import" => Waits(snapshots::import),
        "snapshots.delete" => Waits(snapshots::delete),
        "snapshots.reclaim" => Waits(snapshots::reclaim),

        _ => return None,
    })
}

/// Begins the call `name` on `target`, and returns an object that holds its [task](Object::task).
///
/// `arguments` and `options` are tables, which are merged: JavaScript keeps a method's last
/// parameter apart from the others. A call that needs no sandbox, such as `start`, has no target.
pub fn begin(
    name: &str,
    target: Option<&Object>,
    arguments: Input,
    options: Input,
    spelling: Spelling,
) -> Result<Object> {
    let target = Target::new(target);
    let prepare = |function: WorkFn| {
        let mut merged = Arguments::new(arguments, "arguments", spelling)?;
        merged.extend(Arguments::new(options, "options", spelling)?);
        let work = function(target, &mut merged)?;
        merged.finish()?;
        Ok(work)
    };

    let mut first_thread = FirstThread::Runtime;
    let mut work = match find_handler(name) {
        Some(Handler::Sends(function)) => {
            // Admission writes to the audit log, and a log in a file may wait for another's lock.
            if target.sandbox().is_ok_and(|sandbox| sandbox.policy().audit.is_none()) {
                first_thread = FirstThread::Caller;
            }
            prepare(function)?
        }
        Some(Handler::Waits(function)) => prepare(function)?,
        Some(Handler::TakesOptions(function)) => {
            prepare(function).map_err(Failure::into_option_failure)?
        }
        Some(Handler::Query(_)) | None => return Err(unknown_call(name)),
    };
    if let Some(context) = target.tool_call_context() {
        work = context.fail_when_cancelled(work);
    }
    Ok(Object::new(Task::spawn(work, first_thread)?))
}

/// Makes a call that never waits, and returns its result. `arguments` is a table.
pub fn query(name: &str, target: &Object, arguments: Input, spelling: Spelling) -> Result<Data> {
    let Some(Handler::Query(function)) = find_handler(name) else {
        return Err(unknown_call(name));
    };
    function(Target::new(Some(target)), &mut Arguments::new(arguments, "arguments", spelling)?)
}

fn unknown_call(name: &str) -> Failure {
    Failure::Type(format!("there is no call {} here; reinstall cagekit", quoted(name)))
}
