//! Loads each kernel's PTX module on its first use.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::io::Read;
use std::ptr::null_mut;
use std::sync::Mutex;

use cust::sys::{CUfunction, CUfunction_attribute, CUjit_option};

use super::context::Context;
use super::retarget::for_hopper;
use super::status::call;
use crate::runtime::lock;
use crate::{Error, KernelInfo, Ptx, Result};

#[derive(Clone, Copy)]
pub(super) struct Function(pub CUfunction);

// SAFETY: the driver lets any thread use a function, and its module is never unloaded.
unsafe impl Send for Function {}
// SAFETY: as above, also at the same time.
unsafe impl Sync for Function {}

/// Static addresses stand for the PTX and the name, so that a launch hashes no text.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    ptx: usize,
    name: (usize, usize),
    hopper: bool,
}

#[derive(Default)]
pub(super) struct Modules {
    loaded: Mutex<HashMap<Key, Function>>,
}

impl Context {
    /// The kernel's function. With `hopper`, it has the instructions of sm_90.
    pub fn function(&self, ptx: Ptx, kernel: &KernelInfo, hopper: bool) -> Result<Function> {
        let name = (kernel.name.as_ptr().addr(), kernel.name.len());
        let key = Key { ptx: ptx.modules.as_ptr().addr(), name, hopper };
        if let Some(function) = lock(&self.modules.loaded).get(&key) {
            return Ok(*function);
        }
        // Compiling takes long, so it runs unlocked. If two threads race, one module goes unused.
        let mut text = unpack(ptx, kernel.name)?;
        if hopper {
            text = for_hopper(&text);
        }
        let function = self.beside_capture(|| load(text, kernel))?;
        Ok(*lock(&self.modules.loaded).entry(key).or_insert(function))
    }
}

fn unpack(ptx: Ptx, kernel: &'static str) -> Result<String> {
    let Some((_, compressed)) = ptx.modules.iter().find(|(name, _)| *name == kernel) else {
        return Err(Error::Module { kernel, log: "no PTX was built for it".into() });
    };
    let mut text = String::new();
    match flate2::read::GzDecoder::new(*compressed).read_to_string(&mut text) {
        Ok(_) => Ok(text),
        Err(error) => Err(Error::Module { kernel, log: format!("its PTX is damaged: {error}") }),
    }
}

/// Compiles a module in the current context.
fn load(text: String, kernel: &KernelInfo) -> Result<Function> {
    let refused = |log: String| Error::Module { kernel: kernel.name, log };
    let c_string = |text: String| CString::new(text).map_err(|error| refused(error.to_string()));
    let (text, name) = (c_string(text)?, c_string(kernel.name.into())?);

    let mut log = vec![0u8; 8192];
    let mut options =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
    let (mut module, mut function) = (null_mut(), null_mut());
    // SAFETY: the text ends in a zero byte, and the two options describe `log`.
    let loaded = unsafe {
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        call!(cuModuleLoadDataEx(&mut module, text.as_ptr().cast(), 2, options, values))
    };
    loaded.map_err(|error| {
        let log = String::from_utf8_lossy(&log);
        refused(format!("{error}\n{}", log.trim_end_matches('\0')).trim_end().into())
    })?;

    // A block gets more than 48 KiB of shared memory only on request.
    let shared = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    // SAFETY: the handles are those just made.
    unsafe {
        call!(cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
        call!(cuFuncSetAttribute(function, shared, kernel.shared_bytes as i32))?;
    }
    Ok(Function(function))
}
