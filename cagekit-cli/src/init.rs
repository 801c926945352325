//! `init`.

use std::fs::File;
use std::io::{self, Write};

use cagekit::{Error, Policy, Result, json};

use crate::arguments::local_file;
use crate::{failed, output, trust};

pub(crate) fn init(profile: Option<String>) -> Result<i32> {
    Policy::from_value(json!({ "profile": profile }))?.with_profile()?;
    let line = match profile {
        Some(name) => format!("profile = {}", json!(name)),
        None => r#"# profile = "coding-agent""#.to_owned(),
    };
    let text = include_str!("init.toml").replace("PROFILE", &line);
    match File::create_new(local_file()).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(Error::config("./cagekit.toml exists already", "edit it, or move it away"))
        }
        written => written.map_err(failed("writing ./cagekit.toml")),
    }?;
    trust::record(text.as_bytes())?;
    output::print("Wrote ./cagekit.toml. After each change to it, run `cagekit trust`.").map(|()| 0)
}
