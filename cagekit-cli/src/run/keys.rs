//! Notices when the user types Ctrl-Z on a terminal in raw mode.
//!
//! The key still goes to the command, which decides what it means. It only permits the command to
//! suspend this process.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::bytes::Regex;
use tokio::sync::watch;

/// How long after Ctrl-Z a stop of the command counts as its answer.
const REQUEST_LIFETIME: Duration = Duration::from_secs(10);

/// Ctrl-Z as a control character, in xterm's `modifyOtherKeys` form, and in kitty's keyboard
/// protocol. There, Caps Lock and Num Lock add to the modifiers, and on a keyboard that is not Latin
/// the code of Z comes third.
static CTRL_Z: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let kitty = r"\x1b\[(122[:0-9]*|[0-9]+:[0-9]*:122);(5|69|133|197)(:[12])?u";
    Regex::new(&format!(r"\x1a|\x1b\[27;5;122~|{kitty}")).ok()
});

/// Is shown everything that the user types.
pub(super) struct KeyScanner {
    /// The terminal's own key for suspending, which `stty susp` sets.
    suspend_key: Option<u8>,
    latest_request: watch::Sender<Option<Instant>>,
}

/// Hears from a [`KeyScanner`].
pub(super) struct Keys {
    latest_request: watch::Receiver<Option<Instant>>,
    taken_request: Option<Instant>,
}

pub(super) fn channel(suspend_key: Option<u8>) -> (KeyScanner, Keys) {
    let (sender, receiver) = watch::channel(None);
    let scanner = KeyScanner { suspend_key, latest_request: sender };
    (scanner, Keys { latest_request: receiver, taken_request: None })
}

impl KeyScanner {
    pub(super) fn scan(&self, input: &[u8]) {
        let asks_to_suspend = self.suspend_key.is_some_and(|key| input.contains(&key))
            || CTRL_Z.as_ref().is_some_and(|pattern| pattern.is_match(input));
        self.latest_request.send_modify(|latest| {
            if asks_to_suspend {
                *latest = Some(Instant::now());
            }
        });
    }
}

impl Keys {
    /// Whether the user has just typed Ctrl-Z. Each press counts once.
    pub(super) fn take_request_to_suspend(&mut self) -> bool {
        let latest = *self.latest_request.borrow_and_update();
        let is_new = latest != self.taken_request;
        self.taken_request = latest;
        is_new && latest.is_some_and(|time| time.elapsed() < REQUEST_LIFETIME)
    }

    /// Waits for any key since the last call of either method. Returns false if none can come.
    pub(super) async fn wait(&mut self) -> bool {
        self.latest_request.changed().await.is_ok()
    }
}
