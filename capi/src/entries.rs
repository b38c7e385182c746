//! What TVM, ONNX Runtime and the preloaded library of `opmeter record` look for in the library.

use opmeter_sdk::export::silence_panics;
use opmeter_tvm::Any;
use std::ffi::{CStr, c_char, c_void};

/// The function `opmeter` of a TVM module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tvm_ffi_opmeter(_: *mut c_void, arguments: *const Any, count: i32, result: *mut Any) -> i32 {
    silence_panics();
    // SAFETY: TVM calls it in its own convention.
    unsafe { opmeter_tvm::entry(arguments, count, result) }
}

/// The entry of a plugin execution provider.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn CreateEpFactories(
    registration: *const c_char,
    api: *const c_void,
    _: *const c_void,
    factories: *mut *const c_void,
    _: usize,
    count: *mut usize,
) -> *mut c_void {
    silence_panics();
    // SAFETY: these are ORT's arguments.
    unsafe { opmeter_ort::create_factories(registration, api, factories, count) }
}

/// A factory lasts as long as the process.
#[unsafe(no_mangle)]
pub extern "C" fn ReleaseEpFactory(_: *mut c_void) -> *mut c_void {
    std::ptr::null_mut()
}

/// The hook for a function of llama.cpp or ggml, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_llama_hook(name: *const c_char) -> *const c_void {
    silence_panics();
    // SAFETY: the preloaded library passes one of its own names.
    opmeter_llama::hook_for(unsafe { CStr::from_ptr(name) }.to_bytes())
}
