//! The host's half of running a command as a *job*, which Ctrl-Z can stop.
//!
//! The `cagekit` command uses this module. The library never does, so no sandbox can stop a program
//! that embeds the library.

use rustix::termios::Termios;
#[cfg(target_os = "linux")]
use rustix::termios::{InputModes, LocalModes, OutputModes, SpecialCodeIndex};

#[cfg(target_os = "linux")]
pub use crate::sys::job::{continue_after, ignore_terminal_stops, stop_this_process};

/// The settings that are single bytes, in the order in which they travel.
#[cfg(target_os = "linux")]
const SPECIAL_CODES: [SpecialCodeIndex; 16] = {
    use SpecialCodeIndex as Code;
    [
        Code::VINTR,
        Code::VQUIT,
        Code::VERASE,
        Code::VKILL,
        Code::VEOF,
        Code::VTIME,
        Code::VMIN,
        Code::VSTART,
        Code::VSTOP,
        Code::VSUSP,
        Code::VEOL,
        Code::VREPRINT,
        Code::VDISCARD,
        Code::VWERASE,
        Code::VLNEXT,
        Code::VEOL2,
    ]
};

/// A terminal's input, output and local modes, and its special codes.
#[cfg(target_os = "linux")]
type Settings = ([u32; 3], [u8; SPECIAL_CODES.len()]);

/// Encodes a terminal's settings for [`Spawn::terminal_settings`](crate::wire::Spawn).
#[cfg(target_os = "linux")]
pub fn encode_settings(terminal: &Termios) -> Option<Vec<u8>> {
    let modes =
        [terminal.input_modes.bits(), terminal.output_modes.bits(), terminal.local_modes.bits()];
    let settings: Settings = (modes, SPECIAL_CODES.map(|index| terminal.special_codes[index]));
    postcard::to_allocvec(&settings).ok()
}

/// Copies the result of [`encode_settings`] into `terminal`.
#[cfg(target_os = "linux")]
pub(crate) fn decode_settings(bytes: &[u8], terminal: &mut Termios) -> std::io::Result<()> {
    let ([input, output, local], codes): Settings =
        crate::wire::decode(bytes).map_err(std::io::Error::other)?;
    terminal.input_modes = InputModes::from_bits_retain(input);
    terminal.output_modes = OutputModes::from_bits_retain(output);
    terminal.local_modes = LocalModes::from_bits_retain(local);
    for (index, code) in SPECIAL_CODES.into_iter().zip(codes) {
        terminal.special_codes[index] = code;
    }
    Ok(())
}

/// Returns `None`, because other systems give the modes other numbers than the sandbox's Linux.
#[cfg(not(target_os = "linux"))]
pub fn encode_settings(_terminal: &Termios) -> Option<Vec<u8>> {
    None
}

/// Stops this process, or its whole group, until it is continued.
#[cfg(not(target_os = "linux"))]
pub fn stop_this_process(_signal: i32, includes_group: bool) {
    use rustix::process::{Signal, getpid, kill_current_process_group, kill_process};
    if includes_group {
        let _ = kill_current_process_group(Signal::STOP);
    } else {
        let _ = kill_process(getpid(), Signal::STOP);
    }
}

/// Does nothing on this system.
#[cfg(not(target_os = "linux"))]
pub fn ignore_terminal_stops() {}

/// Does nothing, because this system has no timer that can continue a process. A suspended sandbox
/// whose lifetime has run out is then closed as soon as the user continues the job.
#[cfg(not(target_os = "linux"))]
pub fn continue_after(_delay: std::time::Duration) -> std::io::Result<()> {
    Ok(())
}
