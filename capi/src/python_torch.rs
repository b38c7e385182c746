//! The Python package's calls about PyTorch that come with every run or module, and so bypass the JSON. They are no
//! public interface.
//!
//! A layer is always null, or an address from the request `layers`.

use crate::boundary::guard;
use opmeter_torch::{Begun, Layer, RunKind};
use std::ffi::c_void;

/// See `opmeter_torch::begin_run`.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_python_torch_begin_run(layer: Option<&'static Layer>, kind: RunKind) -> Begun {
    guard(|| Ok(opmeter_torch::begin_run(layer, kind))).unwrap_or(Begun::No)
}

/// See `opmeter_torch::end_run`.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_python_torch_end_run(has_failed: bool) {
    guard(|| {
        opmeter_torch::end_run(has_failed);
        Ok(())
    });
}

/// See `opmeter_torch::set_layer`. It has the signature of a built-in function of Python with one argument.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_python_torch_set_layer(_module: *mut c_void, layer: *mut c_void) -> *mut c_void {
    // SAFETY: Python calls its built-in functions with the GIL, and the package passes a layer.
    unsafe { opmeter_torch::set_layer(layer) }
}

/// See `opmeter_torch::set_compiling`.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_python_torch_set_compiling(is_compiling: bool) {
    guard(|| {
        opmeter_torch::set_compiling(is_compiling);
        Ok(())
    });
}
