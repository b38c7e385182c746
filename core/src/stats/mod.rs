//! Statistics that accumulate in place, so that memory does not grow with calls.
//!
//! The calls of an open run are staged. They are committed when the run counts, and discarded when it does not.

mod cell;
mod details;
mod kept;
mod sketch;
mod table;
mod thread;

pub use cell::{Cell, Tally, stddev};
pub use details::DetailSums;
pub use kept::{KeepBudget, Kept};
pub use table::{RowCalls, RowPlace, Stats};
pub use thread::{PhaseId, ThreadStats};
