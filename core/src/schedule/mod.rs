//! What happens to each run: whether it is measured, in which pass, and whether it counts in the end.

mod open_runs;
mod rotation;
mod run;

pub use open_runs::{MODEL_SUFFIX_SEPARATOR, Schedule, WorkerCalls};
pub use rotation::{Goal, Rules, Unprofiled};
pub use run::{Employer, Origin, Outcome, PlannedRun, RunNames, ScheduledRun, Treatment, Turn, Verdict};
