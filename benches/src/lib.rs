//! Measures ferrotile against cuBLAS and the card's own limits.
//!
//! Every product is checked against f64 before it is timed. On a GPU, calls on four rotating sets
//! of N(0,1) operands are captured in a graph, and the rivals' replays are timed in turns.
//!
//! This crate is the inside of `ferrotile bench` and `ferrotile tune`, and has no stable interface.
//! Programs should run those commands with `--json`.

mod bench;
mod copies;
mod cublas;
mod gemm;
mod host_cost;
mod operands;
mod operators;
mod pool;
mod roofline;
mod shape;
mod tiles;
mod timing;

// Only for `ferrotile-cli`, which is released together with this crate.
#[doc(hidden)]
pub use {
    bench::{Bench, Measured, Rival},
    copies::CopiesRow,
    gemm::{Candidate, Candidates, GemmRow},
    host_cost::HostCost,
    roofline::{Ceilings, OpRow, Roofline},
    shape::{Layout, Shape},
    tiles::{Counts, TileRow, Tiles},
    timing::{Effort, Timing},
};
