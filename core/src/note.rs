//! Everything that the core may tell a reader about a report. A note becomes text only when a report is made.

use crate::limits::{MANY_SHAPES, MAX_DEPTH, MAX_GROWING_SHAPES, MAX_NAMES, MAX_PHASES, MAX_SHAPES_OF_A_NAME};
use crate::report::{OTHER_ROWS, OTHER_SHAPES, Report};
use opmeter_sdk::host::Gap;
use std::fmt;

/// How far the profiled latency may be from the unprofiled one, as a share of that, with no note.
pub const LATENCY_TOLERANCE: f64 = 0.1;

/// What a reader should know about the figures: a cause, and where there is one, a remedy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Note {
    /// In the words of a user, a collector or an executor.
    Text(String),

    // Found before the first call.
    Unavailable {
        metrics: Vec<String>,
        reason: String,
    },
    PluginUnused {
        plugin: String,
    },
    InputsInDifferentPasses {
        metric: String,
    },
    MetricDisplaced {
        name: String,
        shown_as: String,
    },
    MetricNamedLikeAColumn {
        name: String,
        shown_as: String,
    },

    // About the executor.
    ExecutorCostUnknown {
        from: &'static str,
    },
    DeviceFenced {
        device: String,
        with: &'static str,
    },
    DeviceNotFenced {
        device: String,
    },

    // About collectors.
    CollectorRetired {
        collector: String,
        cause: String,
    },
    ValuesMissing {
        metric: String,
        gap: Gap,
    },
    ThreadsOverlapped {
        metric: String,
    },
    IdleThreadWoke {
        metric: String,
    },

    // About runs.
    Sampled,
    ProfiledLatencyDiffers,
    PassesSawDifferentWork {
        metrics: Vec<String>,
    },
    PassWithoutRun {
        passes: usize,
    },
    NoRunCounted,
    PhaseChangedInsideRun,
    InnerRunFailed,
    SwitchedInsideRun,
    WorkerCalls,
    WorkerCallsAmbiguous,
    CallsOutsideRuns,
    Forked,

    // About limits.
    TooDeep,
    TooManyNames,
    TooManyShapes,
    TooManyPhases,
    CallsDropped {
        kept: usize,
        dropped: u64,
    },

    // About repeats.
    Outliers {
        metric: String,
        rows: usize,
        all_rows: usize,
    },
    Isolated,
}

impl Note {
    /// Adds it to a report that does not have it yet.
    pub fn add_to(&self, report: &mut Report) {
        let text = self.to_string();
        if !report.notes.contains(&text) {
            report.notes.push(text);
        }
    }

