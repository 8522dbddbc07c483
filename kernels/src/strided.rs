//! Strides.
