//! The System V objects of this IPC namespace: shared segments, message queues and semaphores.

use std::io;

use super::check;

/// About what the kernel's record of one object, one message or one semaphore takes.
const OBJECT_BYTES: u64 = 512;
const MESSAGE_BYTES: u64 = 64;
const SEMAPHORE_BYTES: u64 = 64;

/// Linux has at most this many objects of each kind. gVisor hands out its ids in order.
const MAX_OBJECTS: i32 = 32_768;

#[derive(Clone, Copy)]
enum Kind {
    Segment,
    Queue,
    Semaphores,
}

/// Room for the largest structure that any of the requests here writes.
#[derive(Default)]
#[repr(C, align(8))]
struct Answer([[u32; 32]; 2]);

impl Answer {
    /// The structure's `int` of this number.
    fn int(&self, index: usize) -> u64 {
        self.0.as_flattened().get(index).copied().unwrap_or(0).into()
    }

    /// The structure's `long` of this number, on a little-endian processor.
    fn long(&self, index: usize) -> u64 {
        self.int(2 * index) | self.int(2 * index + 1) << 32
    }
}

impl Kind {
    /// Makes a request of `shmctl`, `msgctl` or `semctl`.
    fn control(self, id: i32, request: i32) -> io::Result<(i32, Answer)> {
        let mut answer = Answer::default();
        let into = &raw mut answer;
        // SAFETY: each request in this file writes at most one structure, and `Answer` is larger.
        let result = check(unsafe {
            match self {
                Self::Segment => libc::syscall(libc::SYS_shmctl, id, request, into),
                Self::Queue => libc::syscall(libc::SYS_msgctl, id, request, into),
                Self::Semaphores => libc::syscall(libc::SYS_semctl, id, 0, request, into),
            }
        })?;
        Ok((result as i32, answer))
    }

    /// How many objects of this kind there are, and the bytes that they hold.
    fn count_and_bytes(self) -> (u64, u64) {
        const SHM_INFO: i32 = 14;
        const MSG_INFO: i32 = 12;
        const SEM_INFO: i32 = 19;
        let totals = |request| self.control(0, request).unwrap_or_default().1;
        match self {
            Self::Segment => {
                let totals = totals(SHM_INFO);
                let resident_pages = totals.long(2);
                (totals.int(0), resident_pages.saturating_mul(rustix::param::page_size() as u64))
            }
            Self::Queue => {
                let totals = totals(MSG_INFO);
                (totals.int(0), totals.int(1) * MESSAGE_BYTES + totals.int(6))
            }
            Self::Semaphores => {
                let totals = totals(SEM_INFO);
                (totals.int(7), totals.int(9) * SEMAPHORE_BYTES)
            }
        }
    }

    /// The id of the object at this place in Linux's table, whatever its permissions.
    fn id_at(self, index: i32) -> Option<i32> {
        const SHM_STAT_ANY: i32 = 15;
        const MSG_STAT_ANY: i32 = 13;
        const SEM_STAT_ANY: i32 = 20;
        let request = match self {
            Self::Segment => SHM_STAT_ANY,
            Self::Queue => MSG_STAT_ANY,
            Self::Semaphores => SEM_STAT_ANY,
        };
        self.control(index, request).ok().map(|(id, _)| id)
    }
}

const KINDS: [Kind; 3] = [Kind::Segment, Kind::Queue, Kind::Semaphores];

/// The memory that all of the objects hold.
pub(crate) fn bytes_in_use() -> u64 {
    let mut total: u64 = 0;
    for kind in KINDS {
        let (count, bytes) = kind.count_and_bytes();
        total = total.saturating_add(count * OBJECT_BYTES).saturating_add(bytes);
    }
    // gVisor counts pages that are only reserved, which could overflow a sum.
    total.min(u64::MAX / 4)
}

/// Removes every object. The namespace must be the sandbox's own.
pub(crate) fn remove_all(is_gvisor: bool) {
    for kind in KINDS {
        let (mut left, _) = kind.count_and_bytes();
        for index in 0..MAX_OBJECTS {
            if left == 0 {
                break;
            }
            let id = if is_gvisor { Some(index) } else { kind.id_at(index) };
            if id.is_some_and(|id| kind.control(id, libc::IPC_RMID).is_ok()) {
                left -= 1;
            }
        }
    }
}
