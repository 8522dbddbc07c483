//! The train.

/// Why it failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrainError {}
