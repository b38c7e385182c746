//! The Python package's calls about one of ONNX Runtime's sessions. Two of them come with every run, and one has a
//! whole model, so these bypass the JSON. They are no public interface.
//!
//! `session` is always an address from the request `ort_take_session` that has not been released.

use crate::boundary::{guard, required};
use opmeter_ort::{Attached, Profiling, SessionHandle};
use opmeter_sdk::host::{array, text};
use std::ffi::c_char;

/// See `SessionHandle::expect`. `number` is that of a profiler which was offered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_python_ort_expect(number: u64, model: *const u8, length: usize) {
    guard(|| {
        // SAFETY: the package passes that many bytes, which last for this call.
        SessionHandle::expect(required(Attached::offered(number), "profiler")?, unsafe { array(model, length) });
        Ok(())
    });
}

/// See `SessionHandle::plan`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_python_ort_plan(
    session: &SessionHandle,
    options: usize,
    default_phase: *const c_char,
    is_async: bool,
) -> Profiling {
    // SAFETY: the package passes C text or null, and keeps the options until it has finished the run.
    guard(|| Ok(unsafe { session.plan(options, &text(default_phase), is_async) })).unwrap_or(Profiling::Off)
}

/// See `SessionHandle::finish`.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_python_ort_finish(session: &SessionHandle, options: usize, is_async: bool, has_failed: bool) {
    guard(|| {
        session.finish(options, is_async, has_failed);
        Ok(())
    });
}

/// See `SessionHandle::turn_profiling_on`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_python_ort_turn_on(session: &SessionHandle, options: usize, verbosity: i32) -> bool {
    // SAFETY: the package passes the address of the object behind a `RunOptions` that it holds.
    guard(|| Ok(unsafe { session.turn_profiling_on(options, verbosity) })).unwrap_or(false)
}

/// Gives up the package's hold on a session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_python_ort_release(session: *mut SessionHandle) {
    // SAFETY: the address is that of a box, and the package does not use it again.
    unsafe { crate::boundary::free(session) }
}
