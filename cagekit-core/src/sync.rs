//! Locks that neither a panic nor a fork can leave unusable.

use std::sync::{Mutex, MutexGuard, PoisonError};

use once_cell::race::OnceBox;

/// Locks `mutex`, and ignores poisoning. No code panics while it holds a lock, and if any did, the
/// state would still be consistent.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value for a `static`, which starts again from its default in a forked child.
///
/// The child cannot use its copy of the parent's value. A thread that the fork did not copy may
/// have held a lock in it, and would never release that lock.
#[derive(Debug, Default)]
pub struct PerProcess<T>(OnceBox<Generation<T>>);

/// The value of one process. Each forked child that asks for its value adds a node to this list.
#[derive(Debug)]
struct Generation<T> {
    pid: u32,
    value: T,
    next: PerProcess<T>,
}

impl<T: Default> PerProcess<T> {
    /// Creates an instance that has no value yet.
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// Returns this process's value, and creates it on first use.
    pub fn get(&self) -> &T {
        let pid = std::process::id();
        let new_generation =
            || Box::new(Generation { pid, value: T::default(), next: Self::new() });
        let mut generation = self.0.get_or_init(new_generation);
        // Only the last node can be this process's, because the kernel may reuse a dead ancestor's
        // pid.
        while generation.pid != pid || generation.next.0.get().is_some() {
            generation = generation.next.0.get_or_init(new_generation);
        }
        &generation.value
    }
}
