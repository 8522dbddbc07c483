//! Threads for a forked process, such as a `DataLoader`'s worker.
//!
//! A fork copies rayon's global pool but none of its threads, so work sent there never ends.

use std::process;
use std::sync::{Mutex, OnceLock, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// The process that imported the module, and so has the global pool's threads.
static IMPORTER: OnceLock<u32> = OnceLock::new();
/// The latest pool, and the process that made it. An inherited one is not safe to drop.
static POOL: Mutex<Option<(u32, &ThreadPool)>> = Mutex::new(None);

pub fn note_import() {
    IMPORTER.get_or_init(process::id);
}

/// The pool to use in place of the global one, if this process is a fork. Holding the
/// interpreter's lock keeps Python from forking while `POOL` is locked.
pub fn own_pool(_: Python<'_>) -> PyResult<Option<&'static ThreadPool>> {
    let id = process::id();
    if IMPORTER.get() == Some(&id) {
        return Ok(None);
    }
    let mut latest = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    if latest.is_none_or(|(maker, _)| maker != id) {
        let pool = ThreadPoolBuilder::new().build();
        let pool = pool.map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
        *latest = Some((id, Box::leak(pool.into())));
    }
    Ok(latest.map(|(_, pool)| pool))
}
