//! Measuring one function, or each operator of a run by itself: the collectors go around an inner loop, several times over.

mod isolation;
mod options;
mod summary;
mod windows;

pub use isolation::Isolation;
pub use options::FunctionOptions;
pub use windows::Subject;

use crate::config::Config;
use crate::error::Result;
use crate::executor::{Counting, Executor, HOST_DEVICE, Tensors};
use crate::profiler::Profiler;
use crate::report::Report;
use std::hint::black_box;
use summary::{MeasuredSite, RunUnit};
use windows::Repeater;

const FUNCTION: Executor = Executor {
    name: Some("function"),
    tensors: Tensors::Hidden { why: "a function that is measured alone shows no tensors" },
    counting: Counting::Not { why: "give the function's `flops` and `bytes`" },
    ..Executor::PLAIN
};

struct Closures<S, F> {
    set_up: S,
    function: F,
}

impl<T, S: FnMut(), F: FnMut() -> T> Subject for Closures<S, F> {
    fn set_up(&mut self, _: u64) {
        (self.set_up)();
    }

    fn call(&mut self, number: u64) {
        for _ in 0..number {
            black_box((self.function)());
        }
    }
}

/// Measures `function`, and calls `set_up` before the warm-up and before each repeat, outside the window.
pub fn profile_function<T>(
    config: Config,
    options: &FunctionOptions,
    set_up: impl FnMut(),
    function: impl FnMut() -> T,
) -> Result<Report> {
    profile_subject(config, options, HOST_DEVICE, &mut Closures { set_up, function })
}

/// Measures a subject that runs on `device`. If the subject fails, the report is of no use.
pub fn profile_subject(
    config: Config,
    options: &FunctionOptions,
    device: &str,
    subject: &mut dyn Subject,
) -> Result<Report> {
    let options = options.checked()?;
    let work = options.given_work();
    let counting = if work.is_some() { Counting::ByUser } else { FUNCTION.counting };
    let profiler = Profiler::for_executor(config, Executor { counting, ..FUNCTION })?;
    let site = profiler.site(&options.name, &options.name, device).0;
    let windows = Repeater { profiler: &profiler, site: &site, options, subject }.measure();
    profiler.describe("number", windows.calls_in_each);
    let measured = MeasuredSite { site, work, uses: vec![windows] };
    Ok(summary::report(&profiler.session, options, &[&measured], RunUnit::Call))
}
