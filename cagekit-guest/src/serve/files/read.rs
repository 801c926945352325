//! Sends a file to the host.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::{Outbox, Port, Turn, open_regular};
use crate::wire::{Failure, Lane};

pub(in crate::serve) struct Read {
    file: File,
    left: u64,
}

impl Read {
    pub(super) fn open(
        path: &Path,
        offset: u64,
        length: u64,
        refuse_over: u64,
    ) -> Result<Self, Failure> {
        let (mut file, found) = open_regular(path, OFlags::RDONLY)?;
        // Stop at today's size, or a file that keeps growing would never end. Files in /proc claim
        // to be empty, and are read to their end.
        let left = match found.len() {
            0 => length.min(refuse_over),
            size => size.saturating_sub(offset).min(length),
        };
        if left > refuse_over {
            return Err(Errno::FBIG.into());
        }
        if offset > 0 && left > 0 {
            file.seek(SeekFrom::Start(offset))?;
        }
        Ok(Self { file, left })
    }

    pub(super) fn take_turn(&mut self, port: &mut Port, out: &mut Outbox) -> Result<Turn, Failure> {
        if self.left > 0 {
            if port.credit(Lane::Output) == 0 {
                return Ok(Turn::Wait);
            }
            self.left = match port.send_from(out, Lane::Output, &self.file, self.left as usize)? {
                0 => 0,
                count => self.left - count as u64,
            };
        }
        Ok(if self.left == 0 { Turn::Finished } else { Turn::Again })
    }
}
