//! `cagekit validate`: checks a policy file, and lists every error in it.

use cagekit::policy::PolicyFile;
use cagekit::{Builder, Policy, Result, json};
use cagekit_core::text::shown;

use crate::arguments::local_policy_path;
use crate::policy_flags::PolicyFlags;
use crate::{exit_code, output};

#[derive(clap::Args)]
pub(crate) struct ValidateFlags {
    /// Print the resolved policy as JSON, without the values of secrets
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub(crate) fn validate(flags: ValidateFlags) -> Result<i32> {
    let path = flags.policy.config.clone().unwrap_or_else(local_policy_path);
    let resolve = |policy: &Policy| Builder::from(flags.policy.apply_to(policy)?).check();
    let result = match PolicyFile::read(&path) {
        Ok(file) => file.check(resolve),
        Err(error) => Err(vec![error]),
    };

    match result {
        Ok(resolved) if flags.json => output::print(format!("{:#}", json!(resolved)))?,
        Ok(_) => output::print(format!("{} is valid.", shown(&path)))?,
        Err(errors) => {
            for error in &errors {
                output::error(error);
            }
            return Ok(exit_code::CHECK_FAILED);
        }
    }
    Ok(exit_code::SUCCESS)
}
