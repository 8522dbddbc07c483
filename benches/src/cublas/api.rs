//! The few functions of cuBLAS and cuBLASLt that the benchmarks call, found at run time.

use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::{env, fs};

use libloading::Library;

pub(super) type Handle = *mut c_void;
/// An address on the GPU.
pub(super) type Address = u64;

/// `cublasLtMatmulHeuristicResult_t`.
#[repr(C)]
#[derive(Default)]
pub(super) struct Heuristic {
    pub(super) algorithm: [u64; 8],
    workspace_bytes: usize,
    state: c_int,
    waves: f32,
    reserved: [c_int; 4],
}

/// The major versions to look for, newest first.
const VERSIONS: [u32; 3] = [13, 12, 11];

macro_rules! api {
    ($($library:ident { $($field:ident = $symbol:literal ($($argument:ty),*);)* })*) => {
        /// Each function returns a `cublasStatus_t`.
        pub(super) struct Api {
            $($(pub(super) $field: unsafe extern "C" fn($($argument),*) -> c_int,)*)*
        }

        impl Api {
            fn resolve($($library: &'static Library),*) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of cublas_api.h and cublasLt.h.
                unsafe { Ok(Self { $($($field: *$library.get($symbol)?,)*)* }) }
            }
        }
    };
}

api! {
    classic {
        create = "cublasCreate_v2"(*mut Handle);
        destroy = "cublasDestroy_v2"(Handle);
        version = "cublasGetVersion_v2"(Handle, *mut c_int);
        set_stream = "cublasSetStream_v2"(Handle, Handle);
        set_workspace = "cublasSetWorkspace_v2"(Handle, Address, usize);
        gemm = "cublasGemmEx"(
            Handle, c_int, c_int, c_int, c_int, c_int, *const f32, Address, c_int, c_int, Address,
            c_int, c_int, *const f32, Address, c_int, c_int, c_int, c_int
        );
    }
    lt {
        product_create = "cublasLtMatmulDescCreate"(*mut Handle, c_int, c_int);
        product_set = "cublasLtMatmulDescSetAttribute"(Handle, c_int, *const c_int, usize);
        product_destroy = "cublasLtMatmulDescDestroy"(Handle);
        matrix_create = "cublasLtMatrixLayoutCreate"(*mut Handle, c_int, u64, u64, i64);
        matrix_destroy = "cublasLtMatrixLayoutDestroy"(Handle);
        preference_create = "cublasLtMatmulPreferenceCreate"(*mut Handle);
        preference_set = "cublasLtMatmulPreferenceSetAttribute"(Handle, c_int, *const usize, usize);
        preference_destroy = "cublasLtMatmulPreferenceDestroy"(Handle);
        heuristic = "cublasLtMatmulAlgoGetHeuristic"(
            Handle, Handle, Handle, Handle, Handle, Handle, Handle, c_int, *mut Heuristic,
            *mut c_int
        );
        matmul = "cublasLtMatmul"(
            Handle, Handle, *const f32, Address, Handle, Address, Handle, *const f32, Address,
            Handle, Address, Handle, *const [u64; 8], Address, usize, Handle
        );
    }
}

impl Api {
    /// Loads the first pair of libraries found, for the rest of the process.
    pub(super) fn load() -> Result<Self, String> {
        let chosen = env::var_os("FERROTILE_CUBLAS_DIR").filter(|folder| !folder.is_empty());
        let folders = chosen.clone().map_or_else(usual_folders, |folder| vec![folder.into()]);
        for (folder, version) in folders.iter().flat_map(|f| VERSIONS.map(|version| (f, version))) {
            // SAFETY: NVIDIA's libraries run nothing unsound as they load.
            let open = |name| unsafe { Library::new(folder.join(format!("{name}.so.{version}"))) };
            // cuBLAS depends on cuBLASLt, which the loader might not find by itself.
            if let Ok(lt) = open("libcublasLt")
                && let Ok(classic) = open("libcublas")
            {
                return Self::resolve(Box::leak(classic.into()), Box::leak(lt.into()))
                    .map_err(|error| error.to_string());
            }
        }
        Err(match chosen {
            Some(folder) => format!("{} holds no usable libcublas", folder.display()),
            None => "libcublas was not found; name its folder in FERROTILE_CUBLAS_DIR".to_owned(),
        })
    }
}

/// The loader's own path (the empty folder), CUDA toolkits, and the wheels that PyTorch brings.
fn usual_folders() -> Vec<PathBuf> {
    let named = |names: &[&str]| -> Vec<PathBuf> {
        names.iter().filter_map(env::var_os).map(PathBuf::from).collect()
    };
    let mut toolkits = named(&["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"]);
    toolkits.extend(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));

    let mut pythons = named(&["VIRTUAL_ENV", "CONDA_PREFIX"]);
    let path = env::var_os("PATH").unwrap_or_default();
    pythons.extend(env::split_paths(&path).filter_map(|bin| bin.parent().map(Path::to_owned)));
    pythons.extend(env::home_dir().map(|home| home.join(".local")));
    let wheels = (pythons.iter().flat_map(|prefix| children(&prefix.join("lib"), "python")))
        .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)))
        .flat_map(|packages| children(&packages.join("nvidia"), "cu"));

    let roots = toolkits.into_iter().chain(wheels);
    let folders = roots.flat_map(|root| [root.join("lib64"), root.join("lib")]);
    std::iter::once(PathBuf::new())
        .chain(folders.filter(|f| f.is_absolute() && f.is_dir()))
        .collect()
}

fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    matching.map(|entry| entry.path()).collect()
}
