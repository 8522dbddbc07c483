//! Matrix add.
