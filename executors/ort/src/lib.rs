//! A plugin execution provider for ONNX Runtime that claims no nodes, and so sees the events of all. Not a public interface.
//!
//! `provider` has the objects that ONNX Runtime calls. They pass its events to `events`, which turns them into
//! the runs and calls of an `attached` profiler.

mod api;
mod attached;
mod calibration;
mod events;
mod provider;
mod sites;
mod tables;

pub use attached::Attached;
pub use calibration::{CALIBRATION_NODES, calibration_model};
pub use events::count_refused_runs;
pub use provider::create_factories;
pub use tables::LAYOUT;
