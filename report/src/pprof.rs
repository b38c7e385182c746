//! The profile format of Go's pprof, which flame graph viewers and continuous profilers read too.
//!
//! A sample is a row of one model and phase. Its stack is that model and phase, its layers, and its own name.

use crate::phases::{label, phases_or_whole};
use crate::text::{plain, primary, printable};
use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use opmeter_core::report::{Metric, ModelPhase, Report, Row, Status};
use opmeter_core::{Error, ErrorKind, Result};
use prost::Message;
use std::io::Write;

/// The fields of `profile.proto` that are written, under their numbers there. Text is a place in `strings`.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<SampleType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, repeated, tag = "13")]
    comments: Vec<i64>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct SampleType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// The innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

/// One that says it has its functions keeps pprof from looking for a program's symbols.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    file: i64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
}

const MAPPING: u64 = 1;
const CALLS: &str = "calls";

pub fn write(report: &Report) -> Result<Vec<u8>> {
    // pprof adds samples up, so it can have only the metrics that add up.
    let metrics =
        Vec::from_iter(report.metrics.iter().filter(|metric| metric.is_additive() && metric.reason.is_none()));
    let mut writer = Writer { profile: Profile::default(), strings: [String::new()].into(), frames: IndexSet::new() };
    let types = metrics.iter().map(|metric| (metric.title_beside(&[CALLS]), unit(metric)));
    for (name, unit) in [(CALLS.into(), "count".into())].into_iter().chain(types) {
        let sample_type = SampleType { name: writer.text(&name), unit: writer.text(&unit) };
        writer.profile.sample_types.push(sample_type);
    }
    let lead = primary(report).map_or(CALLS.into(), |lead| report.metrics[lead].title_beside(&[CALLS]));
    writer.profile.default_sample_type = writer.text(&lead);
    for phase in phases_or_whole(report).iter() {
        writer.add_phase(phase, &metrics);
    }
    for comment in comments(report, &metrics) {
        let comment = writer.text(&comment);
        writer.profile.comments.push(comment);
    }
    let file = writer.text(&report.configuration.get("model").map_or("opmeter".into(), plain));
    writer.profile.mappings.push(Mapping { id: MAPPING, file, has_functions: true });
    writer.profile.strings.extend(writer.strings);

    let mut compressed = GzEncoder::new(Vec::new(), Compression::fast());
    let written = compressed.write_all(&writer.profile.encode_to_vec()).and_then(|()| compressed.finish());
    written.map_err(|why| Error::new(ErrorKind::Report, format!("cannot compress the profile: {why}")))
}

/// Values are whole numbers, so a metric with a scale stays in its steps.
fn unit(metric: &Metric) -> String {
    match (metric.scale, metric.unit.as_str()) {
        (Some(scale), unit) => format!("{scale:e} {unit}"),
        (None, "ns") => "nanoseconds".into(),
        (None, "") => "count".into(),
        (None, unit) => unit.into(),
    }
}

/// The format cannot mark a value as missing or as an estimate, so these say it.
fn comments(report: &Report, metrics: &[&Metric]) -> Vec<String> {
    let runs = phases_or_whole(report).iter().fold(0u64, |runs, phase| runs.saturating_add(phase.runs.counted));
    let mut comments = vec![format!("opmeter: values are sums over {runs} measured runs")];
    for metric in metrics {
        let values = || report.rows.iter().filter_map(|row| row.values.get(&metric.name));
        let missing = values().filter(|value| value.status == Status::Missing).count();
        if missing > 0 {
            comments.push(format!("`{}` is not known for {missing} rows, which show 0", metric.name));
        }
        if values().any(|value| value.status == Status::Estimated) {
            comments.push(format!("`{}` has estimates", metric.name));
        }
    }
    comments.extend(report.notes.iter().cloned());
    comments
}

/// A sum over the runs that measured a metric, as it would be over all that were counted. They differ with passes.
fn over_all_runs(sum: Option<i64>, measured_runs: u64, phase: &ModelPhase) -> i64 {
    let scaled =
        i128::from(sum.unwrap_or(0)) * i128::from(phase.runs.counted.max(1)) / i128::from(measured_runs.max(1));
    scaled.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

struct Writer {
    profile: Profile,
    strings: IndexSet<String>,
    /// The name of each location and its function, whose id is its place plus 1.
    frames: IndexSet<i64>,
}

impl Writer {
    /// pprof prints text as it is, so it is made printable here.
    fn text(&mut self, text: &str) -> i64 {
        self.strings.insert_full(printable(text)).0 as i64
    }

    fn frame(&mut self, name: &str) -> u64 {
        let name = self.text(name);
        let (place, is_new) = self.frames.insert_full(name);
        let id = place as u64 + 1;
        if is_new {
            self.profile.functions.push(Function { id, name });
            self.profile.locations.push(Location { id, mapping: MAPPING, lines: vec![Line { function: id }] });
        }
        id
    }

    fn add_phase(&mut self, phase: &ModelPhase, metrics: &[&Metric]) {
        for row in &phase.rows {
            let mut values = vec![i64::try_from(row.calls).unwrap_or(i64::MAX)];
            for metric in metrics {
                let value = row.values.get(&metric.name);
                values.push(value.map_or(0, |value| over_all_runs(value.self_sum, value.runs, phase)));
            }
            self.add_sample(phase, row, values);
        }
        let mut values = vec![0];
        for metric in metrics {
            let total = phase.totals.get(&metric.name);
            // It is negative where calls overlapped on several threads. The stacks then add up to more than passed.
            values.push(total.map_or(0, |total| over_all_runs(total.unattributed, total.runs, phase)).max(0));
        }
        let mut unattributed = Row::default();
        unattributed.name = "(unattributed)".into();
        self.add_sample(phase, &unattributed, values);
    }

    fn add_sample(&mut self, phase: &ModelPhase, row: &Row, values: Vec<i64>) {
        let mut stack = vec![row.name.clone()];
        stack.extend((1..=row.layer.len()).rev().map(|depth| row.layer[..depth].join("/")));
        if !phase.model.is_empty() || !phase.phase.is_empty() {
            stack.push(label(phase));
        }
        // A row that is a whole layer, model or phase has that one's name.
        stack.dedup();
        let mut sample =
            Sample { locations: stack.iter().map(|name| self.frame(name)).collect(), values, labels: Vec::new() };
        let labels = [
            ("op", &row.op),
            ("device", &row.device),
            ("shapes", &row.shapes),
            ("model", &phase.model),
            ("phase", &phase.phase),
        ];
        for (key, text) in labels.into_iter().filter(|(_, text)| !text.is_empty()) {
            sample.labels.push(Label { key: self.text(key), text: self.text(text) });
        }
        self.profile.samples.push(sample);
    }
}
