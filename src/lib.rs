//! A per-operator profiler with pluggable metric collectors.
//!
//! Measure one function:
//!
//! ```
//! use opmeter::{Config, FunctionOptions, ReportExt, profile_function};
//!
//! let config = Config::new().metrics(["page-faults"]);
//! let report = profile_function(config, &FunctionOptions::new().repeat(3), || vec![1u8; 1 << 20])?;
//! println!("{}", report.table());
//! assert_eq!(report.rows[0].values["duration"].repeats.len(), 3);
//! # Ok::<(), opmeter::Error>(())
//! ```
//!
//! Or add the hooks to an executor:
//!
//! ```
//! use opmeter::{Config, Profiler, ReportExt};
//!
//! let profiler = Profiler::new(Config::new().runs(5))?;
//! let dense = profiler.site("dense", "MatMul", "cpu0");
//! profiler.measure(|| {
//!     profiler.start(&dense);
//!     // The operator runs here.
//!     profiler.stop()
//! })?;
//! assert_eq!(profiler.report().rows[0].calls, 5);
//! # Ok::<(), opmeter::Error>(())
//! ```
//!
//! A program with several models begins runs with [`Profiler::begin_run_of`], and one with several kinds of work
//! marks them with [`phase`].
//!
//! The `opmeter-tract` crate does that for a tract plan, and [`sdk`] is for writing collectors.

#![forbid(unsafe_code)]

mod bundled;

pub use opmeter_core::{Config, Error, ErrorKind, FunctionOptions, Profiler, Report, Result, Run, Site, report};
pub use opmeter_core::{PhaseGuard, phase};
pub use opmeter_report::{Change, Diff, DiffOptions, Format, GroupBy, ReportExt, Verdict, View};
pub use opmeter_sdk as sdk;

/// Measures one function, with the collectors around an inner loop. A panic in it is passed on.
pub fn profile_function<T>(config: Config, options: &FunctionOptions, function: impl FnMut() -> T) -> Result<Report> {
    opmeter_core::profile_function(config, options, || (), function)
}

/// The same, and calls `setup` before the warm-up and before each repeat, outside the measured window.
pub fn profile_function_with_setup<T>(
    config: Config,
    options: &FunctionOptions,
    setup: impl FnMut(),
    function: impl FnMut() -> T,
) -> Result<Report> {
    opmeter_core::profile_function(config, options, setup, function)
}
