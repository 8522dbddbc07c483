//! The model of each PTX instruction. `ferrotile-device` calls these; kernels do not.
//!
//! An instruction that breaks a rule ends the launch with a [`Fault`](crate::Fault) and does not
//! return. All but the arithmetic panic if they are called outside [`run`](crate::run).

mod atomic;
mod barrier;
mod copy_async;
mod grid;
mod math;
mod mbarrier;
mod memory;
mod mma;
mod position;
mod tma;
mod warp;
mod wgmma;

pub use atomic::*;
pub use barrier::*;
pub use copy_async::*;
pub use grid::*;
pub use math::*;
pub use mbarrier::*;
pub use memory::*;
pub use mma::*;
pub use position::*;
pub use tma::*;
pub use warp::*;
pub use wgmma::*;
