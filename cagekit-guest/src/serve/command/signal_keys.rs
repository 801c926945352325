//! Sends the signals of a job's terminal, on a gVisor that does not send them properly.
//!
//! A `runsc` of 2022 treats Ctrl-C, Ctrl-\ and Ctrl-Z as plain input. One of 2024 sends their
//! signals, but also in raw mode, and passes the keys on as well. Neither sends `SIGWINCH`.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::{Errno, write};
use rustix::process::{Signal, getpid, kill_process_group};
use rustix::termios::{
    LocalModes, QueueSelector, SpecialCodeIndex, tcflush, tcgetattr, tcgetpgrp, tcsetpgrp,
};

const KEYS: [(SpecialCodeIndex, Signal); 3] = [
    (SpecialCodeIndex::VINTR, Signal::INT),
    (SpecialCodeIndex::VQUIT, Signal::QUIT),
    (SpecialCodeIndex::VSUSP, Signal::TSTP),
];

pub(super) struct SignalKeys {
    /// The job's end of the terminal, which is also the guest's controlling terminal.
    peer: OwnedFd,
}

impl SignalKeys {
    /// Returns `None` if the kernel needs no help. Both of those versions also lack `tcflush`, which
    /// Linux and today's gVisor have.
    pub(super) fn if_needed(peer: &OwnedFd) -> io::Result<Option<Self>> {
        if tcflush(peer, QueueSelector::IFlush) != Err(Errno::NOTTY) {
            return Ok(None);
        }
        Ok(Some(Self { peer: peer.try_clone()? }))
    }

    /// Writes input to the terminal, up to the next signal key, or else acts on that key. Returns
    /// how many bytes were used.
    pub(super) fn write(&self, master: &OwnedFd, input: &[u8]) -> rustix::io::Result<usize> {
        let settings = tcgetattr(&self.peer)?;
        // A key that is turned off has the code 0.
        let signal_of = |byte: u8| {
            let key =
                KEYS.iter().find(|(key, _)| byte != 0 && settings.special_codes[*key] == byte);
            key.map(|&(_, signal)| signal)
        };

        let first_key =
            input.iter().enumerate().find_map(|(index, &byte)| Some((index, signal_of(byte)?)));
        match first_key {
            None => write(master, input),
            Some((0, signal)) if settings.local_modes.contains(LocalModes::ISIG) => {
                self.signal_foreground(signal);
                Ok(1)
            }
            Some((0, _)) => self.write_without_signal(master, &input[..1]),
            Some((index, _)) => write(master, &input[..index]),
        }
    }

    pub(super) fn signal_foreground(&self, signal: Signal) {
        if let Ok(group) = tcgetpgrp(&self.peer)
            && group != getpid()
        {
            let _ = kill_process_group(group, signal);
        }
    }

    /// Takes the foreground for the length of one write, so that the kernel's signal goes to the
    /// guest, which blocks it.
    fn write_without_signal(&self, master: &OwnedFd, key: &[u8]) -> rustix::io::Result<usize> {
        let Ok(group) = tcgetpgrp(&self.peer) else { return write(master, key) };
        let _ = tcsetpgrp(&self.peer, getpid());
        let result = write(master, key);
        let _ = tcsetpgrp(&self.peer, group);
        result
    }
}
