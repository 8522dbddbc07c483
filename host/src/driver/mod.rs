//! The `cuda` device: everything that calls the CUDA driver, through `cust`.

#![cfg(cuda_backend)]

mod assembled;
mod context;
mod device;
mod event;
mod graph;
mod launch;
mod module;
mod queue;
mod recent;
mod retarget;
mod status;
mod symbols;
mod trampoline;

pub(crate) use device::open;
