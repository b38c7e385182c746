//! Work: the operations and bytes of a call. No collector reads them. An adapter states them once for each shape,
//! and they become metrics when a report is made, so they add nothing to a hook.
//!
//! The formulas for operators, and the machine's peaks, are in the crate `opmeter-work`.

mod call;
mod metrics;
mod totals;

pub use call::{Amount, Work};
pub(crate) use call::{AmountSum, WorkSums};
pub use metrics::{BYTES, FLOOR, FLOPS, LIVE_BYTES, OUTPUT_BYTES, is_of_work, is_stated};
pub(crate) use metrics::{FORMULAS, STATED, default_names, formula, is_reserved, stated};
pub use totals::{LEAST_COVERAGE, coverage, total_up};
