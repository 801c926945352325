//! Lets one of a user's processes make a cached thing while the others wait for it.
//!
//! This only saves work. Whatever is made under it is safe to make twice at once.

use std::fs::{self, File, TryLockError};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};

/// After this long, whoever has the turn is taken to be stuck.
const PATIENCE: Duration = Duration::from_secs(10 * 60);

pub(crate) struct Turn(File);

impl Turn {
    pub(crate) async fn take(key: &str) -> Option<Self> {
        let folder = cagekit_link::cache::folder().ok()?.join("locks");
        fs::create_dir_all(&folder).ok()?;
        let flags = OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::open(folder.join(key), flags, Mode::RUSR | Mode::WUSR).ok()?;
        let (file, began) = (File::from(file), Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Some(Self(file)),
                Err(TryLockError::WouldBlock) if began.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(25)).await;
                }
                Err(_) => return None,
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Closing is not enough while a forked copy has the file open.
        let _ = self.0.unlock();
    }
}
