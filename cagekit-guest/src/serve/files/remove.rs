//! Removes a file, a link or a folder, following no link at or below it.

use rustix::fs::CWD;
use rustix::io::Errno;

use super::{ENTRIES_PER_TURN, Outbox, Port, Turn, as_path, report_progress};
use crate::erase::{Removal, remove_unless_full};
use crate::wire::{Failure, Lane};

pub(in crate::serve) struct Remove {
    /// There is none if the path went at once.
    removal: Option<Box<Removal>>,
}

impl Remove {
    pub(super) fn open(path: &[u8], recursive: bool) -> Result<Self, Failure> {
        // `rmdir` calls `..` not empty, which would have it emptied and then not removed.
        if as_path(path).file_name().is_none() {
            return Err(Errno::INVAL.into());
        }
        as_path(path).symlink_metadata()?;
        if recursive {
            Ok(Self { removal: Removal::start(CWD, path)?.map(Box::new) })
        } else if remove_unless_full(CWD, path)? {
            Ok(Self { removal: None })
        } else {
            Err(Errno::NOTEMPTY.into())
        }
    }

    pub(super) fn take_turn(&mut self, port: &mut Port, out: &mut Outbox) -> Result<Turn, Failure> {
        let Some(removal) = &mut self.removal else { return Ok(Turn::Finished) };
        for _ in 0..ENTRIES_PER_TURN {
            match removal.step(CWD) {
                None => {}
                Some(Ok(())) => return Ok(Turn::Finished),
                Some(Err(stuck)) => {
                    port.send(out, Lane::Errors, &stuck.path);
                    return Err(stuck.errno.into());
                }
            }
        }
        report_progress(port, out);
        Ok(Turn::Again)
    }
}
