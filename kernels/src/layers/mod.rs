//! What a training step needs besides its matrix products and convolutions.
//!
//! At the sizes of a training batch these kernels are bound by latency, not by bandwidth. So each
//! thread works out its addresses while the previous launch still runs, and issues all its loads
//! before it uses any; and neighbouring operators share one launch. Every sum has a fixed order.

pub mod activations;
pub mod batch;
pub mod bias;
pub mod clip;
pub mod head;
pub mod mask;
pub mod optimizer;
pub mod pool;
pub mod random;
pub mod smooth;
pub mod softmax;
pub mod squared_error;
pub mod step;
pub mod wide;

use ferrotile_device::{grid, warp};

/// Ends the part of a kernel that needs no memory.
#[inline(always)]
#[track_caller]
fn take_turn() {
    grid::admit_next();
    grid::wait_for_previous();
}

/// Combines `value` over each group of `2^LEVELS` lanes, and gives them all the result.
#[inline(always)]
#[track_caller]
fn combine_lanes<const LEVELS: u32>(mut value: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    for level in 0..LEVELS {
        value = combine(value, warp::shuffle_xor(value, 1 << level));
    }
    value
}
