//! Decides what `run` and `shell` start, and under which policy.

use std::env;
use std::path::{Path, PathBuf};

use cagekit::policy::{BackendKind, DEFAULT_PATH, PolicyFile};
use cagekit::{Error, Policy, Result};
use cagekit_core::host::WritableGrants;
use cagekit_core::text::shown;

use crate::arguments::{Session, local_file};
use crate::{current_folder, trust};

const SHELL: &str =
    r"command -v bash >/dev/null && PS1='(cagekit) \w \$ ' exec bash --norc; exec sh";

pub(super) fn plan(
    session: &Session,
    command: Option<Vec<String>>,
) -> Result<(Policy, Vec<String>)> {
    let file = match session.options.config.is_some() || session.no_config {
        true => session.options.named_file()?,
        false => trust::local_policy()?,
    };
    let mut policy = session.options.over(&file)?;
    // Even where it is not used, it may be the user's own, with a secret in it.
    match PolicyFile::read(local_file()) {
        Ok(local) => local.keep_secrets_from(&mut policy),
        Err(error @ Error::Exhausted { .. }) => return Err(error),
        Err(_) => {}
    }
    policy.has_guard_watch = true;
    // A command that runs is never idle.
    policy.idle_timeout = None;
    policy.profiles.values_mut().for_each(|profile| profile.idle_timeout = None);
    let whole = policy.with_profile()?;
    if whole.workspace.is_none() {
        policy.workspace = Some(unnamed_workspace()?);
    }
    let argv = match command {
        None => ["/bin/sh", "-c", SHELL].map(str::to_owned).into(),
        Some(given) if given.first().is_some_and(|first| !first.starts_with('-')) => given,
        Some(flags) => {
            let cure = "write `cagekit run -- PROGRAM`, or set `command` in the policy";
            let program =
                whole.command.clone().ok_or_else(|| Error::config("there is no command", cure))?;
            [vec![program], whole.args.clone(), flags].concat()
        }
    };
    let sees_the_host = whole.image.is_none()
        && whole.rootfs.is_none()
        && whole.backend != Some(BackendKind::Docker);
    if let Some(program) = argv.first().filter(|it| sees_the_host && is_out_of_view(it)) {
        bring_along(&mut policy, program.into())?;
    }
    Ok((policy, argv))
}

/// The current folder, unless that is more than anyone would give without saying so.
fn unnamed_workspace() -> Result<PathBuf> {
    let here = current_folder()?;
    let writable = WritableGrants::new([here.clone()]);
    let holds = |path: Option<PathBuf>| -> Result<bool> {
        let Some(path) = path.filter(|path| path.is_absolute()) else { return Ok(false) };
        Ok(writable.trace("the folder", &path)?.is_some_and(|path| !writable.trusts(&path)))
    };
    let what = if here == Path::new("/") || holds(env::home_dir())? {
        "all of your own files"
    } else if holds(trust::folder().ok())? {
        "the records of what you trust"
    } else {
        return Ok(here);
    };
    let cause = format!("the workspace would be {}, with {what}", shown(&here));
    Err(Error::config(cause, "go to a project's folder, or name this one with `-w`"))
}

/// Whether the caller's shell would find this name outside the folders that a sandbox searches.
fn is_out_of_view(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).find(|folder| folder.join(name).is_file());
    !name.contains('/')
        && found.is_some_and(|found| !env::split_paths(DEFAULT_PATH).any(|it| it == found))
}

/// Makes the program a toolchain, unless the policy has none on purpose or it cannot be one.
fn bring_along(policy: &mut Policy, program: PathBuf) -> Result<()> {
    let toolchains = policy.with_profile()?.toolchains;
    if toolchains.is_none_or(|all| !all.is_empty() && !all.contains(&program)) {
        let mut with_it = policy.clone();
        with_it.add.toolchains.push(program);
        match with_it.resolve() {
            Ok(_) => *policy = with_it,
            Err(error @ Error::Exhausted { .. }) => return Err(error),
            Err(_) => {}
        }
    }
    Ok(())
}
