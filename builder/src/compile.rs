//! Runs Cargo on the kernels crate, for the GPU.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::error::{At, Error};
use crate::module::{Arch, Module};
use crate::{sources, split};

const RUSTFLAGS: [&str; 6] = [
    "-Ctarget-feature=+ptx80",
    // A panic becomes a trap, with no message to format and no handler to write.
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
    // Jump threading can give threads of one block different copies of a barrier.
    "-Zmir-enable-passes=-JumpThreading",
    // An array stays in registers only if every loop over it is unrolled.
    "-Cllvm-args=-unroll-threshold=20000",
    // A call that remains would pass the kernel's arguments through local memory.
    "-Cllvm-args=-inline-threshold=1000000",
];

/// With fat LTO, a static library is one PTX file, and needs no linker.
const PROFILE: [&str; 7] = [
    "lto='fat'",
    "codegen-units=1",
    "opt-level=3",
    "debug=false",
    "debug-assertions=false",
    "overflow-checks=false",
    "incremental=false",
];

/// What an outer build sets for the host, and must not reach the GPU's.
const HOST_SETTINGS: [&str; 4] =
    ["RUSTFLAGS", "RUSTC_WRAPPER", "RUSTC_WORKSPACE_WRAPPER", "CARGO_INCREMENTAL"];

/// One compilation.
pub(crate) struct Recipe<'a> {
    /// The kernels crate.
    pub root: &'a Path,
    pub arch: Arch,
    /// The only feature to turn on, or `None` for the defaults.
    pub feature: Option<&'a str>,
}

impl Recipe<'_> {
    pub fn name(&self) -> &str {
        self.feature.unwrap_or("default")
    }

    /// Every setting that bears on the result.
    pub fn describe(&self) -> String {
        [self.name(), self.arch.target(), &RUSTFLAGS.join(" "), &PROFILE.join(" ")].join(" ")
    }

    /// The files that were read, relative to the crate, and the modules.
    pub fn compile(&self, target: &Path) -> Result<(Vec<String>, Vec<Module>), Error> {
        let library = standard_library()?;
        let ptx = target.join(format!("{}.ptx", sources::short_hash(&self.describe())));
        let mut cargo = self.command(target, &ptx);
        let output = cargo.output().at(Path::new(cargo.get_program()))?;
        if !output.status.success() {
            return Err(Error::Compile(String::from_utf8_lossy(&output.stderr).into_owned()));
        }
        let sources = self.sources(&String::from_utf8_lossy(&output.stdout), &library)?;
        Ok((sources, split::split(&fs::read_to_string(&ptx).at(&ptx)?, self.arch)?))
    }

    fn command(&self, target: &Path, ptx: &Path) -> Command {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        cargo.current_dir(self.root);
        cargo.args(["rustc", "--quiet", "--release", "--lib", "--crate-type=staticlib"]);
        cargo.args(["--target=nvptx64-nvidia-cuda", "-Zbuild-std=core"]);
        cargo.arg("--message-format=json-render-diagnostics");
        for setting in PROFILE {
            cargo.arg(format!("--config=profile.release.{setting}"));
        }
        if let Some(feature) = self.feature {
            cargo.args(["--no-default-features", "--features", feature]);
        }
        let mut emit = OsString::from("--emit=asm=");
        emit.push(ptx);
        cargo.arg("--").arg(emit);

        for name in HOST_SETTINGS {
            cargo.env_remove(name);
        }
        let flags = format!("-Ctarget-cpu={}\x1f{}", self.arch.target(), RUSTFLAGS.join("\x1f"));
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags);
        cargo.env("CARGO_TARGET_DIR", target).env("CARGO_BUILD_BUILD_DIR", target);
        // The GPU target is unstable. This unlocks it here, and for no crate that runs on the host.
        cargo.env("RUSTC_BOOTSTRAP", "1");
        cargo
    }

    /// Reads Cargo's messages, and the dependency file beside the library that they name.
    fn sources(&self, messages: &str, library: &Path) -> Result<Vec<String>, Error> {
        let artifacts: Vec<Value> = (messages.lines())
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|message| message["reason"] == "compiler-artifact")
            .collect();
        let built = artifacts.last().and_then(|artifact| artifact["filenames"][0].as_str());
        let built = built.ok_or_else(|| Error::Compile("Cargo named no library".into()))?;
        let dep_info = Path::new(built).with_extension("d");
        let mut files = sources::parse_dep_info(&fs::read_to_string(&dep_info).at(&dep_info)?);
        files.push(self.root.join("Cargo.toml"));
        // Cargo lists no files of downloaded crates, so their versions stand for them.
        let is_local = |artifact: &Value| {
            artifact["package_id"].as_str().is_some_and(|id| id.starts_with("path+"))
        };
        if !artifacts.iter().all(is_local) {
            let mut locks = self.root.ancestors().map(|folder| folder.join("Cargo.lock"));
            files.extend(locks.find(|lock| lock.is_file()));
        }

        let mut sources = Vec::new();
        for file in files {
            let file = self.root.join(&file).canonicalize().at(&file)?;
            if file.is_file() && !file.starts_with(library) {
                sources.push(sources::relative(self.root, &file));
            }
        }
        sources.sort();
        sources.dedup();
        Ok(sources)
    }
}

/// Where Cargo will look for the source of `core`.
fn standard_library() -> Result<PathBuf, Error> {
    let library = match env::var_os("__CARGO_TESTS_ONLY_SRC_ROOT") {
        Some(folder) => PathBuf::from(folder),
        None => {
            Path::new(&ask_rustc(&["--print", "sysroot"])?).join("lib/rustlib/src/rust/library")
        }
    };
    if !library.join("core").is_dir() {
        return Err(Error::NoRustSrc(library));
    }
    library.canonicalize().at(&library)
}

pub(crate) fn ask_rustc(question: &[&str]) -> Result<String, Error> {
    let rustc = PathBuf::from(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    let output = Command::new(&rustc).args(question).output().at(&rustc)?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
