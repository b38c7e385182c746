//! Running models under ONNX Runtime. That comes as a Python package, so it runs in a Python of its own,
//! in `opmeter/_driver.py`. The two talk through files in a folder.

use super::flags::{Execution, Run};
use super::subject::{Measured, Subject};
use super::sweep::Setting;
use crate::invocation::Invocation;
use crate::signals::{defer_interruptions, tie_to_this_process, wait_passing_on_interruption};
use crate::simulate::Launch;
use anyhow::{Context, Result, anyhow, bail};
use opmeter::{Report, ReportExt};
use opmeter_core::Settings;
use opmeter_job::{Comparison, Job};
use opmeter_onnx::{Declared, Dim, Element, Graph};
use opmeter_report::RenderedDiff;
use serde::Deserialize;
use serde_json::{Value, json};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;
use tempfile::TempDir;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    /// As JSON.
    Report(String),
    Inputs(Vec<Described>),
    Diff(Box<RenderedDiff>),
    RunFailed {
        /// Its place in the request.
        model: usize,
        /// ONNX Runtime's words.
        why: String,
    },
    Refused(String),
}

/// An input as ONNX Runtime describes it.
#[derive(Deserialize)]
struct Described {
    name: String,
    /// Its number in ONNX.
    element: i32,
    /// Sizes, names or nulls.
    shape: Vec<Value>,
    is_sequence: bool,
}

/// The inputs of a model that only ONNX Runtime can read.
pub fn read_graph(model: &Path, flags: &Execution, invocation: &Invocation) -> Result<Graph> {
    let request = json!({"task": "inputs", "models": [{"path": model.as_os_str().as_bytes()}]});
    let Answer::Inputs(described) = ask(flags, invocation, &new_folder()?, request, None)? else {
        bail!("ONNX Runtime did not list the model's inputs");
    };
    let mut inputs = Vec::new();
    for Described { name, element, shape, is_sequence } in described {
        let element = Element::of_onnx(element).with_context(|| format!("no values can be made for input `{name}`"))?;
        let dim = |(axis, dim): (usize, &Value)| Dim::new(dim.as_i64(), dim.as_str().unwrap_or(""), &name, axis);
        let shape = Some(shape.iter().enumerate().map(dim).collect());
        inputs.push(Declared { name, element, shape, is_sequence });
    }
    Ok(Graph::of_inputs(inputs))
}

pub fn measure(
    run: &Run,
    job: &Job,
    setting: &Setting,
    subject: &Subject<'_>,
    invocation: &Invocation,
) -> Result<Measured> {
    let folder = new_folder()?;
    let request = json!({
        "task": "profile", "settings": job.settings(), "phase": setting.name, "threads": setting.threads,
        "models": [write_model(subject, 0, folder.path())?],
    });
    match ask(&run.execution, invocation, &folder, request, run.measure.simulate.then(|| job.settings()))? {
        Answer::Report(text) => Ok(Measured { report: Report::from_json(&text)?, failure: None }),
        Answer::RunFailed { why, .. } => Err(anyhow!("{}: {why}", subject.remedy(&why))),
        _ => bail!("ONNX Runtime gave no report"),
    }
}

pub fn compare(
    flags: &Execution,
    comparison: &Comparison,
    setting: &Setting,
    subjects: &[Subject<'_>; 2],
    invocation: &Invocation,
) -> Result<RenderedDiff> {
    let folder = new_folder()?;
    let models = [write_model(&subjects[0], 0, folder.path())?, write_model(&subjects[1], 1, folder.path())?];
    let request = json!({"task": "compare", "comparison": comparison, "threads": setting.threads, "models": models});
    match ask(flags, invocation, &folder, request, None)? {
        Answer::Diff(diff) => Ok(*diff),
        Answer::RunFailed { model, why } => {
            bail!("for {}: {}: {why}", subjects[model].path.display(), subjects[model].remedy(&why))
        }
        _ => bail!("ONNX Runtime gave no comparison"),
    }
}

fn new_folder() -> Result<TempDir> {
    tempfile::Builder::new().prefix("opmeter-").tempdir().context("cannot make a temporary folder")
}

/// Writes the bytes of each input into a file, and returns the description of the model with this number.
fn write_model(subject: &Subject<'_>, number: usize, folder: &Path) -> Result<Value> {
    let mut described = Vec::new();
    for (place, input) in subject.inputs.values.iter().enumerate() {
        let mut arrays = Vec::new();
        for (item, array) in input.arrays.iter().enumerate() {
            let file = format!("{number}.{place}.{item}");
            std::fs::write(folder.join(&file), &array.bytes)
                .context("cannot write the model's inputs to a temporary folder")?;
            arrays.push(json!({"file": file, "element": array.element.to_string(), "shape": array.shape}));
        }
        described.push(json!({"name": input.name, "arrays": arrays, "is_sequence": input.is_sequence}));
    }
    Ok(json!({"path": subject.path.as_os_str().as_bytes(), "inputs": described}))
}

fn ask(
    flags: &Execution,
    invocation: &Invocation,
    folder: &TempDir,
    mut request: Value,
    simulated: Option<&Settings>,
) -> Result<Answer> {
    const NO_PACKAGE: &str = "`--executor ort` needs opmeter's Python package and ONNX Runtime in the `python3` on your PATH; install both with pip";
    request["providers"] = flags.provider.clone().into();
    request["version"] = env!("CARGO_PKG_VERSION").into();
    std::fs::write(folder.path().join("request"), request.to_string())?;
    let mut launch =
        Launch::new(&[invocation.python_module("opmeter._driver"), vec![folder.path().into()]].concat(), simulated)?;
    // What the model or ONNX Runtime prints must not end up in a report on stdout.
    launch.command.stdin(Stdio::null()).stdout(std::io::stderr());
    // numpy's own threads would spin beside the first runs, and be counted with the model's.
    launch.command.env("OPENBLAS_NUM_THREADS", "1");
    tie_to_this_process(&mut launch.command);
    defer_interruptions();
    let child = launch.spawn().map_err(|why| if simulated.is_some() { why } else { why.context(NO_PACKAGE) })?;
    let status = wait_passing_on_interruption(child)?;
    launch.check(status)?;
    match std::fs::read(folder.path().join("answer")) {
        Ok(answer) => match serde_json::from_slice(&answer)? {
            Answer::Refused(why) => bail!(why),
            answer => Ok(answer),
        },
        Err(_) if status.code().is_some() && invocation.python().is_none() => bail!(NO_PACKAGE),
        Err(_) => bail!("ONNX Runtime's process ended with {status}"),
    }
}
