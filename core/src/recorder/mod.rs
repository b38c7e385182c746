//! One thread's part of a profiler: its open run, its stack of open calls, and the log that its hooks write.

mod calls;
mod log;
mod probe;
mod runs;
mod settle;
mod state;

pub use log::Readings;
pub use runs::RunToken;
pub use state::Recorder;
