//! Compiles the lab's kernels for the GPU.

use std::path::PathBuf;

use ferrotile_builder::{CudaBuilder, Error, write_index};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::var("OUT_DIR")?).join("ptx");
    match CudaBuilder::new("kernels").copy_to(&folder).build() {
        // The simulator runs the source itself, so the lab can be done without PTX.
        Err(error @ Error::NoRustSrc(_)) => {
            println!("cargo::warning=the lab's kernels will not run on a GPU: {error}");
            Ok(write_index(&[], &folder)?)
        }
        result => Ok(result.map(drop)?),
    }
}
