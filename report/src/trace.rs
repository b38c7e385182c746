//! Chrome's trace format, which Perfetto and `chrome://tracing` open.

use crate::phases::label;
use opmeter_core::report::{Call, KeptRun, Report, WALL_CLOCK};
use opmeter_core::{Result, fail};
use serde_json::{Map, Value, json};

/// What a span's arguments hold beside the metrics.
const OWN_ARGUMENTS: [&str; 5] = ["run", "model", "phase", "device", "shapes"];

/// A kept call or run with its times, in nanoseconds.
pub struct Timed<'a, T> {
    pub kept: &'a T,
    pub start: i64,
    pub duration: i64,
}

fn clock_of(report: &Report) -> Option<usize> {
    report.metrics.iter().position(|metric| metric.name == WALL_CLOCK)
}

/// The kept calls that have times, in the order in which they began.
pub fn timed_calls<'a>(report: &'a Report) -> Vec<Timed<'a, Call>> {
    let clock = clock_of(report);
    let timed = |call: &'a Call| Some(Timed { kept: call, start: call.start?, duration: call.values[clock?]? });
    let mut calls: Vec<_> = report.calls.iter().filter_map(timed).collect();
    calls.sort_by_key(|call| (call.start, call.kept.depth));
    calls
}

fn timed_runs<'a>(report: &'a Report) -> Vec<Timed<'a, KeptRun>> {
    let clock = clock_of(report);
    let timed = |run: &'a KeptRun| Some(Timed { kept: run, start: run.start?, duration: run.values[clock?]? });
    let mut runs: Vec<_> = report.kept_runs.iter().filter_map(timed).collect();
    runs.sort_by_key(|run| run.start);
    runs
}

pub fn write(report: &Report) -> Result<String> {
    let (runs, calls) = (timed_runs(report), timed_calls(report));
    let Some(origin) = runs.iter().map(|run| run.start).chain(calls.iter().map(|call| call.start)).min() else {
        fail!(
            Report,
            "a trace needs single calls with their start times, and this report has none; profile with `--keep-calls` or `keep_calls`"
        );
    };
    let mut trace = Trace { report, origin, text: "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n".into() };
    trace.text += &json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "opmeter"}}).to_string();
    // In the order of their starts, and each run before its first call, as viewers expect.
    let mut runs = runs.iter().peekable();
    for call in &calls {
        while let Some(run) = runs.next_if(|run| run.start <= call.start) {
            trace.add_run(run);
        }
        trace.add_call(call);
    }
    for run in runs {
        trace.add_run(run);
    }
    let about = json!({
        "configuration": report.configuration, "runs": report.runs, "notes": report.notes, "dropped_calls": report.dropped_calls,
    });
    Ok(format!("{}\n],\"otherData\":{about}}}\n", trace.text))
}

struct Trace<'a> {
    report: &'a Report,
    /// The time that the trace calls zero.
    origin: i64,
    text: String,
}

impl Trace<'_> {
    fn add_run(&mut self, run: &Timed<'_, KeptRun>) {
        let phase = &self.report.phases[run.kept.phase];
        let name = if phase.model.is_empty() && phase.phase.is_empty() { "run".into() } else { label(phase) };
        let mut arguments = self.arguments(run.kept.run, &run.kept.values);
        arguments.insert("model".into(), json!(phase.model));
        arguments.insert("phase".into(), json!(phase.phase));
        self.add_span(run, json!({"tid": run.kept.thread, "name": name, "cat": "run", "args": arguments}));
    }

    fn add_call(&mut self, call: &Timed<'_, Call>) {
        let row = &self.report.rows[call.kept.row];
        let mut arguments = self.arguments(call.kept.run, &call.kept.values);
        arguments.insert("device".into(), json!(row.device));
        arguments.insert("shapes".into(), json!(row.shapes));
        self.add_span(call, json!({"tid": call.kept.thread, "name": row.name, "cat": row.op, "args": arguments}));
    }

    fn arguments(&self, run: u64, values: &[Option<i64>]) -> Map<String, Value> {
        let mut arguments = Map::from_iter([("run".into(), run.into())]);
        for (metric, value) in self.report.metrics.iter().zip(values) {
            let Some(steps) = *value else { continue };
            let number = metric.scale.map_or(json!(steps), |scale| json!(steps as f64 * scale));
            arguments.insert(metric.title_beside(&OWN_ARGUMENTS), number);
        }
        arguments
    }

    /// Completes an event with its kind and its times, which the format has in microseconds.
    fn add_span<T>(&mut self, timed: &Timed<'_, T>, mut event: Value) {
        event["ph"] = "X".into();
        event["pid"] = 1.into();
        event["ts"] = json!(timed.start.saturating_sub(self.origin) as f64 / 1e3);
        event["dur"] = json!(timed.duration as f64 / 1e3);
        self.text += ",\n";
        self.text += &event.to_string();
    }
}
