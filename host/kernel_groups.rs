//! Shared by the build script and `cargo xtask`.

use std::path::Path;
use std::{fs, io};

/// The groups of kernels: the default features of the crate in the folder `kernels`.
pub fn of(kernels: &Path) -> io::Result<Vec<String>> {
    let manifest = fs::read_to_string(kernels.join("Cargo.toml"))?;
    let list = manifest.split_once("\ndefault = [").and_then(|(_, rest)| rest.split_once(']'));
    let (list, _) = list.ok_or_else(|| io::Error::other("the kernels have no default features"))?;
    Ok(list.split('"').skip(1).step_by(2).map(String::from).collect())
}