    fn cause(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Unavailable { metrics, reason } => format!("{} n/a: {reason}", metrics.join(", ")),
            Self::PluginUnused { plugin } => format!("{plugin} measured nothing: none of its metrics was chosen"),
            Self::InputsInDifferentPasses { metric } => {
                format!("the inputs of `{metric}` do not fit into one pass, so they come from different runs")
            }
            Self::MetricDisplaced { name, shown_as } => {
                format!("`{name}` is the name of a metric that is always measured, so the other is shown as `{shown_as}`")
            }
            Self::MetricNamedLikeAColumn { name, shown_as } => {
                format!("every row has a column `{name}`, so the metric of that name is `{shown_as}` where the two meet")
            }
            Self::ExecutorCostUnknown { from } => {
                format!("the overhead shown leaves out that of {from}, which adds microseconds inside each call")
            }
            Self::DeviceFenced { device, with } => format!(
                "calls on {device} were fenced with {with}: durations hold the device's work, and counters see only the host"
            ),
            Self::DeviceNotFenced { device } => {
                format!("calls on {device} show what the host spent on them, and not what their device did")
            }
            Self::CollectorRetired { collector, cause } => {
                format!("collector `{collector}` failed and was retired: {cause}")
            }
            Self::ValuesMissing { metric, gap } => {
                let cause = match gap {
                    Gap::Unwritten => "its collector gave no reading",
                    Gap::Pending => "its collector deferred readings and did not resolve them",
                    Gap::Backwards => "its counter went backwards",
                    Gap::NotRunning => "its counter was not scheduled",
                    Gap::OutOfRange => "its collector gave a value that is out of range",
                };
                format!("`{metric}` is missing for some calls: {cause}")
            }
            Self::ThreadsOverlapped { metric } => {
                format!("`{metric}` is an estimate: it counts all threads, and calls on several threads overlapped")
            }
            Self::IdleThreadWoke { metric } => format!(
                "`{metric}` is an estimate: a thread that had been idle began to work, and that run has its share as unattributed"
            ),
            Self::Sampled => "sampling left some runs out, so values are estimates from those that were counted".into(),
            Self::ProfiledLatencyDiffers => format!(
                "the profiled and the unprofiled latency differ by over {}%",
                100.0 * LATENCY_TOLERANCE
            ),
            Self::PassesSawDifferentWork { metrics } => format!(
                "some values of {} are estimates: the runs that measured them did not do the same mix of work as all runs",
                metrics.iter().map(|metric| format!("`{metric}`")).collect::<Vec<_>>().join(", ")
            ),
            Self::PassWithoutRun { passes } => format!(
                "these metrics need {passes} runs of each model and phase, one for each pass, and those of a pass that got no run are missing"
            ),
            Self::NoRunCounted => "a model or phase has no values, because none of its runs was counted".into(),
            Self::PhaseChangedInsideRun => {
                "a run began inside another that was in a different phase, and it counts as part of the outer run".into()
            }
            Self::InnerRunFailed => {
                "a run failed inside another that went on, and the calls that it had finished count in the outer run".into()
            }
            Self::SwitchedInsideRun => {
                "the profiler was switched off during a run, which may lack calls, so values are estimates".into()
            }
            Self::WorkerCalls => {
                "some calls were made on a thread with no open run, and joined another thread's run; its total is still the time that passed, so rows that overlap can add up to more".into()
            }
            Self::WorkerCallsAmbiguous => {
                "values are estimates: a thread with no open run made calls while several runs were open, and they joined the latest".into()
            }
            Self::CallsOutsideRuns => {
                "some calls were made with no open run on any thread, and they are added to the total of the phase that they were made in".into()
            }
            Self::Forked => "this process is a fork: only its parent was profiled".into(),
            Self::TooDeep => format!("calls past the limit of {MAX_DEPTH} on depth are part of their parent"),
            Self::TooManyNames => {
                format!("calls past the limit of {MAX_NAMES} rows with different names are summed in the row `{OTHER_ROWS}`")
            }
            Self::TooManyShapes => format!(
                "calls past the limits on shapes ({MAX_SHAPES_OF_A_NAME} shapes for one name, or {MAX_GROWING_SHAPES} in all after each name's first {MANY_SHAPES}) are summed under their name, in a row marked `{OTHER_SHAPES}`"
            ),
            Self::TooManyPhases => {
                format!("runs past the limit of {MAX_PHASES} models and phases are summed as `(other phases)`")
            }
            Self::CallsDropped { kept, dropped } => {
                format!("{kept} calls were kept, and {dropped} more were dropped; the rows count them all")
            }
            Self::Outliers { metric, rows, all_rows } => {
                let place = if *all_rows > 1 { format!(" in {rows} of {all_rows} rows") } else { String::new() };
                format!("`{metric}` has outliers among its repeats{place}: other work on the machine or a cold cache may have caused them")
            }
            Self::Isolated => {
                "each operator was measured in isolation, on the inputs that it had in one run; the total is their sum".into()
            }
        }
    }

    fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::MetricDisplaced { .. } | Self::MetricNamedLikeAColumn { .. } => Some("give it another name"),
            Self::ValuesMissing { gap: Gap::Pending, .. } => Some("in Rust, set `Reader::DEFERS`"),
            Self::ValuesMissing { gap: Gap::NotRunning, .. } => Some("another program may be using the counters"),
            Self::PassesSawDifferentWork { .. } => Some(
                "look at one phase, give each kind of run a phase of its own, or choose metrics that fit into one pass",
            ),
            Self::ProfiledLatencyDiffers => {
                Some("quote and compare the unprofiled one, since the hooks weigh most on models with many short calls")
            }
            Self::NoRunCounted => {
                Some("make more runs, or lower `warmup` or `sample`, unless its runs failed or went unseen")
            }
            Self::PhaseChangedInsideRun => Some("set the phase before the outer run begins"),
            Self::InnerRunFailed => Some("cancel the outer run too, to leave them out"),
            Self::SwitchedInsideRun => Some("switch it only between runs"),
            Self::CallsOutsideRuns => Some("mark the runs, for values that are those of one run"),
            Self::TooManyPhases => Some("name phases after kinds of work, and not after single requests"),
            Self::Outliers { .. } => Some("trust the median, or raise `number` or `warmup`"),
            _ => None,
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.remedy() {
            Some(remedy) => write!(f, "{}; {remedy}", self.cause()),
            None => f.write_str(&self.cause()),
        }
    }
}
