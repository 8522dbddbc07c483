//! Finds races by tracking which accesses are ordered before which.
//!
//! Everything that touches memory is an *agent* with a clock: a thread, a warpgroup's tensor core,
//! the loads that complete on one mbarrier, or one thread's TMA stores. Each word of memory keeps
//! the [`Stamp`] of its latest accesses, and each thread keeps [`Knowledge`] of how far every agent
//! is known to have got. An access that meets a stamp which its thread does not know is a race,
//! whichever of the two happened to run first.

mod access;
mod order;
mod report;
mod shadow;
mod stall;

pub(crate) use access::{Actor, SHARED_BASE};
pub(crate) use order::{Gathering, Knowledge, Lessons, Published, View};
pub(crate) use shadow::{GlobalShadow, Kind, SharedMemory, Stamp};
