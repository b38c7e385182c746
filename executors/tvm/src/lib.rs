//! opmeter inside TVM's Relax VM. The Python package drives it through TVM's own functions, and
//! only text, integers and modules go in, so the same calls work over RPC. Not a public interface.
//!
//! `entry` takes the package's request, `commands` serves the profiler that it makes, `runs` marks the VM's
//! runs, and `instrument` is its hook.

mod alone;
mod callees;
mod commands;
mod entry;
mod ffi;
mod flows;
mod instrument;
mod runs;

pub use entry::{NO_CALLS, entry};
pub use ffi::{Any, LAYOUT};
