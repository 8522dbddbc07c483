//! Measures ferrotile against cuBLAS and the card's own limits.
//!
//! Every product is checked against f64 before it is timed. On a GPU, calls on rotating sets
//! of N(0,1) operands are captured in a graph, and the rivals' replays are timed in turns.
//!
//! This crate is the inside of `ferrotile bench` and `ferrotile tune`, and has no stable interface.
//! Programs should run those commands with `--json`.

mod answer;
mod bench;
mod candidates;
mod contest;
mod conv;
mod conv_shape;
mod copies;
mod cublas;
mod duel;
mod gemm;
mod host_cost;
mod operands;
mod operators;
mod pool;
mod ratios;
mod roofline;
mod shape;
mod spacer;
mod sweep;
mod tiles;
mod timing;
mod tolerance;
mod training;

// Only for `ferrotile-cli`, which is released together with this crate.
#[doc(hidden)]
pub use {
    bench::Bench,
    candidates::{Candidate, Candidates, Problem},
    contest::{Measured, Rival},
    conv_shape::{ConvShape, Pass},
    copies::CopiesRow,
    duel::{Contender, Duel, Operator, Task},
    gemm::{GemmRow, Race},
    host_cost::HostCost,
    ratios::Ratios,
    roofline::{Ceilings, OpRow, Roofline},
    shape::{Layout, Shape},
    sweep::{Fit, Score, Sweep},
    tiles::{Counts, TileRow, Tiles},
    timing::{Effort, Timing},
};
