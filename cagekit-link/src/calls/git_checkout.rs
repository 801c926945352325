//! Restores, in an uploaded repository, git's own version of each hidden file that git tracks.
//!
//! An upload leaves out the files that the policy hides, so git would report a tracked one as
//! deleted. The uploaded `.git` already has git's version of the file, so checking that version
//! out reveals nothing new.

use std::time::Duration;

use cagekit_core::{Command, Result, RunRequest, Sandbox};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: u64 = 4096;
const PATHS_PER_COMMAND: usize = 256;

/// The script skips a path that is in no repository, and skips every path if git is not installed.
const SCRIPT: &str = r#"
export GIT_LITERAL_PATHSPECS=1
for path; do (
  cd "${path%/*}" && git rev-parse || exit 0
  git ls-files -z --deleted -- "${path##*/}" | git checkout-index -z --stdin
) || failed=1; done
exit ${failed:-0}"#;

/// Checks out the tracked files that are missing at these paths. Each path must contain a `/`.
pub(crate) async fn check_out_missing(sandbox: &dyn Sandbox, paths: &[String]) -> Result<()> {
    for batch in paths.chunks(PATHS_PER_COMMAND) {
        let mut argv = vec!["/bin/sh", "-c", SCRIPT, "sh"];
        argv.extend(batch.iter().map(String::as_str));
        let mut request = RunRequest::new(Command::new(argv));
        request.timeout = Some(TIMEOUT);
        request.max_output = Some(MAX_OUTPUT_BYTES);

        let output = sandbox.run(request).await?;
        if !output.success() {
            // A warning is enough: the upload itself is complete, and `git status` shows what is
            // missing.
            tracing::warn!(?output, "git could not check out the hidden files that it tracks");
        }
    }
    Ok(())
}
