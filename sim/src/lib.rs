//! Runs a GPU launch on the CPU, checking every access.
//!
//! The simulator knows no kernel. [`run`] calls a kernel's own Rust body once for each GPU thread,
//! and the body reaches memory and other threads through the instructions in [`isa`]. The first
//! illegal access, race or deadlock ends the launch with a [`Fault`]; a clean launch returns its
//! [`Counters`].
//!
//! ```
//! use ferrotile_sim::{FaultKind, Launch, Memory, isa};
//!
//! let mut memory = Memory::new();
//! let out = memory.allocate(4)?;
//! let all_write_one_word = || isa::store_global(out, 4, [isa::thread_idx()[0], 0, 0, 0]);
//! let launch = Launch::new("crowd", [1, 1, 1], [32, 1, 1]);
//! let fault = ferrotile_sim::run(&mut memory, &launch, &all_write_one_word).unwrap_err();
//! assert_eq!(fault.kind, FaultKind::GlobalRace);
//! # Ok::<(), ferrotile_sim::MemoryError>(())
//! ```

mod check;
mod cluster;
mod counters;
mod fault;
pub mod isa;
mod launch;
mod machine;
mod memory;
pub mod mutation;
mod pool;
mod random;
mod scheduler;
mod sites;
pub mod tma;
mod traffic;

pub use counters::Counters;
pub use fault::{Fault, FaultKind};
pub use launch::Launch;
pub use memory::{Memory, MemoryError};
pub use scheduler::run;
