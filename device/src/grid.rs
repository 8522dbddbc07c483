//! Order between launches.
//!
//! From Hopper on, a launch may start while the one before it is still running, and so hide its
//! own start-up. Older cards lack these instructions, so they reach the PTX as comments that
//! begin `// ferrotile-sm90: `, and the host removes that prefix where the card has them.
//! [`kernel!`](crate::kernel!) calls both unless the kernel is declared with `defers_wait`.

/// Waits until the previous launch has finished. Global memory may be touched only after this.
#[inline(always)]
#[track_caller]
pub fn wait_for_previous() {
    instruction! {
        gpu: asm!("// ferrotile-sm90: griddepcontrol.wait;", options(nostack)),
        sim: isa::wait_for_previous(),
    }
}

/// Lets the next launch start and run up to its own [`wait_for_previous`].
#[inline(always)]
pub fn admit_next() {
    instruction! {
        gpu: asm!("// ferrotile-sm90: griddepcontrol.launch_dependents;", options(nostack)),
        sim: (),
    }
}
