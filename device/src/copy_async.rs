//! `cp.async`: copies from global to shared memory that pass by the registers. Ampere and later.
//!
//! A thread starts copies, closes them into a group with [`commit`], and later calls [`wait`].
//! Other threads see the data after a barrier that follows that wait.

use crate::{Global, Plain, Shared};

/// Starts to copy one `T` of 4, 8 or 16 bytes. Only the first `valid_bytes` are read; the rest
/// arrive as zeros. A copy of 16 bytes passes by L1 too.
#[inline(always)]
#[track_caller]
pub fn copy<T: Plain>(to: Shared<T>, from: Global<T>, valid_bytes: u32) {
    if size_of::<T>() != 16 {
        return copy_through_l1(to, from, valid_bytes);
    }
    instruction! {
        "cp.async" needs Sm80,
        gpu: asm!("cp.async.cg.shared.global.L2::128B [{}], [{}], 16, {};", in(reg32) to.address(),
            in(reg64) from.address(), in(reg32) valid_bytes, options(nostack)),
        sim: isa::copy_async(to.address(), from.address(), 16, valid_bytes),
    }
}

/// The only form that takes fewer than 16 bytes.
#[inline(always)]
#[track_caller]
fn copy_through_l1<T: Plain>(to: Shared<T>, from: Global<T>, valid_bytes: u32) {
    const { assert!(matches!(size_of::<T>(), 4 | 8 | 16)) };
    instruction! {
        "cp.async" needs Sm80,
        gpu: asm!("cp.async.ca.shared.global [{}], [{}], {}, {};", in(reg32) to.address(),
            in(reg64) from.address(), const size_of::<T>(), in(reg32) valid_bytes,
            options(nostack)),
        sim: isa::copy_async(to.address(), from.address(), size_of::<T>(), valid_bytes),
    }
}

/// [`copy`] of all of a `T` if it `exists`, and otherwise of zeros. Below 16 bytes this takes two
/// instructions fewer than a count of bytes does.
#[inline(always)]
#[track_caller]
pub fn copy_or_zero<T: Plain>(to: Shared<T>, from: Global<T>, exists: bool) {
    const { assert!(matches!(size_of::<T>(), 4 | 8 | 16)) };
    instruction! {
        "cp.async" needs Sm80,
        gpu: asm!(
            "{{ .reg .pred p; setp.eq.b32 p, {}, 0; \
                cp.async.ca.shared.global.L2::128B [{}], [{}], {}, p; }}",
            in(reg32) u32::from(exists), in(reg32) to.address(), in(reg64) from.address(),
            const size_of::<T>(), options(nostack)),
        sim: copy_through_l1(to, from, u32::from(exists) * size_of::<T>() as u32),
    }
}

/// Closes the copies that this thread has started into one group.
#[inline(always)]
#[track_caller]
pub fn commit() {
    instruction! {
        "cp.async.commit_group" needs Sm80,
        gpu: asm!("cp.async.commit_group;", options(nostack)),
        sim: isa::copy_async_commit(),
    }
}

/// Waits until at most the `PENDING` newest of this thread's groups are unfinished.
#[inline(always)]
#[track_caller]
pub fn wait<const PENDING: u32>() {
    instruction! {
        "cp.async.wait_group" needs Sm80,
        gpu: asm!("cp.async.wait_group {};", const PENDING, options(nostack)),
        sim: isa::copy_async_wait(PENDING),
    }
}
