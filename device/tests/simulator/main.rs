//! The simulator, driven through the instructions that kernels use.
#![cfg(feature = "sim")]

mod counters;
mod faults;
mod handover;
mod hopper;
mod launches;
mod rig;
mod warps;
