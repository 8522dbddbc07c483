//! Devices and streams, and what an operator needs to put work on them.

mod backend;
mod branch;
mod buffer;
mod cpu;
mod device;
mod graph;
mod info;
mod launch;
mod options;
mod profile;
mod ptx;
mod scratch;
#[cfg(feature = "sim")]
mod simulated;
mod stream;
mod tensor_map;
mod timeline;
mod work;

use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(cuda_backend)]
pub(crate) use backend::{Backend, Call, Nodes, Queue, Replay, Timestamp};
pub(crate) use buffer::Buffer;
pub use device::{Device, DeviceKind};
pub use graph::Graph;
pub use info::{Card, DeviceInfo};
pub use launch::{KernelResources, LaunchError, LaunchShape};
pub use options::DeviceOptions;
pub use profile::{Event, OpRecord};
pub use ptx::Ptx;
pub use scratch::Workspace;
pub use stream::Stream;
pub use tensor_map::{TensorMapElement, TensorMapSpec};
pub use work::Work;

/// Locks even after a panic elsewhere: our locks guard bookkeeping that is whole between steps.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
