//! Output files: checked before the work, and replaced atomically after it.

use std::io;
use std::path::Path;

use ferrotile::data::{check_writable, write_atomically};

use crate::failure::{Failure, Result};

/// Fails now, rather than after the work, if any of these files could not be written.
pub fn check_outputs(paths: &[Option<&Path>]) -> Result {
    let check = |path: &&Path| check_writable(path).map_err(|e| Failure::unwritable(path, e));
    paths.iter().flatten().try_for_each(check)
}

pub fn write_file(path: &Path, parts: &[&[u8]]) -> Result {
    write_atomically(path, parts).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => Failure::unwritable(path, error),
    })
}
