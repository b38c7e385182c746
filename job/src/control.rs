//! The middle stage of a job, for front ends that are not in Rust: what they can tell a profiler, under any executor.

use opmeter_core::{Detail, Outcome, Overhead, Profiler, Result, current_phase, fail, set_phase};
use opmeter_report::{Format, ReportExt, View};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

/// One thing for a profiler to do. It comes as JSON, such as `"reset"` or `{"set_phase": "decode"}`.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// Gives the runs that have ended, as the text of a report's JSON.
    Report,
    /// The same, with the distributions that let medians survive a merge.
    MergeableReport,
    /// Forgets the runs that have ended.
    Reset,
    /// Asks for the config's warm-up and runs, of the model that this thread runs next.
    Drive,
    /// Gives how many runs `Drive` still needs.
    RunsLeft,
    /// Begins a run that the user marks by hand.
    BeginRun,
    /// Ends that run.
    EndRun,
    /// Ends that run as a failed one.
    CancelRun,
    /// Switches the hooks off for good.
    Disable,
    /// Sets this thread's phase, for a profiler in another process than the user's code.
    SetPhase(String),
    /// Adds entries to the report's configuration.
    Describe(BTreeMap<String, Value>),
    /// Adds a note to the report.
    Note(String),
    /// Accounts for a run of a model that the executor's hook could not be put into.
    MissedRun {
        /// Its name in the report.
        model: String,
        /// Otherwise it is unseen.
        has_failed: bool,
    },
    /// Gives the profiler what an empty call costs under its executor, for each metric.
    Calibrated(BTreeMap<String, Overhead>),
    /// Fails if a collector could not write the files that it was asked for.
    CheckFiles,
}

impl Control {
    /// Does it, and gives the answer, which is null unless the variant says otherwise.
    pub fn apply(self, profiler: &Profiler) -> Result<Value> {
        match self {
            Self::Report => return profiler.report().render(Format::Json, &View::new()).map(Value::from),
            Self::MergeableReport => {
                let report = profiler.report_in(Detail { has_kept_calls: true, is_mergeable: true });
                return report.render(Format::Json, &View::new()).map(Value::from);
            }
            Self::RunsLeft => return Ok(profiler.runs_left().into()),
            Self::Reset => profiler.reset(),
            Self::Drive => profiler.drive(),
            // The token is not needed: the caller ends its runs innermost first.
            Self::BeginRun => _ = profiler.open_run(""),
            Self::EndRun => profiler.end_run(Outcome::Completed)?,
            Self::CancelRun => profiler.end_run(Outcome::Failed)?,
            Self::Disable => profiler.set_enabled(false),
            Self::SetPhase(name) => set_phase(&name),
            Self::Describe(entries) => {
                for (key, value) in entries {
                    profiler.describe(&key, value);
                }
            }
            Self::Note(text) => profiler.note(text),
            Self::MissedRun { model, has_failed } => {
                let outcome = if has_failed { Outcome::Failed } else { Outcome::Unseen };
                profiler.count_run_without_hook(&model, current_phase().as_str(), outcome);
            }
            Self::Calibrated(overheads) => profiler.calibrated(overheads.into_iter().collect()),
            Self::CheckFiles => check_files_were_written(profiler)?,
        }
        Ok(Value::Null)
    }
}

/// A collector that fails is only retired, so that the model runs on. When the user asked it for files, the job
/// has failed all the same, and its front end must say so once the report is delivered.
pub fn check_files_were_written(profiler: &Profiler) -> Result<()> {
    let mut collectors = profiler.settings().collectors.iter();
    let options = collectors.find(|(name, _)| name.eq_ignore_ascii_case("tensors")).map(|(_, options)| options);
    if let Some(folder) = options.and_then(|options| options.get("dump")).filter(|folder| !folder.is_empty())
        && let Some(cause) = profiler.failure_of("tensors")
    {
        fail!(Io, "the tensors were not all saved in {folder}: {cause}");
    }
    Ok(())
}
