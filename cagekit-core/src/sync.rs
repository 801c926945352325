//! Locks that neither a panic nor a fork can leave unusable.

use std::sync::{Mutex, MutexGuard, PoisonError};

use once_cell::race::OnceBox;

/// Ignores poisoning. No code panics while it holds a lock, and if it did the state would be whole.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A static of which a forked process gets a fresh one.
///
/// The parent's may be locked for good there, by a thread that the fork did not copy.
#[derive(Debug, Default)]
pub struct PerProcess<T>(OnceBox<Generation<T>>);

#[derive(Debug)]
struct Generation<T> {
    process: u32,
    value: T,
    next: PerProcess<T>,
}

impl<T: Default> PerProcess<T> {
    /// One that has no value yet.
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// This process's value.
    pub fn get(&self) -> &T {
        let process = std::process::id();
        let fresh = || Box::new(Generation { process, value: T::default(), next: Self::new() });
        let mut generation = self.0.get_or_init(fresh);
        // Only the last can be ours: a process may be given the number of a dead ancestor.
        while generation.process != process || generation.next.0.get().is_some() {
            generation = generation.next.0.get_or_init(fresh);
        }
        &generation.value
    }
}
