//! Stacks and shared memory, which are slow to make and so are kept for later launches.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use corosensei::stack::DefaultStack;

use crate::FaultKind;
use crate::check::SharedMemory;
use crate::fault::{Check, problem};

/// Address space, of which a thread touches a page or two. A panic's backtrace needs the rest.
const STACK_BYTES: usize = 512 * 1024;
/// A stack and its guard page are two mappings, and Linux allows a process 65,530. So launches on
/// different OS threads take turns once they expect to need this many stacks between them.
const STACK_BUDGET: usize = 16_384;

struct Pool {
    stacks: Vec<DefaultStack>,
    shared: Vec<SharedMemory>,
    reserved: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { stacks: Vec::new(), shared: Vec::new(), reserved: 0 });
static RETURNED: Condvar = Condvar::new();

fn lock() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What one launch has out of the pool. Dropping it hands everything back.
pub(crate) struct Loan {
    pub stacks: Vec<DefaultStack>,
    pub shared: Vec<SharedMemory>,
    reserved: usize,
}

impl Loan {
    /// Reserves stacks for `threads` threads, after waiting for them if `may_wait`.
    pub fn new(threads: usize, may_wait: bool) -> Self {
        let is_short = |pool: &mut Pool| {
            may_wait && pool.reserved > 0 && pool.reserved + threads > STACK_BUDGET
        };
        let mut pool =
            RETURNED.wait_while(lock(), is_short).unwrap_or_else(PoisonError::into_inner);
        pool.reserved += threads;
        Self { stacks: Vec::new(), shared: Vec::new(), reserved: threads }
    }

    #[inline]
    pub fn stack(&mut self) -> Check<DefaultStack> {
        let kept = self.stacks.pop().or_else(|| lock().stacks.pop());
        kept.map_or_else(|| DefaultStack::new(STACK_BYTES), Ok).map_err(|error| {
            problem(
                FaultKind::InvalidLaunch,
                format_args!("no memory for a thread's stack: {error}"),
            )
        })
    }

    pub fn shared_memory(&mut self, bytes: usize) -> SharedMemory {
        let mut shared = self.shared.pop().or_else(|| lock().shared.pop()).unwrap_or_default();
        shared.grow_to(bytes);
        shared
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut pool = lock();
        pool.stacks.append(&mut self.stacks);
        pool.stacks.truncate(STACK_BUDGET);
        pool.shared.append(&mut self.shared);
        pool.reserved -= self.reserved;
        RETURNED.notify_all();
    }
}
