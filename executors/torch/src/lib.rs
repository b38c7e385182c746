//! opmeter's hook for PyTorch, which needs no compiler and no header. Not a public interface.
//!
//! PyTorch makes a `RecordFunction`, here called a *record*, around each operator, each node of a backward pass and each
//! range, and shows it to callbacks at its start and its end. The Python package says where modules and runs begin.
//!
//! - `library` finds PyTorch's functions, `layout` reads its objects, and `trial` checks that reading on known operators.
//! - `hook` has the callbacks. `calls` turns their records into calls, and `runs` marks runs. Both work on a `thread`.
//! - `callees` finds a call's site, `kernels` its work, and `place`, `layers` and `links` its layer.
//! - `ranges` tells a thread of its ranges that another has ended.
//! - `attached` is the profiler that threads share, and `switch` turns the callbacks off for runs that are left out.
//! - `requests` is what the Python package asks for.

mod attached;
mod callees;
mod calls;
mod hook;
mod kernels;
mod layers;
mod layout;
mod library;
mod links;
mod place;
mod ranges;
mod requests;
mod runs;
mod switch;
mod thread;
mod trial;

pub use hook::{begin_run, end_run, set_compiling, set_layer};
pub use layers::Layer;
pub use requests::Request;
pub use runs::{Begun, RunKind};
