//! One profiling job, the same behind the command, the C API, Python and ONNX Runtime's provider. Not a public interface.
//!
//! A job has three stages. They are separate because TVM's RPC does the second on another machine.
//!
//! 1. [`Job::resolve`] reads the environment and the config file, and decides where the report will go.
//! 2. The front end makes a profiler from [`Job::config`], and drives it: in Rust, or by sending it [`Control`]s.
//! 3. [`Job::deliver`] saves the report.

#![forbid(unsafe_code)]

mod comparison;
mod control;
mod job;

pub use comparison::Comparison;
pub use control::{Control, check_files_were_written};
pub use job::{Delivery, Destinations, Job};
