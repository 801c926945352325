//! Which `./cagekit.toml` may be used unasked. A cloned repository or the sandbox can write one.
//!
//! A record is a file in `cagekit/trusted` of the data folder. Its name is the hash of the policy
//! file's path, and it holds `1`, a space and the hash of that file's content.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cagekit::policy::PolicyFile;
use cagekit::{Error, Policy, Result};

use crate::arguments::local_file;
use cagekit_core::host::{WritableGrants, is_shortage};
use cagekit_core::text::shown;

use crate::{current_folder, failed, output};

const FORMAT: u32 = 1;

pub(crate) fn folder() -> Result<PathBuf> {
    let homeless = || Error::config("there is no home folder", "set HOME or XDG_DATA_HOME");
    Ok(cagekit_core::host::data_folder().ok_or_else(homeless)?.join("trusted"))
}

fn record_for(project: &Path) -> Result<PathBuf> {
    let name = blake3::hash(project.join(local_file()).as_os_str().as_encoded_bytes());
    Ok(folder()?.join(name.to_string()))
}

fn record_path() -> Result<PathBuf> {
    record_for(&current_folder()?)
}

fn record_of(content: &[u8]) -> String {
    format!("{FORMAT} {}\n", blake3::hash(content))
}

pub(crate) fn record(content: &[u8]) -> Result<()> {
    let path = record_path()?;
    let write = |folder: &Path| -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(record_of(content).as_bytes())?;
        Ok(draft.into_temp_path().persist(&path)?)
    };
    write(path.parent().unwrap_or(&path)).map_err(failed("recording the trust"))
}

/// The policy in the current folder, if it is as it was when it was trusted.
///
/// One that has changed or gone is an error: going on without it would let a sandbox lift the
/// file's own limits by touching it.
pub(crate) fn local_policy() -> Result<Policy> {
    let exists = local_file().symlink_metadata().is_ok();
    let recorded = match record_path().map(fs::read) {
        Ok(Ok(recorded)) => recorded,
        Ok(Err(error))
            if is_shortage(&error) || (exists && error.kind() != io::ErrorKind::NotFound) =>
        {
            return Err(failed("reading the record of trust")(error));
        }
        _ => {
            say_what_is_left_aside(exists)?;
            return Ok(Policy::default());
        }
    };
    if !exists {
        let cure = "bring it back, or run `cagekit trust --forget`";
        return Err(Error::config("the trusted ./cagekit.toml has gone", cure));
    }
    // The bytes that are checked are the ones that are used.
    let file = PolicyFile::read(local_file())?;
    if recorded != record_of(file.bytes()).as_bytes() {
        let cure = "read it and run `cagekit trust`, or pass `--no-config`";
        return Err(Error::config("./cagekit.toml has changed since it was trusted", cure));
    }
    file.parse_verified().and_then(refuse_links_out)
}

fn say_what_is_left_aside(exists: bool) -> Result<()> {
    if exists {
        output::note(
            "./cagekit.toml is not trusted, so it is not used; read it, and run `cagekit trust`",
        );
    }
    let here = current_folder()?;
    let is_trusted = |folder: &&Path| record_for(folder).is_ok_and(|record| record.exists());
    if let Some(above) = here.ancestors().skip(1).find(is_trusted) {
        let file = shown(&above.join(local_file()));
        output::note(format!("{file} is not used in this folder; to use it, pass `-c`"));
    }
    Ok(())
}

/// The trust covers the file's text, and not the links in its repository.
fn refuse_links_out(policy: Policy) -> Result<Policy> {
    let writable = WritableGrants::new([current_folder()?]);
    for profile in [&policy].into_iter().chain(policy.profiles.values()) {
        let mounts = profile.mounts.iter().chain(&profile.add.mounts);
        for path in profile.workspace.iter().chain(mounts.map(|mount| &mount.source)) {
            let Some(found) = writable.trace("the path", path)? else { continue };
            if writable.refuse_planted_links(&found).is_err() {
                let cause = format!("{} leaves this folder through a symbolic link", shown(path));
                let cure = "if you trust it, write the real path in ./cagekit.toml";
                return Err(Error::config(cause, cure));
            }
        }
    }
    Ok(policy)
}

pub(crate) fn command(forget: bool) -> Result<i32> {
    if forget {
        match fs::remove_file(record_path()?) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(failed("forgetting it")(error))
            }
            _ => output::print("./cagekit.toml is not trusted."),
        }?;
    } else {
        let file = PolicyFile::read(local_file())?;
        file.parse()?;
        record(file.bytes())?;
        output::print("./cagekit.toml is trusted, until it changes.")?;
    }
    Ok(0)
}
