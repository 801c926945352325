//! Removes a file, a symlink or a folder, without following any symlink at or below the path.

use rustix::fs::CWD;
use rustix::io::Errno;

use super::{ENTRIES_PER_TURN, Outbox, Stream, Turn, as_path, report_progress};
use crate::erase::{Removal, remove_unless_nonempty};
use crate::wire::{Failure, Lane};

pub(in crate::serve) struct Remove {
    /// `None` if the path was removed at once.
    removal: Option<Box<Removal>>,
}

impl Remove {
    pub(super) fn open(path: &[u8], recursive: bool) -> Result<Self, Failure> {
        // Refuse a path that ends in `..`. `rmdir` reports it as not empty, so the folder would be
        // emptied and then not removed.
        if as_path(path).file_name().is_none() {
            return Err(Errno::INVAL.into());
        }

        // A missing path is an error here, although the functions below accept one.
        as_path(path).symlink_metadata()?;
        if recursive {
            Ok(Self { removal: Removal::start(CWD, path)?.map(Box::new) })
        } else if remove_unless_nonempty(CWD, path)? {
            Ok(Self { removal: None })
        } else {
            Err(Errno::NOTEMPTY.into())
        }
    }

    pub(super) fn take_turn(
        &mut self,
        stream: &mut Stream,
        outbox: &mut Outbox,
    ) -> Result<Turn, Failure> {
        let Some(removal) = &mut self.removal else { return Ok(Turn::Finished) };
        for _ in 0..ENTRIES_PER_TURN {
            match removal.step(CWD) {
                None => {}
                Some(Ok(())) => return Ok(Turn::Finished),
                Some(Err(error)) => {
                    stream.send(outbox, Lane::Stderr, &error.path);
                    return Err(error.errno.into());
                }
            }
        }
        report_progress(stream, outbox);
        Ok(Turn::Again)
    }
}
