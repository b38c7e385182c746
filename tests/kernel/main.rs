//! Tests against the real kernel. They count every thread of their process, or change its limits, so each gets a process of its own.

mod counters;
mod harness;
mod sharing;
#[path = "../support/mod.rs"]
mod support;

fn main() -> std::process::ExitCode {
    harness::run([counters::TESTS, sharing::TESTS].concat())
}
