//! Profiling every process of an unchanged program. Not a public interface.
//!
//! ```text
//! opmeter record ── environment ──> each process:  executors ─> shared profilers ─> saver thread
//!       ^                                                                                │
//!    gather <──────────────────────── one file for each profiler, in the folder <────────┘
//! ```
//!
//! `folder` is what both sides agree on. In the program, `process` has the profilers, `saver` the thread that saves
//! them, and `signals` has that happen before a signal ends the process. `gather` makes reports of the files, and
//! `counters` makes metrics for Prometheus.

mod counters;
mod folder;
mod gather;
mod process;
mod saver;
mod signals;
mod unit;

pub use counters::{CONTENT_TYPE, Counters};
pub use folder::{Folder, Instructions, VARIABLE};
pub use gather::Gathered;
pub use process::{Held, Recorded, add_problem, add_remote_report, claim_unit, instructions, set_ending};
pub use saver::{SAVE_PERIOD, die_of};
pub use signals::guard_fatal_signals;
