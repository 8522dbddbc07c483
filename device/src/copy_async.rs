//! `cp.async`: copies from global to shared memory that pass by the registers. Ampere and later.
//!
//! A thread starts copies, closes them into a group with [`commit`], and later calls [`wait`].
//! Other threads see the data after a barrier that follows that wait.

use crate::{Global, Plain, Shared};

/// Starts to copy one `T` of 4, 8 or 16 bytes. Only the first `valid_bytes` are read; the rest
/// arrive as zeros.
#[inline(always)]
#[track_caller]
pub fn copy<T: Plain>(to: Shared<T>, from: Global<T>, valid_bytes: u32) {
    const { assert!(matches!(size_of::<T>(), 4 | 8 | 16)) };
    let (to, from) = (to.address(), from.address());
    instruction! {
        // Only 16-byte copies may bypass L1.
        gpu: if const { size_of::<T>() == 16 } {
            asm!("cp.async.cg.shared.global.L2::128B [{}], [{}], 16, {};",
                in(reg32) to, in(reg64) from, in(reg32) valid_bytes, options(nostack))
        } else {
            asm!("cp.async.ca.shared.global [{}], [{}], {}, {};", in(reg32) to, in(reg64) from,
                const size_of::<T>(), in(reg32) valid_bytes, options(nostack))
        },
        sim: isa::copy_async(to, from, size_of::<T>(), valid_bytes),
    }
}

/// Closes the copies that this thread has started into one group.
#[inline(always)]
#[track_caller]
pub fn commit() {
    instruction! {
        gpu: asm!("cp.async.commit_group;", options(nostack)),
        sim: isa::copy_async_commit(),
    }
}

/// Waits until at most the `PENDING` newest of this thread's groups are unfinished.
#[inline(always)]
#[track_caller]
pub fn wait<const PENDING: u32>() {
    instruction! {
        gpu: asm!("cp.async.wait_group {};", const PENDING, options(nostack)),
        sim: isa::copy_async_wait(PENDING),
    }
}
