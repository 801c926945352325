//! Sends a file to the host.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::{Outbox, Stream, Turn, open_regular};
use crate::wire::{Failure, Lane};

pub(in crate::serve) struct Read {
    file: File,
    remaining: u64,
}

impl Read {
    pub(super) fn open(
        path: &Path,
        offset: u64,
        length: u64,
        max_bytes: u64,
    ) -> Result<Self, Failure> {
        let (mut file, metadata) = open_regular(path, OFlags::RDONLY)?;
        // Stop at the size that the file has now, or a file that keeps growing would never end.
        // Files in `/proc` report a size of 0, so such a file is read to its end.
        let remaining = match metadata.len() {
            0 => length.min(max_bytes),
            size => size.saturating_sub(offset).min(length),
        };
        if remaining > max_bytes {
            return Err(Errno::FBIG.into());
        }

        if offset > 0 && remaining > 0 {
            file.seek(SeekFrom::Start(offset))?;
        }
        Ok(Self { file, remaining })
    }

    pub(super) fn take_turn(
        &mut self,
        stream: &mut Stream,
        outbox: &mut Outbox,
    ) -> Result<Turn, Failure> {
        if self.remaining > 0 {
            if stream.credit(Lane::Output) == 0 {
                return Ok(Turn::Wait);
            }
            self.remaining = match stream.send_from(
                outbox,
                Lane::Output,
                &self.file,
                self.remaining as usize,
            )? {
                0 => 0,
                count => self.remaining - count as u64,
            };
        }
        Ok(if self.remaining == 0 { Turn::Finished } else { Turn::Again })
    }
}
