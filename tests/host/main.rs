//! The host, driven through its public interface. Run these one at a time: some count all threads.

mod calls;
mod functions;
mod fuzz;
mod kernel;
mod limits;
mod passes;
mod plugins;
mod properties;
mod reports;
mod support;
mod threads;
