//! Measuring a C function.

use crate::boundary::{boxed, config, required};
use crate::host::OpmeterReport;
use facade::FunctionOptions;
use opmeter_sdk::host::{sized, text};
use std::ffi::{c_char, c_void};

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
    // SAFETY: the header's rules.
    boxed(|| unsafe {
        let (mut config, function) = (config(toml)?, required(function, "function")?);
        let (mut own, mut setup) = (FunctionOptions::new(), None);
        if !options.is_null() {
            let it = required(sized(options, 80), "the size of `options`")?;
            own = own
                .warmup(it.warmup)
                .number(it.number)
                .repeat(it.repeat)
                .min_repeat_ms(it.min_repeat_ms)
                .flush_cache(it.flush_cache != 0);
            own = own.cooldown_ms(it.cooldown_ms).repeats_to_cooldown(it.repeats_to_cooldown);
            own = if it.name.is_null() { own } else { own.name(&text(it.name)) };
            setup = it.setup;
        }
        let output = config.settings().output.clone();
        let report = facade::profile_function_with_setup(
            config,
            &own,
            || setup.into_iter().for_each(|setup| setup(context)),
            || function(context),
        )?;
        Ok(OpmeterReport { report, output })
    })
}
