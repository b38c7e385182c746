//! `opmeter compare`: two models in turns in one process, on generated inputs.

use super::flags::{Execution, Executor};
use super::graph::read_graph;
use super::subject::Subject;
use super::{ort, sweep};
use crate::flags::Metrics;
use crate::gate::Gate;
use crate::invocation::Invocation;
use crate::output::tell;
use crate::signals::{end_by, interruption};
use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use opmeter_job::Comparison;
use opmeter_onnx::Inputs;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

#[derive(Args)]
#[command(mut_arg("metrics", |flag| flag.help("More metrics to compare [default: $OPMETER_METRICS, or duration alone]")))]
pub struct Compare {
    /// The ONNX file from before
    old: PathBuf,
    /// The ONNX file from after
    new: PathBuf,
    #[command(flatten)]
    execution: Execution,
    #[command(flatten)]
    metrics: Metrics,
    /// Runs to leave out after each loading of a model [default: 2]
    #[arg(long, value_name = "N")]
    warmup: Option<u64>,
    /// The most measured runs of each model [default: until the answer is clear, or about half a minute]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// Only so that it can be refused with a remedy
    #[arg(long, hide = true)]
    simulate: bool,
    #[command(flatten, next_help_heading = "Output")]
    gate: Gate,
}

pub fn compare(flags: Compare, invocation: &Invocation) -> Result<u8> {
    if flags.simulate {
        bail!(
            "simulated counts need no turns; save a report of each model with `opmeter run --simulate`, and use `opmeter diff`"
        );
    }
    let executor = flags.execution.executor(false)?;
    let [setting] = &sweep::settings(&flags.execution)?[..] else {
        bail!("a comparison takes one size for each dimension and one number of threads, and not a sweep");
    };
    if [&flags.old, &flags.new].iter().any(|path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"))) {
        bail!("`opmeter compare` runs two models; for two reports, use `opmeter diff`");
    }
    flags.gate.check_files([&flags.old, &flags.new])?;
    let mut config = flags.metrics.config();
    config.settings().warmup = flags.warmup;
    let mut comparison = Comparison::new(config.resolve()?.settings().clone(), flags.gate.choices(), flags.runs)?;

    let prepare = |path: &Path| -> Result<_> {
        let graph = read_graph(path, &flags.execution, executor, invocation)?;
        let inputs = Inputs::make(&graph, &setting.choices).with_context(|| format!("for {}", path.display()))?;
        Ok((graph, inputs))
    };
    let (old, new) = (prepare(&flags.old)?, prepare(&flags.new)?);
    let subjects = [
        Subject { path: &flags.old, graph: &old.0, inputs: &old.1 },
        Subject { path: &flags.new, graph: &new.0, inputs: &new.1 },
    ];
    if old.1.dims != new.1.dims {
        let [old, new] = subjects.each_ref().map(|subject| subject.sizes(subject.inputs.dims.keys()));
        comparison.warnings.push(format!("the models' symbolic dimensions differ: [{old}] before, [{new}] now"));
    }
    if std::io::stderr().is_terminal() {
        tell("note", "the models run in turns until the answer is clear; Ctrl-C gives what is known by then");
    }
    let diff = match executor {
        Executor::Ort => ort::compare(&flags.execution, &comparison, setting, &subjects, invocation)?,
        #[cfg(feature = "tract")]
        Executor::Tract => super::tract::compare(&comparison, setting, &subjects)?,
        #[cfg(not(feature = "tract"))]
        Executor::Tract => bail!(super::flags::NO_TRACT),
    };
    let status = flags.gate.deliver(&diff);
    if let Some(note) = subjects[1].note_on_defaults() {
        tell("note", &note);
    }
    match interruption() {
        Some(signal) => Ok(end_by(signal)),
        None => status,
    }
}
