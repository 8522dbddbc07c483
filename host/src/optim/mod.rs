//! The optim.
