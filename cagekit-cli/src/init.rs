//! `cagekit init`: writes a commented `./cagekit.toml`, and trusts it.

use std::fs::File;
use std::io::{self, Write};

use cagekit::{Error, Policy, Result, json};

use crate::arguments::local_policy_path;
use crate::host::host_error;
use crate::{exit_code, output, trust};

pub(crate) fn init(profile: Option<String>) -> Result<i32> {
    // Check that the profile exists before anything is written.
    Policy::from_value(json!({ "profile": profile }))?.with_profile()?;

    let profile_line = match profile {
        Some(name) => format!("profile = {}", json!(name)),
        None => r#"# profile = "coding-agent""#.to_owned(),
    };
    let text = include_str!("init.toml").replace("PROFILE", &profile_line);

    match File::create_new(local_policy_path()).and_then(|mut file| file.write_all(text.as_bytes()))
    {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(Error::config("./cagekit.toml exists already", "edit it, or move it away"));
        }
        Err(error) => return Err(host_error("writing ./cagekit.toml")(error)),
    }

    trust::write_record(text.as_bytes())?;
    output::print("Wrote ./cagekit.toml. After each change to it, run `cagekit trust`.")?;
    Ok(exit_code::SUCCESS)
}
