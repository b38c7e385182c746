//! Statistics that accumulate in place, so that memory does not grow with calls.
//!
//! The calls of an open run are staged. They are committed when the run counts, and discarded when it does not.

mod cell;
mod kept;
mod sketch;
mod table;
mod tensors;
mod thread;

pub use cell::{Cell, Tally, stddev};
pub use kept::{KeepBudget, Kept};
pub use table::{RowPlace, Stats};
pub use tensors::{CallTensors, TensorList, TensorSums};
pub use thread::{PhaseId, ThreadStats};
