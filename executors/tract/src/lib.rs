//! Profiles a tract plan, node by node.
//!
//! ```no_run
//! use opmeter::{Config, ReportExt};
//! use tract_onnx::prelude::*;
//!
//! let plan = onnx().model_for_path("model.onnx")?.into_optimized()?.into_runnable()?;
//! let inputs = tvec![Tensor::zero::<f32>(&[1, 3, 64, 64])?.into()];
//! let report = opmeter_tract::profile(&plan, &inputs, Config::new().metrics(["page-faults"]))?;
//! println!("{}", report.table());
//! # Ok::<(), TractError>(())
//! ```

mod hook;
mod isolate;
mod named_if;
#[doc(hidden)]
pub mod onnx;
mod work;

pub use hook::Profiled;
pub use isolate::{isolate, isolate_in};

use opmeter::{Config, Report};
use std::sync::Arc;
use tract_onnx::prelude::*;

/// Runs the plan for the config's warm-up and runs, then as often with the hooks off, and reports on them.
pub fn profile(plan: &Arc<TypedSimplePlan>, inputs: &[TValue], config: Config) -> TractResult<Report> {
    let profiled = Profiled::new(plan, config)?;
    let mut state = plan.spawn()?;
    profiled.profiler().drive();
    while profiled.profiler().runs_left() > 0 {
        profiled.run_state(&mut state, inputs.into())?;
    }
    Ok(profiled.profiler().report())
}
