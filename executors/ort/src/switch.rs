//! Turning ONNX Runtime's profiling on for a single run, in a `RunOptions` that other runs may share.

use crate::api::Api;
use opmeter_core::lock;
use ort_sys::OrtRunOptions;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::Mutex;

/// No file can be made under this, so ONNX Runtime's own profile goes nowhere.
const NOWHERE: &CStr = c"/dev/null/ort";

/// The address of an `OrtRunOptions`, or zero for none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunOptions(pub usize);

impl RunOptions {
    pub const NONE: Self = Self(0);

    fn raw(self) -> *mut OrtRunOptions {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    /// # Safety
    /// The options are live.
    pub unsafe fn turn_profiling_on(self, api: &Api) {
        // SAFETY: the options are live, and the text is copied.
        api.succeeded(unsafe { (api.main.RunOptionsEnableProfiling)(self.raw(), NOWHERE.as_ptr()) });
    }

    /// # Safety
    /// The address can be read for the length of an `OrtRunOptions`.
    pub unsafe fn verbosity(self, api: &Api) -> Option<i32> {
        let mut level = 0;
        // SAFETY: the function only reads one integer of the options.
        api.succeeded(unsafe { (api.main.RunOptionsGetRunLogVerbosityLevel)(self.raw(), &mut level) }).then_some(level)
    }
}

#[derive(Default)]
struct Use {
    holders: usize,
    is_on: bool,
}

static HELD: Mutex<BTreeMap<RunOptions, Use>> = Mutex::new(BTreeMap::new());

/// Held by a run until it has begun, and so has read its options. When the last holder of some options lets go,
/// they are as the user set them again. Runs that need no profiling hold one too: if profiling went off while they
/// read it, they could write a profile under an empty prefix.
pub struct Switch {
    api: &'static Api,
    options: RunOptions,
}

impl Switch {
    /// # Safety
    /// The options outlive the result.
    pub unsafe fn hold(api: &'static Api, options: RunOptions, wants_profiling: bool) -> Self {
        let mut held = lock(&HELD);
        let own = held.entry(options).or_default();
        own.holders += 1;
        if wants_profiling && !own.is_on {
            own.is_on = true;
            // SAFETY: the caller promises live options.
            unsafe { options.turn_profiling_on(api) };
        }
        Self { api, options }
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        let mut held = lock(&HELD);
        let own = held.entry(self.options).or_default();
        own.holders -= 1;
        if own.holders == 0 && held.remove(&self.options).is_some_and(|own| own.is_on) {
            // SAFETY: the options outlive every holder.
            self.api.succeeded(unsafe { (self.api.main.RunOptionsDisableProfiling)(self.options.raw()) });
        }
    }
}
