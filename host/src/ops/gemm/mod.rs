//! The ops/gemm.

/// Why it failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GemmError {}
