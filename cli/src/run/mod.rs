//! `opmeter run`: one model on generated inputs, in each setting of a sweep.

mod compare;
mod flags;
mod graph;
mod ort;
mod subject;
mod sweep;
#[cfg(feature = "tract")]
mod tract;

pub use compare::{Compare, compare};
pub use flags::Run;

use crate::invocation::Invocation;
use crate::output::{can_try_collectors, deliver, empty_report, tell};
use crate::signals::{
    defer_interruptions, end_by, end_like, interruption, tie_to_this_process, wait_passing_on_interruption,
};
use crate::simulate::Launch;
use anyhow::{Result, ensure};
use flags::Executor;
use graph::read_graph;
use opmeter::Report;
use opmeter::report::ModelPhase;
use opmeter_job::Job;
use opmeter_onnx::{Graph, Inputs};
use opmeter_report::{SWEEP, findings, merge_parts};
use opmeter_work::{Measuring, add_roofs};
use std::ffi::OsString;
use subject::{Measured, Subject, model_name};
use sweep::Setting;

/// `arguments` are this same command line, to run again under the simulator.
pub fn run(run: Run, invocation: &Invocation, arguments: &[OsString]) -> Result<u8> {
    let executor = run.execution.executor(run.is_tract_only())?;
    let settings = sweep::settings(&run.execution)?;
    let is_sweep = settings.len() > 1;
    ensure!(!is_sweep || !run.is_tract_only(), "--isolate and --dump-tensors take one setting, and not a sweep");
    let job = Job::resolve(run.config(), run.output.destinations())?;
    job.check_files()?;
    let awaits_simulator = run.measure.simulate && !opmeter_sim::is_simulated();
    if awaits_simulator && executor == Executor::Tract {
        return simulate(&job, &[&invocation.itself(), arguments].concat());
    }
    if !awaits_simulator {
        check_view(&run, &job, &settings)?;
    }
    let graph = read_graph(&run.model, &run.execution, executor, invocation)?;
    let in_setting = |setting: &Setting, why: anyhow::Error| {
        if is_sweep { why.context(format!("with {}", setting.name)) } else { why }
    };
    if is_sweep {
        for setting in &settings {
            Inputs::check(&graph, &setting.choices).map_err(|why| in_setting(setting, why))?;
        }
    }

    // A setting that fails, or an interruption, ends the sweep. What was measured before is still delivered.
    let (mut reports, mut failure) = (Vec::new(), None);
    for setting in &settings {
        match measure(&run, &job, setting, &graph, executor, invocation) {
            Ok(measured) if measured.report.rows.is_empty() && interruption().is_some() => (),
            Ok(measured) => {
                reports.push(measured.report);
                failure = measured.failure;
            }
            Err(why) => failure = Some(in_setting(setting, why)),
        }
        if failure.is_some() || interruption().is_some() {
            break;
        }
    }
    let delivered =
        if reports.is_empty() { Ok(()) } else { finish(&run, &job, &reports, reports.len() < settings.len()) };
    if let Some(signal) = interruption() {
        if let Err(why) = delivered {
            tell("error", &format!("{why:#}"));
        }
        return Ok(end_by(signal));
    }
    failure.map_or(delivered, Err).map(|()| 0)
}

fn simulate(job: &Job, command: &[OsString]) -> Result<u8> {
    let mut launch = Launch::new(command, Some(job.settings()))?;
    tie_to_this_process(&mut launch.command);
    defer_interruptions();
    let status = wait_passing_on_interruption(launch.spawn()?)?;
    launch.check(status)?;
    // Valgrind's folder must go before this process does.
    drop(launch);
    Ok(interruption().map_or_else(|| end_like(status), end_by))
}

/// Tries the metrics and the view on a report with no rows, so that a mistake shows before a long load and run.
fn check_view(run: &Run, job: &Job, settings: &[Setting]) -> Result<()> {
    if !can_try_collectors(job) {
        return Ok(run.output.view().check()?);
    }
    let mut empty = empty_report(job)?;
    for setting in settings {
        let mut phase = ModelPhase::default();
        (phase.model, phase.phase) = (model_name(&run.model), setting.name.clone());
        empty.phases.push(phase);
    }
    run.output.view().apply(&empty)?;
    Ok(())
}

fn measure(
    run: &Run,
    job: &Job,
    setting: &Setting,
    graph: &Graph,
    executor: Executor,
    invocation: &Invocation,
) -> Result<Measured> {
    let inputs = Inputs::make(graph, &setting.choices)?;
    let subject = Subject { path: &run.model, graph, inputs: &inputs };
    let mut measured = match executor {
        Executor::Ort => ort::measure(run, job, setting, &subject, invocation)?,
        #[cfg(feature = "tract")]
        Executor::Tract => tract::measure(run, job, setting, &subject)?,
        #[cfg(not(feature = "tract"))]
        Executor::Tract => anyhow::bail!(flags::NO_TRACT),
    };
    let report = &mut measured.report;
    add_roofs(report, Measuring::IfUnknown);
    report.configuration.insert_sorted("model".into(), model_name(&run.model).into());
    if !inputs.dims.is_empty() {
        report.configuration.insert_sorted("dims".into(), subject.sizes(inputs.dims.keys()).into());
    }
    report.notes.extend(subject.note_on_defaults());
    Ok(measured)
}

fn finish(run: &Run, job: &Job, reports: &[Report], lacks_settings: bool) -> Result<()> {
    let mut report = merge_parts(reports)?;
    let swept = sweep::swept(&run.execution);
    if !swept.is_empty() {
        report.configuration.insert_sorted(SWEEP.into(), swept.join(" ").into());
        // These differ between the settings, whose names say how.
        report.configuration.retain(|key, value| {
            !matches!(key.as_str(), "dims" | "threads") || Some(&*value) == reports[0].configuration.get(key)
        });
        if let Some(runs) = reports[0].configuration.get("runs") {
            report.configuration.insert("runs".into(), runs.clone());
        }
    }
    if interruption().is_some() {
        report.notes.push("it was interrupted, so the report has only the runs that had finished".into());
    } else if lacks_settings {
        report.notes.push("a setting failed, so the report has only those before it".into());
    }
    report.findings = Some(findings::compute(&report));
    deliver(job, &run.output, &report, |format, view| format.encode(&report, view))
}
