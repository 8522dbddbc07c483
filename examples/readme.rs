//! Compiles the README as a test.
