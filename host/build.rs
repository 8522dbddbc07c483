//! Provides the kernels' PTX and machine code, and lets `cust` link without a CUDA driver.

mod kernel_groups;

use std::env;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use ferrotile_builder::{Arch, CudaBuilder, read_prebuilt, write_index};

/// Leaves all groups of kernels out but those listed, with commas between. Set to `none`, it
/// saves the GPU build while one works on `sim`.
const ONLY_GROUPS: &str = "FERROTILE_PTX_GROUPS";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(cuda_backend)");
    let has_backend = env::var_os("CARGO_FEATURE_CUDA").is_some()
        && env::var("CARGO_CFG_TARGET_OS")? == "linux"
        && env::var("CARGO_CFG_TARGET_ARCH")? == "x86_64";
    if has_backend {
        println!("cargo::rustc-cfg=cuda_backend");
        let out = PathBuf::from(env::var("OUT_DIR")?);
        provide_libcuda(&out.join("link"))?;
        let package = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
        provide_ptx(&package, &out.join("ptx"))?;
        list_cubins(&package.join("cubin"), &out.join("cubins.rs"))?;
    }
    Ok(())
}

fn provide_ptx(package: &Path, out: &Path) -> Result<(), Box<dyn Error>> {
    let (committed, kernels) = (package.join("ptx"), package.join("../kernels"));
    println!("cargo::rerun-if-changed=ptx");
    // Nobody edits a package, or Cargo's own checkout of a git dependency, which it marks.
    if !kernels.join("Cargo.toml").is_file() || package.join("../.cargo-ok").exists() {
        return Ok(write_index(&read_prebuilt(committed)?, out)?);
    }
    let mut groups = kernel_groups::of(&kernels)?;
    println!("cargo::rerun-if-env-changed={ONLY_GROUPS}");
    if let Ok(wanted) = env::var(ONLY_GROUPS) {
        groups.retain(|group| wanted.split(',').any(|name| name == group));
    }
    CudaBuilder::new(kernels)
        .arch(Arch::Sm75)
        .groups(groups)
        .prebuilt(committed)
        .copy_to(out)
        .build()?;
    Ok(())
}

/// Writes a slice that embeds each compressed file in `folder` beside its name.
fn list_cubins(folder: &Path, index: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cubin");
    let mut rows = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        if path.extension().is_some_and(|extension| extension == "gz") {
            rows.push(format!("    ({name:?}, include_bytes!({path:?})),\n"));
        }
    }
    rows.sort();
    Ok(fs::write(index, format!("&[\n{}]\n", rows.concat()))?)
}

/// `cust` asks the linker for `libcuda`, though `driver::trampoline` defines all that it calls.
/// What we offer under that name comes first in the search, so it must lead on to the real
/// library, if there is one, for other crates that need more of it.
fn provide_libcuda(folder: &Path) -> Result<(), Box<dyn Error>> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder)?;
    match find_libcuda() {
        Some(real) => {
            let script = format!("INPUT(AS_NEEDED(\"{}\"))\n", real.display());
            fs::write(folder.join("libcuda.so"), script)?;
            println!("cargo::rerun-if-changed={}", real.display());
        }
        None => fs::write(folder.join("libcuda.a"), "!<arch>\n")?,
    }
    println!("cargo::rustc-link-search=native={}", folder.display());
    Ok(())
}

fn find_libcuda() -> Option<PathBuf> {
    const VARIABLES: [&str; 7] = [
        "CUDA_LIBRARY_PATH",
        "CUDA_HOME",
        "CUDA_PATH",
        "CUDA_ROOT",
        "CUDA_TOOLKIT_ROOT_DIR",
        "CONDA_PREFIX",
        "LIBRARY_PATH",
    ];
    const ROOTS: [&str; 4] = ["/usr/local/cuda", "/opt/cuda", "/usr", "/usr/lib/wsl"];
    const FOLDERS: [&str; 6] =
        ["", "lib64", "lib64/stubs", "lib/x86_64-linux-gnu", "lib", "lib/stubs"];

    let mut roots = Vec::new();
    for variable in VARIABLES {
        println!("cargo::rerun-if-env-changed={variable}");
        roots.extend(env::var_os(variable).iter().flat_map(env::split_paths));
    }
    roots.extend(ROOTS.map(PathBuf::from));
    let candidates = roots.iter().flat_map(|root| FOLDERS.map(|folder| root.join(folder)));
    candidates
        .map(|folder| folder.join("libcuda.so"))
        .find(|file| file.is_absolute() && file.is_file())
}
