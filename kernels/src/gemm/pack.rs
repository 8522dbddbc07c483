//! Repacks.
