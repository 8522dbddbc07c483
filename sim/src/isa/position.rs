//! The special registers that say where a thread is.

use crate::check::SHARED_BASE;
use crate::machine::with;

/// `%tid`
pub fn thread_idx() -> [u32; 3] {
    with(|machine| machine.thread().position)
}

/// `%ctaid`
pub fn block_idx() -> [u32; 3] {
    with(|machine| machine.block().position)
}

/// `%ntid`
pub fn block_dim() -> [u32; 3] {
    with(|machine| machine.launch.block)
}

/// `%nctaid`
pub fn grid_dim() -> [u32; 3] {
    with(|machine| machine.launch.grid)
}

/// `%cluster_ctarank`
pub fn cluster_rank() -> u32 {
    with(|machine| machine.rank as u32)
}

/// The address of the block's shared memory.
pub fn shared_base() -> u32 {
    SHARED_BASE
}
