//! Fills the gaps that hidden files leave in an uploaded repository.
//!
//! An upload leaves hidden files out, and git would take one that it tracks for
//! removed. The copy has git's own version of it in `.git`, so checking that out reveals nothing.

use std::time::Duration;

use cagekit_core::{Command, Result, RunRequest, Sandbox};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: u64 = 4096;
const PATHS_PER_COMMAND: usize = 256;

/// It passes over a path that is in no repository, and all paths where there is no git.
const SCRIPT: &str = r#"
export GIT_LITERAL_PATHSPECS=1
for path; do (
  cd "${path%/*}" && git rev-parse || exit 0
  git ls-files -z --deleted -- "${path##*/}" | git checkout-index -z --stdin
) || failed=1; done
exit ${failed:-0}"#;

/// Has git check out what it tracks and misses at these paths. Each must have a `/` in it.
pub(crate) async fn check_out_missing(sandbox: &dyn Sandbox, paths: &[String]) -> Result<()> {
    for paths in paths.chunks(PATHS_PER_COMMAND) {
        let mut argv = Vec::from(["/bin/sh", "-c", SCRIPT, "sh"]);
        argv.extend(paths.iter().map(String::as_str));
        let mut request = RunRequest::new(Command::new(argv));
        request.timeout = Some(TIMEOUT);
        request.max_output = Some(MAX_OUTPUT_BYTES);
        let output = sandbox.run(request).await?;
        if !output.success() {
            // The copy itself is whole, and `git status` shows what is missing.
            tracing::warn!(?output, "git could not check out the hidden files that it tracks");
        }
    }
    Ok(())
}
