//! Reduces.
