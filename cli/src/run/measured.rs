//! What an executor gives back for one setting.

use opmeter::Report;

pub struct Measured {
    /// With its distributions, so that medians survive the merge of a sweep.
    pub report: Report,
    /// Why the job has failed although there is a report.
    pub failure: Option<anyhow::Error>,
}

/// Says which inputs to give when a model has failed on generated ones.
pub fn remedy(graph: &opmeter_onnx::Graph, inputs: &opmeter_onnx::Inputs, error: &str) -> String {
    const MOST_NAMED: usize = 4;
    let behind = graph.inputs_behind(error);
    let mut flags: Vec<_> = behind.iter().take(MOST_NAMED).map(|name| format!("--input {name}=FILE.npy")).collect();
    if behind.len() > MOST_NAMED {
        flags.push("and so on".into());
    }
    let mut remedy = format!("the model failed on its inputs; give real ones with {}", flags.join(" "));
    if !inputs.dims.is_empty() {
        let sizes: Vec<_> = inputs.dims.iter().map(|(name, size)| format!("{name}={size}")).collect();
        remedy += &format!(", or other sizes than {} with --dim", sizes.join(" "));
    }
    remedy
}
