//! The host, driven through its public interface with scripted collectors. These tests can run side by side;
//! those that count a whole process are in `tests/kernel`.

mod calls;
mod functions;
mod fuzz;
mod gate;
mod limits;
mod names;
mod passes;
mod phases;
mod plugins;
mod programs;
mod properties;
mod reports;
mod runs;
mod schema;
#[path = "../support/mod.rs"]
mod support;
mod threads;
mod turns;
mod unprofiled;
