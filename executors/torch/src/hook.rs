//! What PyTorch and the Python package call. No panic leaves a callback.

use crate::layers::Layer;
use crate::library::{Callback, Record, Scope, Shown, Torch};
use crate::ranges;
use crate::runs::{Begun, RunKind};
use crate::thread::with_thread;
use opmeter_sdk::host::catch_panic;
use std::ffi::c_void;

/// `None` after a panic, which the report then tells of.
#[inline(always)]
fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    #[cold]
    fn note(panic: String) {
        let text = format!("rows may be wrong, because an internal check of PyTorch's hook failed: {panic}");
        // If that fails too, nothing is left to tell it with.
        let _ = catch_panic(|| with_thread(|thread| thread.attached.profiler.note(text)));
    }
    catch_panic(work).map_err(note).ok()
}

unsafe extern "C" fn start<const SCOPE: usize>(context: *mut *mut c_void, record: Record) -> *mut *mut c_void {
    // SAFETY: PyTorch passes the place for a result, and a record of this scope that is starting.
    unsafe {
        context.write(std::ptr::null_mut());
        guarded(|| with_thread(|thread| thread.start(Scope::ALL[SCOPE], record)));
    }
    context
}

unsafe extern "C" fn end(record: Record, _: *mut c_void) {
    // SAFETY: PyTorch passes a record that is ending.
    guarded(|| with_thread(|thread| unsafe { thread.end(record) }));
}

unsafe extern "C" fn end_range(record: Record, context: *mut c_void) {
    // SAFETY: PyTorch passes a record that is ending.
    unsafe { end(record, context) };
    guarded(|| ranges::has_ended(record));
}

pub fn callback(scope: Scope, shown: Shown) -> Callback {
    match scope {
        Scope::Operator => Callback::new(scope, start::<0>, end, shown),
        Scope::Node => Callback::new(scope, start::<1>, end, shown),
        Scope::Range => Callback::new(scope, start::<2>, end_range, shown),
    }
}

/// Begins a run on this thread, of the model that a layer is in.
pub fn begin_run(layer: Option<&'static Layer>, kind: RunKind) -> Begun {
    with_thread(|thread| thread.begin_run(layer.map(|layer| layer.model), kind)).unwrap_or(Begun::No)
}

/// Ends the run that this thread began last.
pub fn end_run(has_failed: bool) {
    with_thread(|thread| thread.end_run(has_failed));
}

/// Puts this thread's calls into a layer from now on, and returns the one that they were in. Both are Python's `int`s,
/// with zero for no layer.
///
/// # Safety
/// The caller has the GIL, and `layer` is zero or an address that the request `layers` gave.
pub unsafe fn set_layer(layer: *mut c_void) -> *mut c_void {
    let Ok(torch) = Torch::get() else { return std::ptr::null_mut() };
    // SAFETY: the caller's promise, and layers are never freed.
    let layer = unsafe { (torch.address_of_int)(layer).cast::<Layer>().as_ref() };
    let outer = guarded(|| with_thread(|thread| thread.place.enter(&thread.attached, layer))?).flatten();
    // SAFETY: the caller has the GIL.
    unsafe { (torch.int_of_address)(outer.map_or(std::ptr::null(), std::ptr::from_ref).cast()) }
}

/// Says that PyTorch begins or ends a compilation on this thread.
pub fn set_compiling(is_compiling: bool) {
    with_thread(|thread| thread.set_compiling(is_compiling));
}
