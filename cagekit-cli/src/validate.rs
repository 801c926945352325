//! `validate`.

use cagekit::policy::PolicyFile;
use cagekit::{Builder, Policy, Result, json};
use cagekit_core::text::shown;

use crate::arguments::local_file;
use crate::options::Options;
use crate::{FOUND_A_FAULT, output};

#[derive(clap::Args)]
pub(crate) struct Validate {
    /// Print the resolved policy, with no secret in it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

pub(crate) fn validate(Validate { json, options }: Validate) -> Result<i32> {
    let path = options.config.clone().unwrap_or_else(local_file);
    let check = |file: &Policy| Builder::from(options.over(file)?).check();
    let resolved =
        PolicyFile::read(&path).map_err(|error| vec![error]).and_then(|file| file.check(check));
    match resolved {
        Ok(policy) if json => output::print(format!("{:#}", json!(policy))).map(|()| 0),
        Ok(_) => output::print(format!("{} is valid.", shown(&path))).map(|()| 0),
        Err(errors) => {
            errors.iter().for_each(output::error);
            Ok(FOUND_A_FAULT)
        }
    }
}
