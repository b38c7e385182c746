//! Turning ONNX Runtime's profiling on for a single run, in a `RunOptions` that other runs may share.

use crate::api::Api;
use opmeter_core::lock;
use ort_sys::OrtRunOptions;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

/// No file can be made under this, so ONNX Runtime's own profile goes nowhere. It is short enough to be stored
/// inside the options, so setting it again changes no byte that another run is reading.
const NOWHERE: &CStr = c"/dev/null/ort";
/// How far into an `OrtRunOptions` its profiling flag is looked for.
const FURTHEST_FLAG: usize = 256;

/// The offset of that flag, once it has been found.
///
/// `RunOptionsDisableProfiling` also empties the prefix of the profile's file. A run on another thread that had just
/// seen the flag would then write its profile into the working directory. So the flag is cleared directly.
static FLAG_OFFSET: OnceLock<usize> = OnceLock::new();

/// The address of an `OrtRunOptions`, or zero for none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunOptions(pub usize);

impl RunOptions {
    pub const NONE: Self = Self(0);

    fn raw(self) -> *mut OrtRunOptions {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    /// # Safety
    /// The options are live, and longer than `offset`.
    unsafe fn byte<'a>(self, offset: usize) -> &'a AtomicU8 {
        // SAFETY: the caller promises that the byte is there.
        unsafe { AtomicU8::from_ptr(self.raw().cast::<u8>().add(offset)) }
    }

    /// # Safety
    /// The options are live.
    pub unsafe fn turn_profiling_on(self, api: &Api) {
        // SAFETY: the options are live, and the text is copied.
        api.succeeded(unsafe { (api.main.RunOptionsEnableProfiling)(self.raw(), NOWHERE.as_ptr()) });
    }

    /// Finds the byte that follows ONNX Runtime's own switch, and returns whether there is one.
    ///
    /// # Safety
    /// The options are live, and no run uses them.
    pub unsafe fn find_flag(self, api: &Api) -> bool {
        for offset in 0..FURTHEST_FLAG {
            // SAFETY: the options are live. The search ends at the flag, which is inside them. With an empty prefix,
            // nothing else changes.
            let [on, off] = unsafe {
                api.succeeded((api.main.RunOptionsEnableProfiling)(self.raw(), c"".as_ptr()));
                let on = self.byte(offset).load(Relaxed);
                api.succeeded((api.main.RunOptionsDisableProfiling)(self.raw()));
                [on, self.byte(offset).load(Relaxed)]
            };
            if [on, off] == [1, 0] {
                return *FLAG_OFFSET.get_or_init(|| offset) == offset;
            }
        }
        false
    }

    /// # Safety
    /// The address can be read for the length of an `OrtRunOptions`.
    pub unsafe fn verbosity(self, api: &Api) -> Option<i32> {
        let mut level = 0;
        // SAFETY: the function only reads one integer of the options.
        api.succeeded(unsafe { (api.main.RunOptionsGetRunLogVerbosityLevel)(self.raw(), &mut level) }).then_some(level)
    }
}

/// For each of the options that are switched on, how many runs need that.
static HOLDERS: Mutex<BTreeMap<RunOptions, usize>> = Mutex::new(BTreeMap::new());

/// Keeps profiling on in some options. A run holds one until it has begun, and so has read them.
pub struct Switch(RunOptions);

impl Switch {
    /// # Safety
    /// The options outlive the result.
    pub unsafe fn turn_on(api: &Api, options: RunOptions) -> Self {
        let mut holders = lock(&HOLDERS);
        let count = holders.entry(options).or_default();
        if *count == 0 {
            // SAFETY: the caller promises live options.
            unsafe { options.turn_profiling_on(api) };
        }
        *count += 1;
        Self(options)
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        let mut holders = lock(&HOLDERS);
        let count = holders.entry(self.0).or_insert(1);
        *count -= 1;
        if *count > 0 {
            return;
        }
        holders.remove(&self.0);
        // The package passes options only after a trial that has found the flag.
        if let Some(&offset) = FLAG_OFFSET.get() {
            // SAFETY: the options outlive every holder, and the flag is inside them.
            unsafe { self.0.byte(offset) }.store(0, Relaxed);
        }
    }
}
