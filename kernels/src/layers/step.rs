//! The number of the training step, kept on the device so that a replayed graph sees it change.

use ferrotile_device::{Global, Kernel, kernel};

/// A step number: a counter in memory plus a constant. All the steps of one graph share the
/// counter, each with an offset of its own, and the graph advances it once, at its end.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Step {
    /// The counter, or null for 0.
    pub counter: Global<u64>,
    /// Added to it.
    pub offset: u64,
}

impl Step {
    /// Always 0.
    pub const ZERO: Self = Self { counter: Global::NULL, offset: 0 };

    /// Reads the number.
    #[inline(always)]
    pub fn load(&self) -> u64 {
        self.offset.wrapping_add(if self.counter.is_null() { 0 } else { self.counter.load() })
    }
}

fn advance(step: &Step) {
    step.counter.store(step.load());
}

/// Adds the offset to the counter, with one thread.
pub static ADVANCE: Kernel<Step> = kernel!("advance_step", advance, Step, threads: 32);
