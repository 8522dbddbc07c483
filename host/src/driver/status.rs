//! Turns the driver's status codes into errors.

use std::ffi::{CStr, c_char};

use super::trampoline;
use crate::{Error, Result};

/// Calls a function of `cust::sys`, and gives a [`Result`] that names it on failure.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match cust::sys::$function($($argument),*) {
            cust::sys::CUresult::CUDA_SUCCESS => Ok(()),
            _ => Err($crate::driver::status::failure(stringify!($function))),
        }
    };
}
pub(super) use call;

/// The error of the `cust` call that has just failed on this thread. `cust`'s own error type
/// folds every newer code into one.
#[cold]
pub(super) fn failure(call: &'static str) -> Error {
    error(call, trampoline::last_failure())
}

/// Checks the code of a function that was looked up at run time.
pub(super) fn check(call: &'static str, code: u32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(error(call, code)) }
}

fn error(call: &'static str, code: u32) -> Error {
    type GetErrorString = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    let mut text = std::ptr::null();
    // SAFETY: that is the function's signature, with the enum as the integer it is. On success
    // it points `text` at a static string.
    let message = unsafe {
        match trampoline::lookup::<GetErrorString>(c"cuGetErrorString") {
            Some(get) if get(code, &mut text) == 0 => CStr::from_ptr(text).to_string_lossy(),
            _ => "unknown error".into(),
        }
    };
    Error::Driver { call, code, message: message.into_owned() }
}
