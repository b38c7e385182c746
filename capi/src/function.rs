//! Measuring a C function.

use crate::boundary::{boxed, job, required};
use crate::host::OpmeterReport;
use facade::FunctionOptions;
use opmeter_sdk::host::{sized, text};
use std::ffi::{c_char, c_void};
use std::sync::Arc;

/// How a function is called. Start from `OPMETER_FUNCTION_DEFAULTS`.
#[repr(C)]
pub struct OpmeterFunctionOptions {
    /// The size of this record.
    pub size: u64,
    /// The name of the report's row.
    pub name: *const c_char,
    /// Calls before any is measured.
    pub warmup: u64,
    /// Calls in one repeat.
    pub number: u64,
    /// Repeats in each pass.
    pub repeat: u64,
    /// Grows `number` until a repeat takes this long.
    pub min_repeat_ms: f64,
    /// Sleeps this long between repeats.
    pub cooldown_ms: f64,
    /// Sleeps only after this many repeats.
    pub repeats_to_cooldown: u64,
    /// Unless zero, evicts the caches before each repeat.
    pub flush_cache: u64,
    /// Called before the warm-up and before each repeat, outside the measured window; or null.
    pub setup: Option<unsafe extern "C" fn(context: *mut c_void)>,
}

/// Measures `function(context)`. `toml` is as for `opmeter_profiler_new`, and `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_profile_function(
    toml: *const c_char,
    options: *const OpmeterFunctionOptions,
    function: Option<unsafe extern "C" fn(context: *mut c_void)>,
    context: *mut c_void,
) -> *mut OpmeterReport {
    boxed(|| {
        // SAFETY: `toml` is null or C text.
        let job = unsafe { job(toml) }?;
        let function = required(function, "function")?;
        let (mut own, mut setup) = (FunctionOptions::new(), None);
        if !options.is_null() {
            // SAFETY: the record starts with its true size.
            let given = required(unsafe { sized(options, 80) }, "the size of `options`")?;
            own = own
                .warmup(given.warmup)
                .number(given.number)
                .repeat(given.repeat)
                .min_repeat_ms(given.min_repeat_ms)
                .cooldown_ms(given.cooldown_ms)
                .repeats_to_cooldown(given.repeats_to_cooldown)
                .flush_cache(given.flush_cache != 0);
            if !given.name.is_null() {
                // SAFETY: the name is C text.
                own = own.name(&unsafe { text(given.name) });
            }
            setup = given.setup;
        }
        let call_setup = || {
            if let Some(setup) = setup {
                // SAFETY: the caller's own function gets the caller's own context.
                unsafe { setup(context) }
            }
        };
        // SAFETY: the caller's own function gets the caller's own context.
        let report =
            facade::profile_function_with_setup(job.config(), &own, call_setup, || unsafe { function(context) })?;
        Ok(OpmeterReport { report, job: Arc::new(job) })
    })
}
