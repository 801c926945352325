//! Times a start in a large repository, compared with the same start with `protect` turned off.

use std::process::Command;

use cagekit::Builder;
use criterion::Criterion;

use crate::support::{self, compare, is_timed, spawn};
use crate::work::repository_script;

/// A script that creates the settings files that the coding profile finds in a typical project.
const SETTINGS: &str = "mkdir .vscode .claude
touch .env .envrc .npmrc .mcp.json .vscode/settings.json .claude/settings.json";

pub(crate) fn all(criterion: &mut Criterion) {
    let runtime = support::runtime();
    let folder = tempfile::tempdir().unwrap();
    let script = format!("{}\n{SETTINGS}", repository_script(if is_timed() { 300 } else { 1 }));
    spawn(Command::new("/bin/sh").args(["-c", &script]).current_dir(&folder));
    let start_and_close = |builder: &Builder| {
        runtime.block_on(async { builder.start().await.unwrap().close().await.unwrap() });
    };
    let protected = cagekit::builder().profile("coding-agent").workspace(folder.path());
    let unprotected = protected.clone().protect(Vec::<String>::new());
    compare(
        criterion,
        "A coding profile's start on 30,000 files",
        || start_and_close(&protected),
        ("without `protect`", || start_and_close(&unprotected)),
    );
}
