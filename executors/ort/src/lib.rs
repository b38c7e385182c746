//! A plugin execution provider for ONNX Runtime that claims no nodes, and so sees the events of all. Not a public interface.
//!
//! `provider` has the objects that ONNX Runtime calls. `requests` decides what becomes of each run, `events` turns
//! a run's events into the calls of an `attached` profiler, and `sites` says which row each call belongs to.

mod api;
mod attached;
mod backlog;
mod calibration;
mod events;
mod frames;
mod graph;
mod handle;
mod origins;
mod provider;
mod requests;
mod session;
mod sites;
mod switch;
mod tables;
mod types;
mod weights;

pub use attached::Attached;
pub use calibration::calibration_model;
pub use handle::SessionHandle;
pub use provider::create_factories;
pub use requests::Profiling;
pub use tables::LAYOUT;
