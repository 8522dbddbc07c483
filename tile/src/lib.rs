//! The parts that fast matmul kernels are made of. This crate declares no kernel itself.
//!
//! A block computes a [`Tile`] of the output. Its *producer* warps each have a [`Load`] fill the
//! *stages* of a [`Ring`] with [`SharedTile`]s of A and B. In its *consumer* warps a [`MainLoop`]
//! turns those into a [`Fragment`] of sums, an [`Epilogue`] finishes them, and a [`WarpTile`] stores
//! them. [`persistent!`] puts all that together, as a kernel's [`Params`] direct.
//!
//! What these pages leave out, with `#[doc(hidden)]`, serves ferrotile's own kernels and may change
//! in any release. A struct or an enum with a hidden member may also gain members.
//!
//! Helpers are `#[inline(always)]`, so that their arrays stay in registers. The long ones are so
//! on the GPU alone, since the simulator's build is much quicker with one copy of each.

#![no_std]
// Indexing register arrays by loop counters is how a kernel says that they are unrolled together.
#![allow(clippy::needless_range_loop)]

mod divisor;
mod epilogue;
mod float;
mod fragment;
pub mod load;
pub mod main_loop;
mod params;
#[doc(hidden)]
pub mod partials;
mod persistent;
mod product;
pub mod ring;
mod schedule;
pub mod shared;
mod split_k;
pub mod store;
mod stream_k;
mod turns;
#[doc(hidden)]
pub mod wave;

pub use divisor::Divisor;
pub use epilogue::{Epilogue, StandardEpilogue, Values};
pub use ferrotile_device as device;
pub use float::Float;
pub use fragment::{Fragment, Sums};
pub use load::Load;
pub use main_loop::MainLoop;
pub use params::{Params, Product, WithEpilogue};
pub use persistent::{Persistent, Tiling};
pub use product::{GemmArgs, Matrix, Shape, Tile};
pub use ring::Ring;
pub use schedule::Cluster;
pub use shared::SharedTile;
pub use store::WarpTile;
pub use turns::Turns;
#[doc(hidden)]
pub use {epilogue::Runs, product::BAND_ROWS, stream_k::StreamK};
