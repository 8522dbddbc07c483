//! Measures ferrotile against cuBLAS and the card's own limits.
//!
//! Every product is checked against f64 before it is timed. On a GPU, calls on four rotating sets
//! of N(0,1) operands are captured in a graph, and the rivals' replays are timed in turns.

mod bench;
mod copies;
mod cublas;
mod gemm;
mod operands;
mod operators;
mod pool;
mod roofline;
mod shape;
mod tiles;
mod timing;

pub use bench::{Bench, Measured, Rival};
pub use copies::CopiesRow;
pub use gemm::{Candidate, Candidates, GemmRow};
pub use roofline::{Ceilings, HostCost, OpRow, Roofline};
pub use shape::{Layout, Shape};
pub use tiles::{Counts, TileRow, Tiles};
pub use timing::{Effort, Timing};
