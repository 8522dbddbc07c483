//! Runs a GPU launch on the CPU, checking every access.
//!
//! The simulator knows no kernel. [`run`] calls a kernel's own Rust body once for each GPU thread,
//! and the body reaches memory and other threads through the instructions in [`isa`]. The first
//! illegal access, race or deadlock ends the launch with a [`Fault`]; a clean launch returns its
//! [`Counters`].

mod counters;
mod fault;
mod launch;
mod memory;
pub mod tma;

pub use counters::Counters;
pub use fault::{Fault, FaultKind};
pub use launch::Launch;
pub use memory::{Memory, MemoryError};

/// Runs `body` once for every thread of `launch`.
pub fn run(_memory: &mut Memory, _launch: &Launch, _body: &dyn Fn()) -> Result<Counters, Fault> {
    unimplemented!("the scheduler")
}
