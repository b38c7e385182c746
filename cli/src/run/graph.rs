//! Reading what a model's inputs are, with whichever reader can open its file.

use super::flags::{Execution, Executor};
use super::ort;
use crate::invocation::Invocation;
use anyhow::{Result, bail};
use opmeter_onnx::Graph;
use std::path::Path;

pub fn read_graph(model: &Path, flags: &Execution, executor: Executor, invocation: &Invocation) -> Result<Graph> {
    match (Graph::is_ort_format(model), executor) {
        (false, _) => Graph::read(model),
        (true, Executor::Ort) => ort::read_graph(model, flags, invocation),
        (true, Executor::Tract) => {
            bail!("tract cannot load {}, which is in ONNX Runtime's format; try `--executor ort`", model.display())
        }
    }
}
