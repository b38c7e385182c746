//! A model that is to be run, and what an executor gives back for it.

use opmeter::Report;
use opmeter_onnx::{Graph, Inputs};
use std::path::Path;

/// A model with its inputs for one setting.
pub struct Subject<'a> {
    pub path: &'a Path,
    pub graph: &'a Graph,
    pub inputs: &'a Inputs,
}

pub struct Measured {
    /// With its distributions, so that medians survive the merge of a sweep.
    pub report: Report,
    /// Why the job has failed although there is a report.
    pub failure: Option<anyhow::Error>,
}

pub fn model_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Subject<'_> {
    /// Such as `batch=1 tokens=32`.
    pub fn sizes<'a>(&self, dimensions: impl IntoIterator<Item = &'a String>) -> String {
        Vec::from_iter(dimensions.into_iter().map(|name| format!("{name}={}", self.inputs.dims[name]))).join(" ")
    }

    pub fn note_on_defaults(&self) -> Option<String> {
        let sizes = self.sizes(&self.inputs.defaulted);
        (!sizes.is_empty()).then(|| format!("symbolic dimensions got their defaults, {sizes}; set them with --dim"))
    }

    /// Says which inputs to give when the model has failed on generated ones.
    pub fn remedy(&self, error: &str) -> String {
        const MOST_NAMED: usize = 4;
        let behind = self.graph.inputs_behind(error);
        let mut flags: Vec<_> = behind.iter().take(MOST_NAMED).map(|name| format!("--input {name}=FILE.npy")).collect();
        if behind.len() > MOST_NAMED {
            flags.push("and so on".into());
        }
        let mut remedy = format!("the model failed on its inputs; give real ones with {}", flags.join(" "));
        if !self.inputs.dims.is_empty() {
            remedy += &format!(", or other sizes than {} with --dim", self.sizes(self.inputs.dims.keys()));
        }
        remedy
    }
}
