//! The collector on models of machines that cannot be had, and with faults that a real kernel cannot be made to show.

mod against_perf;
mod driver;
mod fake;
mod machines;
mod models;
mod names;
mod sharing;
mod topdown;

pub use fake::Fake;
