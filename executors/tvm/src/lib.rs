//! opmeter inside TVM's Relax VM. The Python package drives it through TVM's own functions, and
//! only text, integers and modules go in, so the same calls work over RPC. Not a public interface.
//!
//! `entry` takes the package's request, `commands` serves the profiler that it makes, and `instrument` is the VM's hook.

mod alone;
mod commands;
mod entry;
mod ffi;
mod instrument;

pub use entry::entry;
pub use ffi::{Any, LAYOUT};
